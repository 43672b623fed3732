"""A whole study from a lab's own files: the code of the first-steps page, on a planted answer."""

import json
import re
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import cortalign as ca

edfio = pytest.importorskip("edfio")
pytest.importorskip("mne")
pytest.importorskip("nilearn")

PAGE = Path(__file__).parents[1] / "docs" / "first-steps.md"
FS, RUN_SECONDS, OFFSETS, DRIFT = 512, 100, [12.3, 7.9, 20.55], 1 + 40e-6
NAMES = [f"G{number}" for number in range(1, 13)]
# Whose words each electrode follows, and at what lag.
PLANTED = {"partner": (["G1", "G2"], 0.3), "patient": (["G6", "G7"], -0.3)}
BAD = [{"G5"}, {"G5", "G7"}, {"G5"}]


def features_of(onsets):
    """Return four random numbers that depend on a word's time in the audio."""
    return np.array([np.random.default_rng(round(100 * t)).standard_normal(4) for t in onsets])


def stand_in_model(audio, words, **options):
    return [features_of(run.onset) for run in words]


def raw_signal(words, offset, bad, rng):
    """Return noise whose amplitude follows each word's first feature, under 50 Hz hum."""
    times = np.arange(int(RUN_SECONDS + offset + 9) * FS) / FS
    gain = pd.DataFrame(1.0, range(len(times)), NAMES)
    for speaker, (names, lag) in PLANTED.items():
        onsets = words.onset[words.speaker == speaker]
        change = np.zeros(len(times))
        for peak, size in zip(
            offset + onsets * DRIFT + lag, features_of(onsets)[:, 0], strict=True
        ):
            change[round((peak - 0.1) * FS) : round((peak + 0.1) * FS)] += 0.3 * size
        gain[names] += np.tanh(change)[:, None]
    gain[list(bad)] = 100.0
    hum = 10 * np.sin(2 * np.pi * 50 * times)[:, None]
    return times, gain.to_numpy() * rng.standard_normal(gain.shape) + hum


def write_textgrid(path, words):
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', 0, RUN_SECONDS, "<exists>", 2]
    for speaker, own in words.groupby("speaker"):
        lines += ['"IntervalTier"', f'"{speaker}"', 0, RUN_SECONDS, len(own)]
        for word in own.itertuples():
            lines += [word.onset, word.offset, '"{}"'.format(word.word.replace('"', '""'))]
    path.write_text("\n".join(map(str, lines)), encoding="utf-16")


def write_run(folder, index, sample, rng):
    start, offset, bad = index * RUN_SECONDS, OFFSETS[index], BAD[index]
    audio = sample.audio[start * sample.fs :][: RUN_SECONDS * sample.fs]
    words = sample.words.assign(speaker=np.where(sample.words.index // 9 % 2, "patient", "partner"))
    words[["onset", "offset"]] -= start
    words = words[(words.onset >= 0) & (words.offset <= RUN_SECONDS)]
    soundfile.write(folder / f"stimuli/talk-0{index + 1}.mp3", audio, sample.fs)
    write_textgrid(folder / f"stimuli/talk-0{index + 1}.TextGrid", words)

    times, signal = raw_signal(words, offset, bad, rng)
    heard = soxr.resample(audio, sample.fs, FS)
    microphone = np.interp((times - offset) / DRIFT * FS, np.arange(len(heard)), heard, 0, 0)
    channels = dict(zip(NAMES, signal.T, strict=True))
    channels["MIC"] = rng.standard_normal(len(times)) - 300 * microphone
    stem = f"{folder}/sub-01/ieeg/sub-01_task-talk_run-0{index + 1}"
    signals = [edfio.EdfSignal(values, FS, label=name) for name, values in channels.items()]
    edfio.Edf(signals).write(f"{stem}_ieeg.edf")
    Path(f"{stem}_ieeg.json").write_text('{"PowerLineFrequency": 50}')
    table = pd.DataFrame({"name": list(channels), "type": ["ECOG"] * len(NAMES) + ["AUDIO"]})
    table["status"] = np.where(table.name.isin(bad), "bad", "good")
    table.to_csv(f"{stem}_channels.tsv", sep="\t", index=False)


def write_electrodes(folder, space):
    row, column = np.divmod(np.arange(len(NAMES)), 4)
    metres = {"x": -0.062, "y": (11 * column - 40) / 1000, "z": (10 - 10 * row) / 1000}
    path = folder / "sub-01_electrodes.tsv"
    pd.DataFrame({"name": NAMES, **metres})[::-1].to_csv(path, sep="\t", index=False)
    system = {"iEEGCoordinateSystem": space, "iEEGCoordinateUnits": "m"}
    (folder / "sub-01_coordsystem.json").write_text(json.dumps(system))
    return path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, sample = tmp_path_factory.mktemp("lab"), ca.datasets.load_sample()
    for part in ("stimuli", "sub-01/ieeg"):
        (folder / part).mkdir(parents=True)
    for index in range(len(OFFSETS)):
        write_run(folder, index, sample, np.random.default_rng(index))
    write_electrodes(folder / "sub-01/ieeg", "MNI152NLin2009aSym")

    section = PAGE.read_text(encoding="utf-8").split("## Your own files")[1]
    variables = {"ca": ca}
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        patch.setattr(ca, "embeddings", SimpleNamespace(whisper_speech=stand_in_model))
        exec("".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), variables)
    saved = pd.read_csv(folder / "electrodes.csv", index_col="electrode")
    yield SimpleNamespace(folder=folder, saved=saved, **variables)
    plt.close("all")


def test_each_run_finds_its_own_clock(study):
    np.testing.assert_allclose([sync.offset for sync in study.syncs], OFFSETS, atol=0.005)


@pytest.mark.parametrize(("condition", "speaker"), [("heard", "partner"), ("spoken", "patient")])
def test_the_saved_table_holds_what_was_planted(study, condition, speaker):
    names, lag = PLANTED[speaker]
    # At 0.05, one study in ten would have a false positive in one of its two conditions.
    found = study.saved[study.saved[f"{condition}_p"] <= 0.01]
    assert found.index.tolist() == names
    np.testing.assert_allclose(found[f"{condition}_peak_lag"], lag, atol=0.051)


def test_the_contrast_tells_speaking_from_listening(study):
    found = study.saved[study.saved.contrast_significant]
    assert np.sign(found.contrast_difference).to_dict() == {"G1": -1, "G2": -1, "G6": 1, "G7": 1}


def test_bad_channels_leave_only_their_own_runs(study):
    assert study.saved.index.tolist() == [name for name in NAMES if name != "G5"]
    column = study.gamma[0].names.index("G7")
    assert [np.isnan(run[:, column]).all() for run in study.gamma] == [False, True, False]


def test_positions_are_joined_by_name_in_round_millimetres(study):
    assert study.saved.loc["G7", ["x", "y", "z"]].tolist() == [-62, -18, 0]
    assert study.table.y.tolist()[:4] == [-40, -29, -18, -7]


def test_the_map_colours_the_electrodes_significant_in_its_condition(study):
    ax = ca.plotting.glass_brain(study.table, "heard_best_r")
    (coloured,) = [dots.get_array() for dots in ax.collections if dots.get_array() is not None]
    expected = study.saved.heard_best_r[study.saved.heard_significant]
    np.testing.assert_allclose(sorted(coloured), sorted(expected))


def test_the_saved_results_load(study):
    assert ca.io.load_result(study.folder / "results.h5") == study.results


def test_tables_take_one_result_or_several_patients(study):
    table = ca.regression.electrode_table
    one = table(study.results["heard"], study.electrodes)
    both = table({"a": study.results, "b": study.results}, dict.fromkeys("ab", study.electrodes))
    assert one.p.tolist() == both.heard_p[both.patient == "b"].tolist()
    other = ca.stats.noise_ceiling(list(np.random.default_rng(0).standard_normal((2, 50, 3))))
    with pytest.raises(ValueError, match="must have the same electrodes"):
        table({"a": study.results["heard"], "b": other}, study.electrodes)


def test_a_mains_frequency_that_the_file_contradicts_is_reported(study):
    with pytest.warns(ca.CortalignWarning, match="the recording states 50 Hz"):
        ca.preprocessing.remove_line_noise(study.recordings[0], line_freq=60)


def test_a_misspelt_speaker_is_refused(study):
    subset = [run.speaker == "Patient" for run in study.words]
    with pytest.raises(ValueError, match="subset is False for every word"):
        ca.regression.encode_words(study.speech, study.gamma, study.recorded, subset=subset)


def test_positions_in_the_patients_own_space_are_not_mapped(tmp_path):
    electrodes = ca.io.read_electrodes(write_electrodes(tmp_path, "ACPC"))
    with pytest.raises(ValueError, match="their space is ACPC"):
        ca.plotting.glass_brain(electrodes)


def test_sound_files_at_different_rates_are_not_runs(tmp_path):
    for fs in (16_000, 44_100):
        soundfile.write(tmp_path / f"{fs}.wav", np.zeros(100), fs)
    with pytest.raises(ValueError, match=r"16000 Hz, .*44100\.wav has 44100 Hz"):
        ca.io.read_audio(sorted(tmp_path.iterdir()))
