import itertools
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
import transformers
from numpy.testing import assert_allclose

from cortalign.embeddings import causal_lm, transformer, word_surprisal
from cortalign.embeddings.text_windows import tokenize

GPT2 = "openai-community/gpt2"
LLAMA_LIKE = {"intermediate_size": 24, "num_key_value_heads": 1}
FAMILIES = [
    ("gpt2", {}),
    ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu"}),
    ("gpt2", {"scale_attn_weights": False, "tie_word_embeddings": False}),
    ("llama", LLAMA_LIKE),
    ("mistral", LLAMA_LIKE | {"sliding_window": 4}),
    ("qwen2", LLAMA_LIKE),
    ("qwen3", LLAMA_LIKE | {"head_dim": 8}),
    ("gemma2", LLAMA_LIKE | {"head_dim": 8, "final_logit_softcapping": 1.0}),
    ("gpt_neox", {"intermediate_size": 24}),
    ("opt", {"ffn_dim": 24}),
    ("opt", {"ffn_dim": 24, "word_embed_proj_dim": 8, "do_layer_norm_before": False}),
    ("bloom", {}),
]
assert_close = partial(assert_allclose, atol=1e-4, rtol=1e-4)


class Reference:
    """One pass of transformers' model for each token."""

    def __init__(self, model, tokenizer, words, context, start=(0,), space=" ", stride=1):
        self.model, self.start, self.room = model, list(start), context - len(start)
        self.stride = stride
        pieces = [tokenizer.encode(space + word, add_special_tokens=False) for word in words]
        self.ids = [i for piece in pieces for i in piece]
        stops = np.cumsum([len(piece) for piece in pieces])
        self.spans = [range(s - len(piece), s) for s, piece in zip(stops, pieces, strict=True)]

    @torch.no_grad()
    def after(self, token):
        first = next(at for at in itertools.count(0, self.stride) if token - at < self.room)
        window = self.start + self.ids[first : token + 1]
        return self.model(torch.tensor([window]), output_hidden_states=True)

    def state(self, token, layer=-1):
        return self.after(token).hidden_states[layer][0, -1].numpy()

    def bits(self, word):
        span = self.spans[word]
        p = [self.after(token - 1).logits[0, -1].double().softmax(0).numpy() for token in span]
        surprisal = sum(-np.log2(q[self.ids[t]]) for q, t in zip(p, span, strict=True))
        return surprisal, -np.sum(p[0] * np.log2(p[0]))


@pytest.mark.parametrize(("family", "settings"), FAMILIES)
def test_equals_transformers(make_causal, tokenizer, llama_tokenizer, words, family, settings):
    model, text = make_causal(family, **settings), words[:12]
    tokenizer = llama_tokenizer if family in ("llama", "opt") else tokenizer
    reference = Reference(model, tokenizer, text, 18)
    options = {"model": model, "tokenizer": tokenizer, "context": 18}
    for layers in ([0], [1], [2, -1]):
        for layer, features in causal_lm(text, layer=layers, **options).items():
            assert_close(features, [reference.state(span[-1], layer) for span in reference.spans])
    table = word_surprisal(text, **options)
    assert table["word"].tolist() == text
    assert_close(table[["surprisal", "entropy"]], [*map(reference.bits, range(len(text)))])


@pytest.mark.parametrize("stride", [1, 5, 11])
def test_a_stride_moves_the_windows_start_in_steps(make_causal, gpt2, tokenizer, words, stride):
    llama, options = make_causal("llama", **LLAMA_LIKE), {"tokenizer": tokenizer, "context": 12}
    reference = Reference(llama, tokenizer, words, 12, stride=stride)
    _, states = causal_lm([words[:7], words], model=llama, stride=stride, **options)
    assert_close(states, [reference.state(span[-1]) for span in reference.spans])
    reference = Reference(gpt2, tokenizer, words, 12, stride=stride)
    table = word_surprisal(words, model=gpt2, stride=stride, **options)
    assert_close(table[["surprisal", "entropy"]], [*map(reference.bits, range(len(words)))])


@pytest.mark.parametrize("position", ["own", "previous"])
@pytest.mark.parametrize("pooling", ["last", "mean"])
@pytest.mark.parametrize(("family", "settings"), [("gpt2", {}), ("opt", {"ffn_dim": 24})])
def test_absolute_positions_do_not_show_a_words_place_in_its_stride(
    make_causal, tokenizer, words, family, settings, pooling, position
):
    """At layer 0 and four places, the fitted cubic is the position embedding itself."""
    options = {"model": make_causal(family, **settings), "tokenizer": tokenizer, "context": 12}
    options |= {"layer": 0, "pooling": pooling, "position": position}
    runs = [words * 2, words[:2], words[::-1]]
    exact, strided = (np.vstack(causal_lm(runs, stride=s, **options)) for s in (None, 4))
    assert_close(strided, exact)


@pytest.mark.parametrize(("family", "settings"), [("gpt2", {}), ("llama", LLAMA_LIKE)])
def test_nothing_after_a_word_changes_it_under_a_stride(make_causal, tokenizer, family, settings):
    options = {"model": make_causal(family, **settings), "tokenizer": tokenizer}
    options |= {"context": 16, "stride": 5}
    text = np.random.default_rng(0).choice(["the", "and"], 90).tolist()
    assert len(tokenize([text], tokenizer, 100).ids) == len(text)
    states, table = causal_lm(text, **options), word_surprisal(text, **options)
    for n_kept in (*range(13, 22), *range(73, 82)):
        changed = text[:n_kept] + ["and" if word == "the" else "the" for word in text[n_kept:]]
        after = causal_lm(changed, **options)
        np.testing.assert_array_equal(after[:n_kept], states[:n_kept])
        assert (after[n_kept] != states[n_kept]).any()
        assert word_surprisal(changed, **options)[:n_kept].equals(table[:n_kept])


def test_rank_is_the_first_tokens_place_among_the_predictions(gpt2, tokenizer, words):
    options = {"model": gpt2, "tokenizer": tokenizer, "context": 8}
    reference, table = Reference(gpt2, tokenizer, words, 8), word_surprisal(words, **options)
    for rank, (token, *_) in zip(table["rank"][1:], reference.spans[1:], strict=True):
        order = reference.after(token - 1).logits[0, -1].argsort(descending=True).tolist()
        assert rank == 1 + order.index(reference.ids[token])
    assert word_surprisal(words, rank=False, **options).equals(table.drop(columns="rank"))
    assert np.isnan(word_surprisal(words, prefix=[], **options)["rank"][0])


def test_an_empty_prefix_reads_the_plain_tokens(gpt2, tokenizer, words):
    reference = Reference(gpt2, tokenizer, words[:6], 8, start=[])
    options = {"model": gpt2, "tokenizer": tokenizer, "context": 8, "prefix": []}
    assert_close(causal_lm(words[:6], **options), [reference.state(s[-1]) for s in reference.spans])
    assert np.isnan(causal_lm(words[:6], position="previous", **options)[0]).all()
    bits = word_surprisal(words[:6], **options)[["surprisal", "entropy"]]
    assert_close(bits, [(np.nan, np.nan), *map(reference.bits, range(1, 6))])


@pytest.mark.parametrize(("bos", "eos", "start"), [(3, 4, 3), (None, 4, 4), (100, 4, 4)])
def test_the_start_token_is_the_first_that_the_model_can_read(
    make_causal, tokenizer, bos, eos, start
):
    model = make_causal("gpt2", bos_token_id=bos, eos_token_id=eos)
    reference = Reference(model, tokenizer, ["we"], 8, [start])
    features = causal_lm(["we"], model=model, tokenizer=tokenizer)
    assert_close(features[0], reference.state(reference.spans[0][-1]))


@pytest.mark.parametrize("onednn", [True, False])
def test_long_windows(gpt2, tokenizer, words, monkeypatch, onednn):
    onednn &= torch.backends.mkldnn.is_available()
    monkeypatch.setattr(transformer, "prefers_onednn", lambda: onednn)
    reference = Reference(gpt2, tokenizer, words * 4, 300)
    assert len(reference.ids) > 310
    features = causal_lm(words * 4, model=gpt2, tokenizer=tokenizer, context=300)
    assert_close(features[::7], [reference.state(span[-1]) for span in reference.spans[::7]])


@pytest.mark.parametrize(
    ("pooling", "position", "tokens_read"),
    [
        ("mean", "own", lambda span: span),
        ("mean", "previous", lambda span: [token - 1 for token in span]),
        ("last", "previous", lambda span: [span[0] - 1]),
    ],
)
def test_pooling_and_position(gpt2, tokenizer, words, pooling, position, tokens_read):
    reference = Reference(gpt2, tokenizer, words[:12], 8)
    assert max(map(len, reference.spans)) > 1
    features = causal_lm(
        words[:12], model=gpt2, tokenizer=tokenizer, context=8, pooling=pooling, position=position
    )
    for row, span in enumerate(reference.spans):
        assert_close(features[row], np.mean([reference.state(t) for t in tokens_read(span)], 0))


def test_closing_punctuation_can_be_left_to_the_context(gpt2, tokenizer):
    options = {"model": gpt2, "tokenizer": tokenizer}
    text = ["before", "dawn,", "and", "?"]
    features = causal_lm(text, punctuation=False, pooling="mean", **options)
    assert_close(features[:2], causal_lm(["before", "dawn"], pooling="mean", **options))
    assert_close(features[2:], causal_lm(text, pooling="mean", **options)[2:])
    surprisal = word_surprisal(text, punctuation=False, **options)["surprisal"]
    assert_close(surprisal[:2], word_surprisal(["before", "dawn"], **options)["surprisal"])
    assert_close(surprisal[2:], word_surprisal(text, **options)["surprisal"][2:])


@pytest.mark.parametrize(("family", "settings"), [("gpt2", {}), ("llama", LLAMA_LIKE)])
def test_no_dependence_on_later_words_or_other_runs(
    make_causal, llama_tokenizer, words, family, settings
):
    options = {"model": make_causal(family, **settings), "tokenizer": llama_tokenizer}
    runs = [words, [], words[:3], words[7:9]]
    features, tables = causal_lm(runs, **options), word_surprisal(runs, **options)
    assert [len(run) for run in features] == [len(table) for table in tables] == [36, 0, 3, 2]
    assert_close(features[2], features[0][:3])
    assert_close(features[3], causal_lm(words[7:9], **options))
    pd.testing.assert_frame_equal(tables[3], word_surprisal(words[7:9], **options), rtol=1e-4)


def test_no_words_give_no_rows(gpt2, tokenizer):
    assert causal_lm([], model=gpt2, tokenizer=tokenizer, pooling="mean").shape == (0, 16)
    assert word_surprisal([], model=gpt2, tokenizer=tokenizer).shape == (0, 4)


@pytest.mark.parametrize(("family", "settings"), [("gpt2", {}), ("llama", LLAMA_LIKE)])
def test_bfloat16_is_close(make_causal, tokenizer, words, family, settings):
    embed = partial(causal_lm, words, model=make_causal(family, **settings), tokenizer=tokenizer)
    exact, rounded = embed(), embed(precision="bfloat16")
    assert rounded.dtype == np.float32
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


def test_a_word_that_spells_a_special_token_stays_text(llama_tokenizer):
    assert 0 not in tokenize([["<s>"]], llama_tokenizer, 100).ids


def test_models_that_read_ahead_are_refused(make_causal, whisper, tokenizer):
    for model in (make_causal("bert", intermediate_size=24), whisper):
        with pytest.raises(ValueError, match="strictly from left to right"):
            causal_lm(["we"], model=model, tokenizer=tokenizer)


def test_limits_of_the_model_are_explained(make_causal, gpt2, tokenizer, llama_tokenizer, words):
    with pytest.raises(ValueError, match=r"at most 16 tokens\. Pass context=16"):
        causal_lm(words, model=make_causal("gpt2", n_positions=16), tokenizer=tokenizer)
    with pytest.raises(ValueError, match="model's own tokenizer"):
        causal_lm(words, model=make_causal("gpt2", vocab_size=20), tokenizer=tokenizer)
    with pytest.raises(ValueError, match="no room for a word"):
        causal_lm(words, model=gpt2, tokenizer=llama_tokenizer, context=1)
    with pytest.raises(ValueError, match=r"Pass one as prefix=\[\.\.\.\], or prefix=\[\]"):
        unmarked = make_causal("gpt2", bos_token_id=None, eos_token_id=None)
        causal_lm(words, model=unmarked, tokenizer=tokenizer)
    with pytest.raises(ValueError, match="no head"):
        word_surprisal(words, model=gpt2.transformer, tokenizer=tokenizer)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"words": pd.DataFrame({"text": ["we"]})}, ValueError, "needs the columns word"),
        ({"words": [["we"], ["can", None]]}, TypeError, r"words\[1\] must hold strings"),
        ({"stride": 0.5}, TypeError, "stride must be a whole number"),
        ({"stride": 64, "context": 32}, ValueError, "allows at most 31"),
        ({"context": 0}, ValueError, "context must be at least 1"),
        ({"pooling": "max"}, ValueError, "'last', 'mean'"),
        ({"position": "next"}, ValueError, "'own', 'previous'"),
        ({"layer": 4}, ValueError, "between 0 .* and 3"),
    ],
)
def test_bad_input(gpt2, tokenizer, change, error, message):
    with pytest.raises(error, match=message):
        causal_lm(**{"words": ["we"], "model": gpt2, "tokenizer": tokenizer} | change)


@pytest.mark.pretrained
def test_pretrained_equals_transformers(words):
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    reference = Reference(
        model, transformers.AutoTokenizer.from_pretrained(GPT2), words[:18], 18, [50256]
    )
    features = causal_lm(words[:18], layer=8, context=18)
    bits = word_surprisal(words[:18], model=model, context=18)[["surprisal", "entropy"]].to_numpy()
    for row in (0, 4, 17):
        assert_allclose(features[row], reference.state(reference.spans[row][-1], 8), atol=1e-3)
        assert_allclose(bits[row], reference.bits(row), atol=1e-3)


@pytest.mark.pretrained
@pytest.mark.parametrize(("model", "layer"), [(GPT2, 8), ("HuggingFaceTB/SmolLM2-135M", 16)])
def test_a_runs_first_word_is_no_outlier(words, model, layer):
    def distance(**options):
        features = causal_lm(words, model=model, layer=layer, **options)
        distances = np.linalg.norm(features - np.median(features, axis=0), axis=1)
        return distances[0] / np.median(distances)

    assert distance() < 2 and distance(prefix=[]) > 20


@pytest.mark.parametrize(
    "text",
    [
        "今日|は|いい|天気|です|ね|。",
        "我|用|iPhone|在|New| York|拍|了|3|张|“|照片|”，|好看",
        "「|コーヒー|」|を|2|杯|ください",
        "วันนี้|อากาศ|ดี",
        " The| sign| 水|火| means| water,| 오늘| 날씨",
    ],
)
def test_the_model_reads_the_text_as_written(text):
    tokenizer, written = transformers.ByT5Tokenizer(), text.split("|")
    tokens = tokenize([[word.strip() for word in written]] * 2, tokenizer, 400)
    spans = zip(tokens.first, tokens.last + 1, strict=True)
    assert [bytes((tokens.ids[i:j] - 3).tolist()).decode() for i, j in spans] == written * 2


def test_a_sentencepiece_tokenizer_adds_no_space_to_chinese():
    vocabulary = {piece: place for place, piece in enumerate("▁a1天气好")}
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces)
    assert tokenize([["天气", "好"]], tokenizer, 6).ids.tolist() == [3, 4, 5]


@pytest.mark.pretrained
def test_chinese_has_the_states_and_surprisal_of_the_text_as_written():
    text, tokenizer = (
        ["今天", "天气", "很", "好", "。"],
        transformers.AutoTokenizer.from_pretrained(GPT2),
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    reference = Reference(model, tokenizer, text, 512, [50256], space="")
    assert reference.ids == tokenizer.encode("".join(text))
    expected = [reference.state(span[-1], 8) for span in reference.spans]
    assert_allclose(causal_lm(text, model=model, layer=8), expected, atol=1e-3)
    assert word_surprisal(text, model=model).surprisal[1] == pytest.approx(
        reference.bits(1)[0], abs=1e-2
    )


@pytest.mark.pretrained
def test_words_have_their_mid_sentence_tokens():
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    assert tokenize([["we", "can"]], tokenizer, 50257).ids[1] == 460


@pytest.mark.pretrained
def test_tokens_equal_those_of_the_podcast_data_set(real_data):
    path = real_data / "podcast/stimuli/gpt2-xl/transcript.tsv"
    table = pd.read_csv(path, sep="\t", keep_default_na=False)
    words = table.groupby("word_idx")["word"]
    tokens = tokenize(
        [list(words.first())], transformers.AutoTokenizer.from_pretrained(GPT2), 50257
    )
    assert tokens.ids.tolist() == table["token_id"].tolist()
    assert tokens.counts.tolist() == words.size().tolist()
