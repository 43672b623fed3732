import importlib.util
import pickle

import numpy as np
import pandas as pd
import pytest

from cortalign import CortalignWarning, acoustics, io
from cortalign.linguistics import ARPABET, Lexicon, cohort, phonotactics, speech_features

FS = 8000
HAS_PITCH = importlib.util.find_spec("pyworld") is not None
CONTROLLED = ["pitch"] * HAS_PITCH + ["phonemes", "phonotactics", "frequency", "cohort", "semantic"]
GRADED = [name for name in CONTROLLED if name != "phonemes"]

_rng = np.random.default_rng(1)
FORMS = {
    f"w{i}": tuple(_rng.choice(["AA", "IY", "K", "M", "S", "T"], 2 + i % 3)) for i in range(60)
}
LEXICON = Lexicon(FORMS, {word: 1000 / rank for rank, word in enumerate(FORMS, 1)})
FORMS["unlisted"] = ("K", "ZH", "OY")
DENSITY = {word: _rng.random() for word in list(FORMS)[:50]}


def story(n_words, seed):
    """Audio, words and phones of an invented language; phones last 60 ms, and S is silent."""
    rng = np.random.default_rng(seed)
    words, phones, f0 = [], [], [0]
    for index, word in enumerate(rng.choice(list(FORMS), n_words)):
        onset, hz = 0.06 * len(f0), rng.uniform(110, 250)
        for phone in FORMS[word]:
            phones.append((phone, 0.06 * len(f0), 0.06 * (len(f0) + 1), index))
            f0.append(0 if phone == "S" else hz)
        words.append((str(word), onset, 0.06 * len(f0)))
        f0 += [0] * rng.integers(1, 3)
    f0 = np.repeat(f0, round(0.06 * FS))
    audio = (f0 > 0) * sum(np.sin(2 * np.pi * k * np.cumsum(f0) / FS) / k for k in (1, 2, 3, 4))
    return (
        audio,
        pd.DataFrame(words, columns=["word", "onset", "offset"]),
        pd.DataFrame(phones, columns=["phone", "onset", "offset", "word_index"]),
    )


def describe(audio, words, phones, **options):
    defaults = {"fs": FS, "lexicon": LEXICON, "semantic_density": DENSITY, "n_mels": 8}
    if audio is not None and not HAS_PITCH:
        defaults["groups"] = ["spectrogram", "edges", "onsets", *CONTROLLED]
    return speech_features(audio, words, phones, **defaults | options)


def without_audio(words, phones, **options):
    return describe(None, words, phones, **{"n_times": 4000} | options)


def at(series, table):
    return series[np.rint(table["onset"].to_numpy() * 100).astype(int)]


def assert_same_groups(first, second):
    assert first.groups.keys() == second.groups.keys()
    for name, group in first.groups.items():
        np.testing.assert_allclose(group, second.groups[name], atol=1e-5)


AUDIO, WORDS, PHONES = story(400, seed=0)
_, FEW_WORDS, FEW_PHONES = story(80, seed=1)
POSITION = PHONES.groupby("word_index").cumcount()
SPOKEN = [FORMS[word] for word in WORDS["word"][PHONES["word_index"]]]
PREFIXES = [form[: position + 1] for form, position in zip(SPOKEN, POSITION, strict=True)]
LENGTHS = [len(FORMS[word]) for word in WORDS["word"]]


@pytest.fixture(scope="module")
def features():
    return describe(AUDIO, WORDS, PHONES)


def test_groups_are_named_finite_and_on_one_time_base(features):
    assert list(features.groups) == ["spectrogram", "edges", "onsets", *CONTROLLED]
    assert list(features.controls) == CONTROLLED == features.to_frame()["group"].tolist()
    for name, group in features.groups.items():
        assert group.shape == (round(len(AUDIO) / FS * 100), len(features.columns[name]))
        assert group.dtype == np.float32 and np.isfinite(group).all()
    assert features.groups["spectrogram"].min() == 0
    np.testing.assert_array_equal(
        features.groups["edges"][:, 0], acoustics.edges(features.groups["spectrogram"])
    )


def test_values_are_those_of_the_lexicon_centred_at_the_onsets(features):
    forms = [FORMS[word] for word in WORDS["word"]]
    zipf = np.log10(pd.Series(LEXICON.frequencies) / sum(LEXICON.frequencies.values()) * 1e9)
    expected = {
        "phonotactics": np.concatenate([phonotactics(form, LEXICON) for form in forms]),
        "surprisal": np.concatenate([cohort(form, LEXICON).surprisal for form in forms]),
        "entropy": np.concatenate([cohort(form, LEXICON).entropy for form in forms]),
        "frequency": WORDS["word"].map(zipf),
        "semantic": WORDS["word"].map(DENSITY),
    }
    for name in ["phonotactics", "cohort", "frequency", "semantic"]:
        for column, series in zip(features.columns[name], features.groups[name].T, strict=True):
            table = features.words if column in features.words else features.phones
            np.testing.assert_allclose(table[column], expected[column])
            centred = np.nan_to_num(expected[column] - np.nanmean(expected[column]))
            np.testing.assert_allclose(at(series, table), centred, atol=1e-5)
            assert np.count_nonzero(series) == np.count_nonzero(centred)
    heard = np.array(ARPABET)[at(features.groups["phonemes"], PHONES).argmax(axis=1)]
    assert heard.tolist() == PHONES["phone"].tolist() == features.phones["phoneme"].tolist()
    assert features.groups["onsets"].sum(axis=0).tolist() == [len(WORDS), len(PHONES)]


def test_coverage_names_what_is_unknown(features):
    row = features.coverage.loc["frequency"]
    known = (WORDS["word"] != "unlisted").sum()
    assert (row["total"], row["known"], row["unknown"]) == (400, known, "unlisted")


def test_pitch_is_each_phones_mean(features):
    if not HAS_PITCH:
        pytest.skip("needs pyworld")
    means = acoustics.mean_pitch(AUDIO, PHONES["onset"], PHONES["offset"], fs=FS)
    np.testing.assert_array_equal(features.phones["pitch"], means)


@pytest.mark.parametrize(
    ("name", "table", "keys", "strata"),
    [
        ("frequency", WORDS, WORDS["word"], LENGTHS),
        ("semantic", WORDS, WORDS["word"], LENGTHS),
        ("cohort", PHONES, PREFIXES, POSITION),
        ("phonotactics", PHONES, [("#", *prefix)[-2:] for prefix in PREFIXES], POSITION == 0),
    ],
)
def test_a_control_permutes_a_lookup_table_within_strata(features, name, table, keys, strata):
    columns = features.columns[name]
    known = (features.words if table is WORDS else features.phones)[columns].notna().all(axis=1)

    def lookup_table(series):
        rows = pd.DataFrame(at(series, table), columns=columns)
        assert not rows[~known].any(axis=None)
        by_key = rows.assign(key=list(keys), stratum=list(strata))[known].groupby("key")
        assert (by_key.nunique() == 1).all(axis=None)
        entries = by_key.first()
        entries[columns] -= entries[columns].mean()
        return entries

    true = lookup_table(features.groups[name])
    control = lookup_table(features.controls[name](np.random.default_rng(0)))
    assert np.isclose(true[columns], control[columns]).all(axis=1).mean() < 0.5
    for (_, before), (_, after) in zip(
        true.groupby("stratum"), control.groupby("stratum"), strict=True
    ):
        in_order = [rows.sort_values(columns)[columns] for rows in (before, after)]
        np.testing.assert_allclose(*in_order, atol=1e-4)


def sequences(series):
    values = at(series, PHONES)
    return [tuple(values[rows].ravel()) for rows in PHONES.groupby("word_index").indices.values()]


def test_the_phoneme_control_gives_each_word_anothers_pronunciation(features, rng):
    control = features.controls["phonemes"](rng)
    np.testing.assert_array_equal(control.sum(axis=1), features.groups["phonemes"].sum(axis=1))
    true = dict(zip(WORDS["word"], sequences(features.groups["phonemes"]), strict=True))
    shuffled = dict(zip(WORDS["word"], sequences(control), strict=True))
    assert sequences(control) == [shuffled[word] for word in WORDS["word"]]
    assert sorted(shuffled.values()) == sorted(true.values())
    assert np.mean([true[word] == shuffled[word] for word in true]) < 0.3


def test_the_pitch_control_moves_whole_words_by_occurrence(features, rng):
    if not HAS_PITCH:
        pytest.skip("needs pyworld")
    true, control = sequences(features.groups["pitch"]), sequences(features.controls["pitch"](rng))
    assert sorted(control) == sorted(true)
    assert np.mean([a == b for a, b in zip(true, control, strict=True)]) < 0.1


@pytest.mark.parametrize("name", CONTROLLED)
def test_controls_are_seeded_fresh_picklable_and_touch_nothing(features, name):
    before = pickle.loads(pickle.dumps(features))
    rng = np.random.default_rng(5)
    first, second = features.controls[name](rng), features.controls[name](rng)
    assert first.shape == features.groups[name].shape and first.dtype == np.float32
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(before.controls[name](np.random.default_rng(5)), first)
    assert features == before


@pytest.mark.parametrize("name", GRADED)
def test_neither_a_feature_nor_its_control_marks_onsets(features, rng, name):
    for series in (features.groups[name], features.controls[name](rng)):
        assert (np.abs(series.sum(axis=0)) < 1e-5 * np.abs(series).sum(axis=0)).all()


def test_a_shuffle_test_finds_a_planted_feature_and_keeps_its_level_otherwise(features, rng):
    draws = [features.groups["semantic"], *(features.controls["semantic"](rng) for _ in range(99))]
    values = at(np.hstack(draws), WORDS)
    values /= np.linalg.norm(values, axis=0)

    def p_values(responses):
        fit = np.abs(values.T @ responses)
        return np.mean(fit >= fit[0], axis=0)

    noise = rng.standard_normal((len(WORDS), 2000))
    unknown = features.words[["semantic"]].isna().to_numpy()
    assert np.mean(p_values(noise + 3 + 3 * unknown) <= 0.05) < 0.08
    assert np.mean(p_values(noise + 10 * values[:, :1]) <= 0.05) > 0.99


def test_steps_hold_each_value_and_mark_where_units_are():
    impulses = without_audio(FEW_WORDS, FEW_PHONES)
    steps = without_audio(FEW_WORDS, FEW_PHONES, shape="step")
    held = sum(np.roll(impulses.groups["cohort"], lag, axis=0) for lag in range(6))
    np.testing.assert_array_equal(steps.groups["cohort"], held)
    assert steps.columns["onsets"] == ["word onset", "in word", "phone onset", "in phone"]
    np.testing.assert_array_equal(steps.groups["onsets"][:, ::2], impulses.groups["onsets"])
    control = steps.controls["phonemes"](0)
    np.testing.assert_array_equal(control.sum(axis=1), steps.groups["onsets"][:, 3])


def test_runs_share_one_lookup_table_and_may_be_empty(rng):
    words, phones = [FEW_WORDS, FEW_WORDS[:0], FEW_WORDS], [FEW_PHONES, FEW_PHONES[:0], FEW_PHONES]
    result = without_audio(words, phones, n_times=[4000, 7, 4100])
    single = without_audio(FEW_WORDS, FEW_PHONES)
    for name, control in result.controls.items():
        first, empty, last = control(rng)
        np.testing.assert_array_equal(first, last[:4000])
        assert len(empty) == 7 and not empty.any()
        np.testing.assert_allclose(result.groups[name][0], single.groups[name], atol=1e-5)
    pd.testing.assert_frame_equal(result.phones[2], single.phones)


def test_the_audios_level_changes_nothing():
    audio, words, phones = story(20, seed=2)
    usual = describe([audio, audio], [words, words], [phones, phones])
    for gain in (1e-4, 32768):
        scaled = describe([gain * audio] * 2, [words, words], [phones, phones])
        for name, group in usual.groups.items():
            np.testing.assert_allclose(scaled.groups[name], group, atol=0.05)


def test_spelling_row_order_and_linking_by_time_change_nothing():
    words = FEW_WORDS.assign(word="“" + FEW_WORDS["word"].str.upper() + ",”")[::-1]
    labels = FEW_PHONES["phone"].replace({"AA": "AA1", "IY": "IY0"}).str.lower()
    phones = (
        FEW_PHONES.assign(phone=labels).drop(columns="word_index").sample(frac=1, random_state=0)
    )
    untouched = words.copy(), phones.copy()
    clean, messy = without_audio(FEW_WORDS, FEW_PHONES), without_audio(words, phones)
    assert_same_groups(clean, messy)
    pd.testing.assert_series_equal(messy.phones["entropy"], clean.phones["entropy"][phones.index])
    assert words.equals(untouched[0]) and phones.equals(untouched[1])


def test_noise_silence_and_untimed_words_add_nothing():
    extra = {"word": ["w1", "{LG}", "<unk>"], "onset": [np.nan, 35, 36], "offset": [np.nan, 36, 37]}
    words = pd.concat([FEW_WORDS, pd.DataFrame(extra)])
    extra = {"phone": ["spn", "sil"], "onset": [35, 38], "offset": [36, 39], "word_index": [81, -1]}
    result = without_audio(words, pd.concat([FEW_PHONES, pd.DataFrame(extra)]))
    clean = without_audio(FEW_WORDS, FEW_PHONES)
    assert_same_groups(result, clean)
    pd.testing.assert_frame_equal(result.coverage, clean.coverage)
    np.testing.assert_array_equal(result.controls["frequency"](0), clean.controls["frequency"](0))


def test_two_speakers_at_once_add_up():
    other = FEW_PHONES.assign(word_index=FEW_PHONES["word_index"] + len(FEW_WORDS))
    words, phones = pd.concat([FEW_WORDS] * 2), pd.concat([FEW_PHONES, other]).sort_values("onset")
    both, one = without_audio(words, phones), without_audio(FEW_WORDS, FEW_PHONES)
    for name, group in one.groups.items():
        np.testing.assert_allclose(both.groups[name], 2 * group, atol=1e-5)
    words = words.assign(speaker=words.reset_index().index >= len(FEW_WORDS))
    phones = phones.assign(speaker=phones["word_index"] >= len(FEW_WORDS), word_index=-1)
    by_speaker = without_audio(*(table.astype({"speaker": str}) for table in (words, phones)))
    assert_same_groups(by_speaker, both)


def test_a_phone_in_no_word_keeps_its_phoneme_and_has_no_lexical_value(rng):
    stray = pd.DataFrame({"phone": ["Z"], "onset": [38.0], "offset": [38.1], "word_index": [-1]})
    result = without_audio(FEW_WORDS, pd.concat([stray, FEW_PHONES]))
    assert result.phones.iloc[0][["phonotactics", "surprisal"]].isna().all()
    assert result.controls["phonemes"](rng)[3800, ARPABET.index("Z")] == 1


def test_words_alone_give_the_word_groups_with_the_lexicons_lengths():
    words = FEW_WORDS[FEW_WORDS["word"] != "unlisted"]
    alone, aligned = without_audio(words, None), without_audio(FEW_WORDS, FEW_PHONES)
    assert list(alone.groups) == ["onsets", "frequency", "semantic"] and alone.phones is None
    np.testing.assert_allclose(alone.controls["frequency"](3), aligned.controls["frequency"](3))


def test_features_and_controls_survive_saving(features, tmp_path):
    io.save_result(tmp_path / "features.h5", features)
    loaded = io.load_result(tmp_path / "features.h5")
    assert loaded == features
    np.testing.assert_array_equal(loaded.controls["cohort"](1), features.controls["cohort"](1))


def test_doubtful_input_warns():
    with pytest.warns(CortalignWarning, match="lie outside their run"):
        cropped = without_audio(FEW_WORDS, FEW_PHONES, n_times=1503)
    assert cropped.controls["phonemes"](0).sum() == (FEW_PHONES["onset"] < 15.02).sum()
    with pytest.warns(CortalignWarning, match=r"Only \d+ of the 80 words have a value"):
        without_audio(FEW_WORDS, FEW_PHONES, semantic_density={FEW_WORDS["word"][0]: 1})
    with pytest.warns(CortalignWarning, match="Check that fs_out"):
        describe(AUDIO, WORDS, PHONES, n_times=len(AUDIO) // FS * 512, groups="onsets")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"words": ["w1", "w2"]}, TypeError, "words must be a DataFrame"),
        ({"words": None}, TypeError, "words must be a DataFrame"),
        ({"words": FEW_PHONES}, ValueError, "needs the columns word, but has"),
        ({"words": FEW_WORDS[1:]}, ValueError, "word_index of phones does not fit"),
        ({"words": FEW_WORDS.assign(offset=0.1)}, ValueError, "If the offsets are durations"),
        ({"words": FEW_WORDS.assign(onset=9e3, offset=9e3)}, ValueError, "milliseconds"),
        ({"words": [FEW_WORDS] * 2}, ValueError, "numbers of runs differ"),
        ({"phones": FEW_PHONES.assign(phone="ʁ")}, ValueError, "phone alphabet"),
        ({"phones": FEW_PHONES.assign(phone="m")}, ValueError, "different phone alphabets"),
        ({"semantic_density": {"chat": 0.5}}, ValueError, "0 of the 80 words have a value"),
        ({"words": FEW_WORDS.assign(run=FEW_WORDS.index // 40)}, ValueError, "several runs"),
        ({"groups": ["syntax"]}, ValueError, "must be one of 'spectrogram'"),
        ({"groups": []}, ValueError, "groups is empty"),
        ({"groups": ["pitch"]}, ValueError, "'pitch' needs audio"),
        ({"groups": ["semantic"], "semantic_density": None}, ValueError, "needs semantic_density"),
        ({"semantic_density": "elp.csv"}, TypeError, "semantic_density must be a mapping"),
        ({"lexicon": FORMS}, TypeError, "must be a Lexicon"),
        ({"shape": "box"}, ValueError, "'impulse', 'step'"),
        ({"n_times": None}, ValueError, "Without audio, give n_times"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        without_audio(**{"words": FEW_WORDS, "phones": FEW_PHONES, **change})
