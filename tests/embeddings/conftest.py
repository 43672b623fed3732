"""Tiny random models, and tokenizers trained on a few sentences."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

TEXT = (
    "The ferry left before dawn, and we can still hear its horn across the water. Nobody on the "
    "quay knew why the keeper hadn't lit the lamp; the gulls were quiet and the tide was low."
)
WHISPER_TOKENS = ["<|startoftranscript|>", "<|en|>", "<|fr|>", "<|transcribe|>", "<|notimestamps|>"]


def _train(pre_tokenizer, special_tokens):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=90, special_tokens=special_tokens, show_progress=False
    )
    tokenizer.train_from_iterator([TEXT, "<|s>?"], trainer)
    return tokenizer


@pytest.fixture(scope="session")
def words():
    return TEXT.split()


@pytest.fixture(scope="session")
def tokenizer():
    """Byte-level, with no start token, like those of GPT-2 and Whisper."""
    trained = _train(tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False), WHISPER_TOKENS)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=trained)


@pytest.fixture(scope="session")
def llama_tokenizer():
    """SentencePiece-like, with a start token."""
    trained = _train(tokenizers.pre_tokenizers.Metaspace(), ["<s>"])
    trained.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 0)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=trained)


@pytest.fixture(scope="session")
def randomised():
    """Give every weight a value that matters: fresh models have zero biases and unit gains."""

    def build(model_class, config):
        torch.manual_seed(0)
        model = model_class(config).eval()
        with torch.no_grad():
            for weight in model.parameters():
                weight += 0.2 * torch.randn_like(weight)
        return model

    return build


@pytest.fixture(scope="session")
def make_whisper(randomised):
    def build(model_class=transformers.WhisperModel, **changes):
        settings = {
            "vocab_size": 100,
            "d_model": 16,
            "encoder_layers": 2,
            "decoder_layers": 4,
            "encoder_attention_heads": 2,
            "decoder_attention_heads": 2,
            "encoder_ffn_dim": 24,
            "decoder_ffn_dim": 24,
            "pad_token_id": 0,
            "bos_token_id": 0,
            "eos_token_id": 0,
            "decoder_start_token_id": 0,
            "begin_suppress_tokens": None,
        }
        return randomised(model_class, transformers.WhisperConfig(**settings | changes))

    return build


@pytest.fixture(scope="session")
def whisper(make_whisper):
    return make_whisper()


@pytest.fixture(scope="session")
def short_whisper(make_whisper):
    """Its window is 2 s, so that several words go into one batch."""
    return make_whisper(max_source_positions=100)


@pytest.fixture(scope="session")
def make_causal(randomised):
    def build(family, **changes):
        settings = {
            "vocab_size": 100,
            "hidden_size": 16,
            "num_hidden_layers": 3,
            "num_attention_heads": 2,
            "bos_token_id": 0,
            "eos_token_id": 0,
            "pad_token_id": 0,
        }
        config = transformers.AutoConfig.for_model(family, **settings | changes)
        return randomised(transformers.AutoModelForCausalLM.from_config, config)

    return build


@pytest.fixture(scope="session")
def gpt2(make_causal):
    return make_causal("gpt2")


@pytest.fixture(scope="session")
def make_waveform_model(randomised):
    def build(kind="wav2vec2", **changes):
        config = transformers.AutoConfig.for_model(
            kind,
            hidden_size=16,
            num_hidden_layers=3,
            num_attention_heads=2,
            intermediate_size=16,
            conv_dim=[8] * 7,
            num_conv_pos_embeddings=8,
            num_conv_pos_embedding_groups=2,
            **changes,
        )
        return randomised(transformers.AutoModelForCTC.from_config, config)

    return build


@pytest.fixture(scope="session")
def hear():
    """transformers' encoder states for the window of 16 kHz audio that ends at `end` seconds."""

    @torch.no_grad()
    def run(whisper, audio, end, padding="right"):
        seconds = whisper.config.max_source_positions // 50
        extractor = transformers.WhisperFeatureExtractor(
            whisper.config.num_mel_bins, chunk_length=seconds
        )
        stop = int(end * 16000)
        window = audio[max(0, stop - seconds * 16000) : stop]
        if padding == "left":
            window = np.pad(window, (seconds * 16000 - len(window), 0))
        log_mel = extractor(window, sampling_rate=16000, return_tensors="pt").input_features
        return whisper.encoder(log_mel, output_hidden_states=True).hidden_states

    return run
