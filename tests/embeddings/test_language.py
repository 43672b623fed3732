import copy
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cortalign.embeddings import whisper_full, whisper_language

PREFIX = ["<|startoftranscript|>", "<|notimestamps|>"]
assert_close = partial(assert_allclose, atol=1e-4, rtol=1e-4)


def without_heads(whisper):
    """An all-zero head mask, as Goldstein et al. used: nothing reaches the output projection."""
    deaf = copy.deepcopy(whisper)
    for layer in deaf.decoder.layers:
        layer.encoder_attn.out_proj.register_forward_pre_hook(lambda _, inputs: 0 * inputs[0])
    return deaf


@torch.no_grad()
def read(whisper, tokenizer, context, prefix=PREFIX, memory=None):
    ids = [i for word in context for i in tokenizer.encode(f" {word}", add_special_tokens=False)]
    room = whisper.config.max_target_positions - len(prefix)
    ids = tokenizer.convert_tokens_to_ids(prefix) + ids[-room:]
    if memory is None:
        whisper, memory = without_heads(whisper), torch.ones(1, 1, whisper.config.d_model)
    output = whisper.decoder(
        torch.tensor([ids]), encoder_hidden_states=memory, output_hidden_states=True
    )
    return np.array([states[0, -1].numpy() for states in output.hidden_states])


def context_of(row, words, onsets, offsets):
    spoken = sorted(range(len(words)), key=lambda i: onsets[i])
    earlier = spoken[: spoken.index(row)]
    return [words[i] for i in earlier if onsets[i] >= offsets[row] - 30] + [words[row]]


@pytest.fixture(scope="module")
def embed(whisper, tokenizer):
    return partial(whisper_language, model=whisper, tokenizer=tokenizer)


def test_equals_transformers_with_zeroed_heads(embed, whisper, tokenizer, words):
    onsets = 2.0 * np.arange(len(words))
    table = words, onsets, onsets + 0.5
    expected = np.array(
        [read(whisper, tokenizer, context_of(row, *table)) for row in range(len(words))]
    )
    for layer, features in embed(*table, layer=range(5)).items():
        assert_close(features, expected[:, layer])
    assert_close(embed(*table), expected[:, 3])
    assert_close(embed(*table, layer=0), expected[:, 0])


def test_a_stride_starts_the_text_at_its_nearest_multiple(embed, whisper, tokenizer, words):
    onsets = 2.0 * np.arange(len(words)) + 0.25
    strided = embed(words, onsets, onsets + 0.5, stride=10)
    for row, since in {3: 0, 17: 0, 18: 10, 22: 10, 23: 20, 30: 30}.items():
        assert_close(strided[row], read(whisper, tokenizer, words[since // 2 : row + 1])[3])
    text = ["and", "the"] * 18
    before, after = (
        embed(text[:21] + rest, onsets[:36], onsets[:36] + 0.5, stride=10)
        for rest in (text[21:], ["and"] * 15)
    )
    np.testing.assert_array_equal(before[:21], after[:21])


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from([0, 0.3, 6, 31])), max_size=6))
def test_tied_overlapping_and_backward_words(embed, whisper, tokenizer, words, spans):
    spans = spans + [(1, 0.2)] * (len(spans) + 1)  # most words must have a plausible length
    onsets = [5.0 * step for step, _ in spans]
    offsets = [5.0 * step + duration for step, duration in spans]
    table = words[: len(spans)], onsets, offsets
    features = embed(*table)
    for row in (0, len(spans) // 3, len(spans) - 1):
        assert_close(features[row], read(whisper, tokenizer, context_of(row, *table))[3])


def test_a_later_word_in_an_earlier_row_is_not_read(embed):
    onsets, offsets = [1.0, 3.0, 2.0], [1.5, 3.5, 3.2]
    one, other = (embed(["we", later, "can"], onsets, offsets) for later in ("hear", "water."))
    assert_close(one[[0, 2]], other[[0, 2]])
    assert not np.allclose(one[1], other[1], atol=1e-2)


def test_a_word_with_no_time_stays_in_the_context(embed, words):
    onsets = np.arange(6.0)
    gaps = np.where([True, False, True, True, False, True], np.nan, onsets)
    timed = embed(words[:6], onsets, onsets + 0.5)
    assert_close(embed(words[:6], gaps, gaps + 0.5), timed)
    assert_close(embed(words[:6], onsets, gaps + 0.5), timed)
    assert_close(embed(words[:6], [np.nan] * 6, [np.nan] * 6), timed)


def test_a_word_with_no_time_is_hidden_from_words_that_may_precede_it(embed):
    onsets = np.array([1.0, np.nan, 3.0, 2.0])
    one, other = (embed(["we", gap, "can", "the"], onsets, onsets + 0.1) for gap in ("its", "low"))
    assert_close(one[3], other[3])


def test_too_many_tokens_are_cut_from_the_left_with_the_prefix_kept(
    embed, whisper, tokenizer, words
):
    text = words * 6
    assert len(tokenizer.encode(" ".join(text))) > 448
    onsets = np.linspace(0, 20, len(text))
    assert_close(embed(text, onsets, onsets)[-1], read(whisper, tokenizer, text)[3])


def test_a_short_run_is_unchanged_beside_a_long_one(embed, words):
    onsets = np.arange(len(words)) / 2
    times = [onsets, onsets[:3], []]
    long, short, empty = embed([words, words[5:8], []], times, times)
    assert (len(long), len(empty)) == (len(words), 0)
    assert_close(short, embed(words[5:8], onsets[:3], onsets[:3]))


def test_prefixes(make_whisper, tokenizer):
    model = make_whisper(vocab_size=51865)
    embed = partial(whisper_language, ["we"], [0], [1], model=model, tokenizer=tokenizer)
    french = [PREFIX[0], "<|fr|>", "<|transcribe|>", PREFIX[1]]
    assert_close(embed(language="fr")[0], read(model, tokenizer, ["we"], french)[3])
    assert_close(embed(prefix=PREFIX[:1])[0], read(model, tokenizer, ["we"], PREFIX[:1])[3])
    with pytest.raises(ValueError, match="such as 'en' or 'fr', but got 'French'"):
        embed(language="French")


@pytest.mark.parametrize("vocab_size", [100, 51865])
def test_french_is_read_as_english_only_on_request(make_whisper, tokenizer, vocab_size):
    text, model = "nous ne savons pas".split(), make_whisper(vocab_size=vocab_size)
    table, options = (
        (text, np.arange(4) / 5, np.arange(1, 5) / 5),
        {"model": model, "tokenizer": tokenizer},
    )
    with pytest.raises(ValueError, match="Pass language='fr', with a multilingual model"):
        whisper_language(*table, **options)
    with pytest.raises(ValueError, match="Pass language='fr'"):
        whisper_full(np.zeros(16000), *table, fs=16000, **options)
    assert np.isfinite(whisper_language(*table, language="en", **options)).all()


@pytest.mark.parametrize("padding", ["left", "right"])
@pytest.mark.parametrize("until", ["offset", "onset"])
def test_full_model_equals_transformers(short_whisper, tokenizer, words, hear, rng, until, padding):
    audio = 0.1 * rng.standard_normal(5 * 16000).astype(np.float32)
    onsets = np.array([0.1, 0.9, np.nan, 2.5, 3.0, 4.2])
    offsets = onsets + 0.4
    features = whisper_full(
        audio,
        words[:6],
        onsets,
        offsets,
        fs=16000,
        model=short_whisper,
        tokenizer=tokenizer,
        layer=[1, -1],
        audio_until=until,
        padding=padding,
    )
    assert np.isnan(features[1][2]).all()
    for row in (0, 1, 3, 4, 5):
        end = offsets[row] if until == "offset" else onsets[row] + 0.2325
        memory = hear(short_whisper, audio, end, padding)[-1]
        expected = read(short_whisper, tokenizer, words[: row + 1], memory=memory)
        assert_close([features[1][row], features[-1][row]], expected[[1, -1]])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"words": "we can"}, TypeError, r"text\.split\(\)"),
        ({"words": ["we", np.nan]}, TypeError, "item 1 is nan"),
        ({"words": ["we", " "]}, ValueError, "item 1 is blank"),
        ({"words": ["we"]}, ValueError, "words has 1, onsets has 2"),
        ({"offsets": [0.3, 0.3]}, ValueError, "If the offsets are durations"),
        ({"onsets": [0, 1000], "offsets": [300, 1300]}, ValueError, "milliseconds"),
        ({"language": "fr"}, ValueError, "knows only English"),
        ({"prefix": ["<|start|>"]}, ValueError, "not in the tokenizer's vocabulary"),
        ({"prefix": PREFIX * 224}, ValueError, "no room"),
        ({"tokenizer": None}, ValueError, "Pass tokenizer="),
        ({"tokenizer": 3}, TypeError, "tokenizer must be"),
    ],
)
def test_bad_input(embed, change, error, message):
    good = {"words": ["we", "can"], "onsets": [0.0, 1.0], "offsets": [0.3, 1.3]}
    with pytest.raises(error, match=message):
        embed(**good | change)


@pytest.mark.pretrained
def test_pretrained_equals_transformers(words):
    name = "openai/whisper-tiny.en"
    model = transformers.WhisperModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    onsets = np.arange(len(words), dtype=float)
    table = words, onsets, onsets + 0.3
    features = whisper_language(*table)
    assert features.shape == (len(words), 384)
    for row in (0, 4, len(words) - 1):
        expected = read(model, tokenizer, context_of(row, *table))[3]
        assert_allclose(features[row], expected, atol=1e-3)
