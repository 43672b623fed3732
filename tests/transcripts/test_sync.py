import numpy as np
import pandas as pd
import pytest
from scipy import signal

import cortalign as ca

FS = 16_000


def record(audio, *, offset=3.0, drift=0.0, seconds=310, fs=512, aliased=True):
    """Return an amplifier's noisy, inverted copy, with mains and a large offset."""
    if not aliased:
        audio = signal.sosfiltfilt(signal.butter(4, 0.45 * fs, fs=FS, output="sos"), audio)
    times = np.arange(round(seconds * fs)) / fs
    positions = (times - offset) / (1 + drift / 1e6) * FS
    voice = np.interp(positions, np.arange(len(audio)), audio / audio.std(), left=0, right=0)
    noise = np.random.default_rng(1).normal(0, 0.5, len(times))
    return 1e-6 * (1e4 - voice + noise + 10 * np.sin(2 * np.pi * 60 * times))


def synchronize(audio, microphone, fs_microphone=512):
    return ca.transcripts.synchronize(audio, microphone, fs=FS, fs_microphone=fs_microphone)


@pytest.mark.parametrize(
    ("offset", "drift", "seconds", "fs", "aliased"),
    [
        (12.3456, 50, 330, 512, True),
        (12.3456, 50, 330, 512, False),
        (-20.5, -50, 330, 512, False),
        (-100.25, 600, 150, 999.412, True),
        (900.0, -900, 1300, 512, True),
        (-200.0, 0, 400, 3000, False),
    ],
)
def test_recovers_the_planted_clock(sample, offset, drift, seconds, fs, aliased):
    channel = record(
        sample.audio, offset=offset, drift=drift, seconds=seconds, fs=fs, aliased=aliased
    )
    sync = synchronize(sample.audio, channel, fs)
    times = sync.blocks.time.to_numpy()
    np.testing.assert_allclose(
        sync.to_recording(times), offset + times * (1 + drift / 1e6), rtol=0, atol=0.005
    )
    assert sync.confidence > 0.7
    assert sync.standard_error < 0.003


def test_finds_a_short_clip_in_a_column_with_bad_stretches(sample):
    channel = record(sample.audio)
    channel[:5000] = channel[52_000:52_500] = np.nan
    before = channel.copy()
    sync = synchronize(sample.audio[90 * FS : 105 * FS], channel[:, None])
    assert sync.to_recording(7.5) == pytest.approx(100.5, abs=0.005)
    np.testing.assert_array_equal(channel, before)


@pytest.mark.parametrize("offset", [2.5, -2.5])
def test_moves_tables_and_audio_alike(offset):
    sync = ca.transcripts.Sync(
        offset=offset,
        drift=1000,
        confidence=1,
        standard_error=0,
        blocks=pd.DataFrame(),
        settings={"duration": 15},
    )
    words = pd.DataFrame({"word": ["a", "b"], "onset": [10, np.nan], "offset": [20, np.nan]})
    moved = sync.to_recording(words)
    np.testing.assert_allclose(moved.iloc[:, 1:], offset + np.array([[10.01, 20.02], [np.nan] * 2]))
    assert words.onset[0] == 10
    audio = sync.audio_to_recording(signal.unit_impulse(160_000, 80_000), fs=8000)
    assert (len(audio), np.argmax(audio)) == (120_000, round(8000 * moved.onset[0]))


@pytest.mark.parametrize("seconds", [11, 20, 40, 70, 140])
def test_other_speech_and_noise_do_not_match(sample, rng, seconds):
    audio = sample.audio[: seconds * FS]
    for channel in record(sample.audio[150 * FS :], seconds=150), rng.normal(size=seconds * 512):
        with pytest.raises(ValueError, match="No one placement"):
            synchronize(audio, channel)


def test_audio_played_twice_is_ambiguous(sample):
    audio = sample.audio[: 60 * FS]
    with pytest.raises(ValueError, match="played twice"):
        synchronize(audio, record(np.tile(audio, 2), seconds=130))


@pytest.mark.parametrize(("at", "lost"), [(150, 0.05), (240, 0.2), (150, 3), (245, 3), (55, 3)])
def test_lost_samples_are_refused(sample, at, lost):
    audio = np.delete(sample.audio, slice(at * FS, round((at + lost) * FS)))
    with pytest.raises(ValueError, match="each part alone"):
        synchronize(audio, record(sample.audio))


@pytest.mark.parametrize("lost", [0.04, 0.3, 2, 25])
@pytest.mark.parametrize(("beyond", "at_start"), [(5, True), (5, False), (25, True), (25, False)])
def test_samples_lost_near_an_end_are_refused(sample, beyond, at_start, lost):
    audio = sample.audio[: 150 * FS]
    channel = record(audio, offset=0.5, seconds=151)
    span = np.array([0, lost]) + (beyond + 1 if at_start else 150 - beyond - lost)
    for pair in [
        (np.delete(audio, slice(*(span * FS).astype(int))), channel),
        (audio, np.delete(channel, slice(*((span + 0.5) * 512).astype(int)))),
    ]:
        with pytest.raises(ValueError, match="each part alone"):
            synchronize(*pair)


def test_a_closing_sentence_that_was_said_before_is_no_jump(sample):
    audio = np.concatenate([sample.audio[: 100 * FS], sample.audio[60 * FS : 66 * FS]])
    unplugged = audio * (np.arange(len(audio)) < 100 * FS)
    assert synchronize(audio, record(unplugged, seconds=112)).offset == pytest.approx(3, abs=0.005)


def test_an_unplugged_microphone_is_reported_only_where_times_are_extrapolated(sample):
    audio = sample.audio.copy()
    audio[100 * FS : 170 * FS] = 0
    assert synchronize(sample.audio, record(audio)).offset == pytest.approx(3, abs=0.005)
    audio[230 * FS :] = 0
    with pytest.warns(ca.CortalignWarning, match=r"from 2\d\d to 301 s"):
        assert synchronize(sample.audio, record(audio)).offset == pytest.approx(3, abs=0.005)


@pytest.mark.parametrize(
    ("microphone", "fs", "message"),
    [
        (np.ones(9000), 512, "flat or all NaN"),
        (np.full(9000, np.nan), 512, "flat or all NaN"),
        (np.ones((2, 9000)), 512, "transpose"),
        (np.arange(1000), 512, "needs 10 s of each"),
        (np.arange(9000), 50, "fs_microphone must be at least 100"),
    ],
)
def test_bad_input(sample, microphone, fs, message):
    with pytest.raises(ValueError, match=message):
        synchronize(sample.audio, microphone, fs)


def test_silent_audio_is_refused(rng):
    with pytest.raises(ValueError, match="No one placement"):
        synchronize(np.zeros(20 * FS), rng.normal(size=20 * 512))
