import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cortalign as ca


@pytest.fixture(scope="module")
def sample():
    return ca.datasets.load_sample()


@pytest.fixture(scope="module")
def talkers(sample):
    return ca.datasets.simulate_conversations(sample.audio, sample.words, fs=sample.fs)


@pytest.fixture(scope="module")
def listeners(sample):
    return ca.datasets.simulate_listeners(sample.audio, sample.words, sample.phones, fs=sample.fs)


@pytest.mark.parametrize(
    ("speaker", "condition"), [("patient", "production"), ("partner", "comprehension")]
)
def test_ifg_follows_the_text_at_the_stated_latency(talkers, speaker, condition):
    words, electrodes = talkers.words["P1"], talkers.electrodes["P1"]
    encoding = ca.regression.encode_words(
        np.log(words.word.str.len().to_frame()),
        talkers.signals["P1"],
        words.onset,
        fs=talkers.fs,
        lags=np.arange(-32, 33) / 40,
        subset=words.speaker == speaker,
    )
    ifg = electrodes.label == "IFG"
    assert_allclose(encoding.peak_lag[ifg], electrodes[f"{condition}_latency"][ifg], atol=0.05)
    assert (
        encoding.best_r[ifg].min()
        > 0.4
        > 0.15
        > encoding.best_r[electrodes.label == "occipital"].max()
    )


def test_patients_differ_and_share_the_talking(talkers):
    spoken = np.array([words.speaker == "patient" for words in talkers.words.values()])
    assert_allclose(spoken.mean(axis=1), 0.5, atol=0.15)
    assert len(np.unique(spoken, axis=0)) == 4
    assert len({signal.shape[1] for signal in talkers.signals.values()}) > 1
    latency = talkers.to_frame().groupby(["patient", "label"]).production_latency.mean()
    assert latency[:, "IFG"].std() > 0.01


def test_listeners_grow_more_abstract_and_later_with_distance(sample, listeners):
    electrodes = listeners.to_frame().assign(
        distance=lambda t: ca.anatomy.distance_from(t, t, "pmHG")
    )
    assert electrodes.planted_stage.corr(electrodes.distance) > 0.8
    assert electrodes.groupby("hemisphere").planted_stage.mean().is_monotonic_decreasing

    signal = pd.concat(listeners.signals.values(), axis=1)
    assert list(signal) == list(electrodes.name)
    bands = ca.acoustics.log_mel(sample.audio, fs=sample.fs, n_mels=16, window=0.08) + 80
    trf = ca.regression.fit_trf(bands, signal, fs=100, tmin=0, tmax=0.15, folds=3, alphas=1e3)
    r = pd.Series(trf.r).groupby(electrodes.label).mean()
    assert r["pmHG"] > r["mSTG"] > r["IFG"] > 0.1 > r["occipital"]


def test_electrodes_lie_by_the_cortex_of_fsaverage(talkers, listeners):
    datasets = pytest.importorskip("nilearn.datasets")
    from scipy.spatial import KDTree

    pial = datasets.load_fsaverage()["pial"].parts
    cortex = KDTree(np.vstack([side.coordinates for side in pial.values()]))
    positions = pd.concat([talkers.to_frame(), listeners.to_frame()])[["x", "y", "z"]]
    assert cortex.query(positions)[0].max() < 8


def test_a_seed_repeats_and_words_without_a_time_are_kept(sample):
    audio, words = sample.audio[: 20 * sample.fs], sample.words[:40].copy()
    words.loc[[0, 7], ["onset", "offset"]] = np.nan
    first, again, other = (
        ca.datasets.simulate_conversations(audio, words, fs=sample.fs, n_patients=1, rng=seed)
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert len(first.words["P1"]) == 40
    assert np.isfinite(first.signals["P1"]).all(axis=None)
