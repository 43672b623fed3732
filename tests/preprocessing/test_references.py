import numpy as np
import pytest

from cortalign import CortalignWarning
from cortalign import preprocessing as pre


def minus_mean(signal):
    return signal - signal.mean(axis=1, keepdims=True)


def test_common_average_by_group(rng):
    signal = rng.standard_normal((500, 7)) * [1, 1, 1, 50, 50, 50, 1] + 100 * rng.random(7)
    np.testing.assert_allclose(pre.common_average(signal[:, :3]), minus_mean(signal[:, :3]))
    ours = pre.common_average(signal, groups=["grid"] * 3 + ["depth"] * 3 + [None])
    expected = np.hstack([minus_mean(signal[:, :3]), minus_mean(signal[:, 3:6]), signal[:, 6:]])
    np.testing.assert_allclose(ours, expected)


def test_ekg_dc_and_bad_channels_stay_out_of_the_average(rng):
    names = ["G1", "G2", "G3", "G4", "EKG1", "DC01", "G5", "G6", "G7"]
    signal = rng.standard_normal((500, 9)) * [1, 1, 1, 1, 1, 1, 0, 30, 1]
    with pytest.warns(CortalignWarning, match="auxiliary: EKG1, DC01; flat: G5; noisy: G6"):
        ours = pre.common_average(signal, exclude=["G7"], names=names)
    np.testing.assert_allclose(ours[:, :4], minus_mean(signal[:, :4]))
    np.testing.assert_array_equal(ours[:, 4:], signal[:, 4:])
    everything = pre.common_average(signal, detect=False, names=names)
    np.testing.assert_allclose(everything, minus_mean(signal))


def test_an_electrode_that_drops_out_leaves_no_step_of_its_offset(rng):
    signal = rng.standard_normal((2000, 5)) + np.array([1e6, 0, 0, 0, 0])
    signal[500:1000, 0] = np.nan
    ours = pre.common_average(signal)
    assert (np.isnan(ours) == np.isnan(signal)).all()
    assert np.ptp(ours[:, 1:], axis=0).max() < 10


def test_an_electrode_with_no_partner_is_nan_not_zero(rng):
    signal = rng.standard_normal((100, 3))
    signal[:10, 0] = np.nan
    with pytest.warns(CortalignWarning, match="Alone in their groups.*: 2"):
        ours = pre.common_average(signal, groups=[0, 0, 1])
    assert np.isnan(ours).sum(axis=0).tolist() == [10, 10, 100]


@pytest.mark.parametrize("first", [0, 1])
def test_bipolar_pairs_stay_within_the_rows_of_a_grid(first):
    names = [f"G{first + index}" for index in range(32)] + ["LA8", "LA9"]
    rows = np.reshape(names[:32], (4, 8))
    expected = [*zip(rows[:, :-1].flat, rows[:, 1:].flat, strict=True), ("LA8", "LA9")]
    assert pre.bipolar_pairs(names, grids={"G": 8}) == expected
    with pytest.raises(ValueError, match=r"grids=\{'G': 8\}"):
        pre.bipolar_pairs(names)
    with pytest.raises(ValueError, match="one of 'G', 'LA', but got 'g'"):
        pre.bipolar_pairs(names, grids={"g": 8})


def test_bipolar_pairs_follow_each_shaft_and_bridge_no_gap():
    names = ["LA10", "LA9", "LA1", "LA2", "LA4", "LB03", "LB04", "EKG1", "EKG2", "C1-Ref", "C2-Ref"]
    assert pre.bipolar_pairs(names) == [
        ("LA9", "LA10"),
        ("LA1", "LA2"),
        ("LB03", "LB04"),
        ("C1-Ref", "C2-Ref"),
    ]


def test_bipolar_does_not_overflow_integers():
    signal = np.tile(np.array([30_000, -30_000, 0], np.int16), (5, 1))
    names = ["A1", "A2", "A3"]
    assert pre.bipolar(signal, pre.bipolar_pairs(names), names=names)[0].tolist() == [60e3, -30e3]


@pytest.fixture(scope="module")
def heartbeat_case():
    pytest.importorskip("mne")
    rng = np.random.default_rng(0)
    brain = rng.laplace(size=(10_000, 6))
    heartbeat = 30 * np.convolve(np.arange(10_000) % 411 == 0, np.hanning(15), "same")
    signal = 1e-5 * (brain + np.outer(heartbeat, rng.uniform(0.5, 1, 6)))
    ica = pre.fit_ica(signal, fs=500, n_components=6)
    sources = pre.ica_sources(signal, ica)
    ica.exclude = [int(np.abs(np.corrcoef(heartbeat, sources.T)[0, 1:]).argmax())]
    return signal, heartbeat, ica


def test_ica_removes_a_planted_heartbeat_as_mne_would(heartbeat_case):
    import mne

    signal, heartbeat, ica = heartbeat_case
    cleaned = pre.remove_components(signal, ica)
    assert np.abs(np.corrcoef(heartbeat, signal.T)[0, 1:]).min() > 0.6
    assert np.abs(np.corrcoef(heartbeat, cleaned.T)[0, 1:]).max() < 0.25
    raw = mne.io.RawArray(signal.T.copy(), ica.info, verbose="error")
    expected = ica.apply(raw, verbose="error").get_data().T
    assert np.ptp(cleaned - expected, axis=0).max() < 1e-9 * signal.std()


def test_ica_keeps_nan_on_its_electrode_and_runs_in_the_chain(heartbeat_case):
    signal, _, ica = heartbeat_case
    gappy = signal.copy()
    gappy[100:200, 2] = np.nan
    assert (np.isnan(pre.remove_components(gappy, ica)) == np.isnan(gappy)).all()
    options = {"line_freq": 0, "reference": None, "spike_threshold": None, "trim": 1}
    np.testing.assert_allclose(
        pre.preprocess_goldstein(signal, fs=500, ica=ica, **options),
        pre.preprocess_goldstein(pre.remove_components(signal, ica), fs=500, **options),
        atol=0.02,
    )


def test_ica_needs_its_own_channels_and_a_choice(heartbeat_case):
    signal, _, ica = heartbeat_case
    with pytest.raises(ValueError, match="Pass the same names"):
        pre.remove_components(signal, ica, names=list("ABCDEF"))
    unchosen = ica.copy()
    unchosen.exclude = []
    with pytest.raises(ValueError, match=r"ica\.exclude must list"):
        pre.remove_components(signal, unchosen)
