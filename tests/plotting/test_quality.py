import numpy as np
import pandas as pd
import pytest
from drawn import legend, ticks
from numpy.testing import assert_allclose
from scipy.signal import welch

from cortalign import plotting, preprocessing, transcripts
from cortalign.plotting import quality


def test_a_spectrum_is_the_median_of_welchs(rng, ax):
    signal = rng.standard_normal((4000, 5)) + np.sin(np.arange(4000) * np.pi / 2)[:, np.newaxis]
    plotting.spectra(signal, fs=200, ax=ax)
    hertz, power = welch(signal, 200, nperseg=400, axis=0)
    assert_allclose(
        ax.lines[0].get_xydata().T, [hertz[1:-1], 10 * np.log10(np.median(power, 1))[1:-1]]
    )


def test_spectra_take_a_rate_each_and_skip_gaps_and_flat_channels(rng, ax):
    signal = rng.standard_normal((20_000, 3)) * [1, 1, 0]
    signal[500:9000, 0] = np.nan
    plotting.spectra({"raw": signal, "slow": [signal, signal]}, fs={"raw": 200, "slow": 20}, ax=ax)
    assert_allclose([line.get_ydata().mean() for line in ax.lines], [-20, -10], atol=0.3)
    assert legend(ax) == ["raw", "slow"]


def test_faults_are_visible_and_boxed_in_their_own_run(rng, ax):
    runs, names = list(rng.standard_normal((2, 2000, 4))), list("abcd")
    runs[0][:, 0] = 0
    runs[1][:, 3] *= 20
    runs[1][500:1000, 1] = 0
    runs[1][1500:, 2] = np.nan
    plotting.signal_quality(
        runs,
        fs=100,
        bad_channels=preprocessing.find_bad_channels(runs, names=names),
        bad_stretches=preprocessing.find_bad_stretches(runs, fs=100, names=names),
        run=1,
        names=names,
        ax=ax,
    )
    image = ax.images[0].get_array()
    assert image[3].min() > 5 > image[0].max()
    assert image[1, 20:40].max() < 0.1
    assert image.mask[2].tolist() == [False] * 60 + [True] * 20
    channel, stretch = ([p.get_extents().extents for p in c.get_paths()] for c in ax.collections)
    assert_allclose(channel, [[0, 2.5, 20, 3.5]])
    assert_allclose(stretch, [[4.75, 0.5, 10.25, 1.5]])
    assert (ticks(ax.yaxis), legend(ax)) == (names, ["Bad channel", "Bad stretch", "Missing"])


def test_ranges_do_not_depend_on_how_much_is_read_at_once(rng, ax, monkeypatch):
    signal = rng.integers(-30_000, 30_000, (1000, 2), dtype=np.int16)
    monkeypatch.setattr(quality, "_VALUES_AT_ONCE", 34)
    ranges = np.ptp(signal.astype(float).reshape(40, 25, 2), axis=1)
    image = plotting.signal_quality(signal, fs=100, ax=ax).images[0].get_array()
    assert_allclose(image.T, ranges / np.median(ranges))


def test_sync_residuals_are_in_milliseconds(ax):
    blocks = pd.DataFrame({"time": [10.0, 30], "residual": [0.002, -0.004], "r": [0.9, 0.5]})
    fit = {"offset": 1.5, "drift": 80.0, "confidence": 0.9, "standard_error": 0.001}
    plotting.sync(transcripts.Sync(settings={}, blocks=blocks, **fit), ax=ax)
    assert_allclose(ax.collections[0].get_offsets(), [[10, 2], [30, -4]])
    assert "1.500 s, drift 80.0 ppm" in ax.get_title()


@pytest.mark.parametrize(
    ("draw", "options", "message"),
    [
        (plotting.spectra, {"fs": 1}, "needs 8 samples"),
        (plotting.spectra, {"fs": 100}, "flat in every stretch"),
        (plotting.signal_quality, {"fs": 100, "run": 1}, "run must be one of 0"),
        (plotting.signal_quality, {"fs": 100, "bad_channels": ["G9"]}, "no electrode 'G9'"),
    ],
)
def test_bad_input(ax, draw, options, message):
    with pytest.raises(ValueError, match=message):
        draw(np.ones((500, 2)), **options, ax=ax)


def test_a_bad_channel_is_named_even_if_ticks_skip_it(rng, ax):
    plotting.signal_quality(rng.standard_normal((300, 200)), fs=100, bad_channels=["3"], ax=ax)
    assert "3" not in ticks(ax.yaxis)
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [("3", 3)]
