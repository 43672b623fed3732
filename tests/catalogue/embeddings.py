"""Features from tiny random speech and language models."""

from functools import cache

import cortalign as ca

from . import Audio, Seconds, Text, call, entry

_OPENING = ["<|startoftranscript|>", "<|notimestamps|>"]
_SPECIAL_IDS = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}


@cache
def tokenizer():
    import tokenizers
    import transformers

    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1000, special_tokens=_OPENING, show_progress=False
    )
    trained.train_from_iterator([" ".join(ca.datasets.load_sample().words.word)], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=trained)


@cache
def whisper(kind="WhisperModel", n_positions=50):
    """Its window is 1 s, unless it has more positions."""
    import transformers

    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.WhisperConfig(
        vocab_size=1000,
        d_model=16,
        max_source_positions=n_positions,
        max_target_positions=32,
        decoder_start_token_id=0,
        begin_suppress_tokens=None,
        **{f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in sizes.items()},
        **_SPECIAL_IDS,
    )
    return ca.embeddings.untrained(getattr(transformers, kind)(config))


@cache
def gpt2():
    import transformers

    config = transformers.GPT2Config(
        vocab_size=1000, n_embd=16, n_layer=2, n_head=2, **_SPECIAL_IDS
    )
    return ca.embeddings.untrained(transformers.GPT2LMHeadModel(config))


def hearing(d, *others, **options):
    return call(Audio(d.audio), *others, fs=d.fs_audio, model=whisper(), **options)


def reading(d, **options):
    return call(Text(d.words), model=gpt2(), tokenizer=tokenizer(), context=32, **options)


def timed_words(d):
    return Text(d.words), Seconds(d.onsets), Seconds(d.offsets)


def in_a_cache(d):
    return hearing(d, Seconds(d.onsets), cache=d.folder)


entry("embeddings.whisper_speech", lambda d: hearing(d, Seconds(d.onsets)), tiny=2)
entry(
    "embeddings.whisper_speech",
    in_a_cache,
    variant="cached",
    tiny=2,
    note="A call that is repeated finds its result stored, and one that is timed once does not.",
)
entry(
    "embeddings.whisper_speech",
    lambda d: hearing(d, Seconds(d.onsets), offsets=Seconds(d.offsets)),
    variant="offsets",
    tiny=2,
)
entry(
    "embeddings.whisper_language",
    lambda d: call(*timed_words(d), model=whisper(), tokenizer=tokenizer()),
    tiny=3,
)
entry(
    "embeddings.whisper_full", lambda d: hearing(d, *timed_words(d), tokenizer=tokenizer()), tiny=2
)
entry(
    "embeddings.whisper_speech",
    lambda d: hearing(d, Seconds(d.onsets), stride=10.0),
    variant="stride",
    tiny=2,
)
entry("embeddings.speech_layers", hearing, tiny=1, small=20)
entry("embeddings.speech_layers", lambda d: hearing(d, causal=False), variant="ahead", tiny=1)
entry("embeddings.causal_lm", lambda d: reading(d, stride=8), variant="stride", tiny=15)
entry("embeddings.causal_lm", reading, tiny=3)
entry("embeddings.causal_lm", lambda d: reading(d, pooling="mean"), variant="mean", tiny=3)
entry("embeddings.word_surprisal", reading, tiny=3)
entry("embeddings.untrained", lambda d: call(gpt2()), view=lambda model, _: model.state_dict())
