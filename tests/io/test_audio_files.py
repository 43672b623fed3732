import numpy as np
import pytest
import soundfile

from cortalign import CortalignWarning, acoustics, io
from cortalign._core.audio import mono_audio, speech_runs


@pytest.fixture
def stereo(rng):
    return rng.uniform(-0.5, 0.5, (32_000, 2))


def test_channels_are_averaged_or_chosen(tmp_path, stereo):
    soundfile.write(tmp_path / "a.flac", stereo, 16_000)
    audio, fs = io.read_audio(tmp_path / "a.flac")
    assert (audio.dtype, fs) == (np.float32, 16_000)
    np.testing.assert_allclose(audio, stereo.mean(axis=1), atol=1e-4)
    np.testing.assert_allclose(
        io.read_audio(tmp_path / "a.flac", channel=1)[0], stereo[:, 1], atol=1e-4
    )
    with pytest.raises(ValueError, match="channels 0 to 1"):
        io.read_audio(tmp_path / "a.flac", channel=2)


@pytest.mark.parametrize("suffix", ["wav", "flac", "aiff", "rf64", "mp3", "nist", "w64"])
def test_a_truncated_file_is_refused(tmp_path, stereo, suffix):
    path = tmp_path / f"a.{suffix}"
    soundfile.write(path, stereo, 16_000)
    assert len(io.read_audio(path)[0]) == len(stereo)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"a.{suffix}.*truncated"):
        io.read_audio(path)


def test_an_ogg_file_with_no_end_mark_is_reported(tmp_path, stereo):
    path = tmp_path / "a.ogg"
    soundfile.write(path, np.tile(stereo, (3, 1)), 16_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.warns(CortalignWarning, match="may be truncated"):
        io.read_audio(path)


def test_a_wav_file_written_to_a_pipe_is_whole(tmp_path, stereo):
    path = tmp_path / "a.wav"
    soundfile.write(path, stereo, 16_000)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert len(io.read_audio(path)[0]) == len(stereo)


def test_empty_and_foreign_files(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(0), 16_000)
    with pytest.raises(ValueError, match=r"a\.wav is empty"):
        io.read_audio(tmp_path / "a.wav")
    (tmp_path / "b.wav").write_text("word,start,end\n")
    with pytest.raises(ValueError, match=r"b\.wav could not be read as audio"):
        io.read_audio(tmp_path / "b.wav")


def test_real_audio(real_data):
    folder = real_data / "alignments"
    for path in [*folder.rglob("*.wav"), *folder.rglob("*.flac")]:
        expected, fs = soundfile.read(path, always_2d=True)
        audio, rate = io.read_audio(path)
        assert rate == fs
        np.testing.assert_allclose(audio, expected.mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg"])
def test_lazy_audio_equals_the_whole(tmp_path, rng, monkeypatch, name):
    monkeypatch.setattr("cortalign.io.audio._BLOCK_FRAMES", 20_000)
    times = np.arange(130_000)[:, np.newaxis]
    sound = np.sin(times / [9, 14]) * np.sin(times / 3000) ** 8 / 2
    soundfile.write(tmp_path / name, sound + rng.normal(0, 0.003, sound.shape), 44100)
    expected = soundfile.read(tmp_path / name, dtype="float32")[0][:, 1]
    np.testing.assert_allclose(io.read_audio(tmp_path / name, channel=1)[0], expected, atol=1e-6)
    lazy, fs = io.read_audio(tmp_path / name, channel=1, lazy=True)
    assert (lazy.shape, fs) == (expected.shape, 44100)
    for part in np.s_[100_003:150_000, 59_999:60_001, 7:3, -5:, :50_000:3, :]:
        np.testing.assert_allclose(lazy[part], expected[part], atol=1e-6)
    np.testing.assert_array_equal(np.asarray(lazy), lazy[:])


def test_lazy_audio_notices_what_is_wrong(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", [0, np.nan] * 500, 8000, "FLOAT")
    lazy, _ = io.read_audio(path, lazy=True)
    with pytest.raises(ValueError, match="holds NaN"):
        lazy[:5]
    with pytest.raises(ValueError, match="fs is 16000 Hz, but audio was recorded at 8000"):
        acoustics.log_mel(lazy, fs=16000)
    with pytest.raises(TypeError, match=r"got the path .* io\.read_audio"):
        acoustics.log_mel(path, fs=8000)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match="has changed since it was opened"):
        lazy[:5]
    with pytest.raises(ValueError, match="truncated"):
        io.read_audio(path, lazy=True)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_U8"])
def test_an_inverted_channel_does_not_cancel_the_voice(tmp_path, rng, subtype):
    voice = rng.normal(0, 0.05, 600_000) * (np.arange(600_000) > 400_000)
    hum = 0.3 * np.sin(np.arange(600_000) / 50)
    soundfile.write(path := tmp_path / "a.wav", np.c_[hum + voice, hum - voice], 16_000, subtype)
    counts = np.round(np.c_[voice, -voice] * 128 + 128).astype(np.uint8)
    np.save(tmp_path / "a.npy", counts)
    (mapped,) = speech_runs([np.load(tmp_path / "a.npy", mmap_mode="r")], 16_000)
    lazy = io.read_audio(path, lazy=True)[0]
    for mono in (io.read_audio(path)[0], lazy, mono_audio(counts, fs=16_000), mapped):
        np.testing.assert_allclose(mono[:100], voice[:100], atol=0.01)
        np.testing.assert_allclose(mono[:], voice, atol=0.01)
    assert not lazy.source_digest().endswith("None")


@pytest.mark.parametrize("mode", ["CONSTANT", "VARIABLE"])
def test_an_mp3_with_no_gapless_header(tmp_path, rng, mode):
    sound, path = rng.normal(0, 0.1, 480_000) * (np.arange(480_000) < 8000), tmp_path / "a.mp3"
    soundfile.write(path, sound, 16_000, bitrate_mode=mode, compression_level=0.5)
    whole = path.read_bytes()
    path.write_bytes(b"ID3\3\0\0\0\0\x40\0" + bytes(8192) + whole)
    assert np.corrcoef(io.read_audio(path)[0], sound)[0, 1] > 0.7
    path.write_bytes(whole[whole.index(whole[:2], 150) :])
    if mode == "VARIABLE":
        with pytest.raises(ValueError, match="does not state its length"):
            io.read_audio(path)
        return
    with pytest.warns(CortalignWarning, match="1105 samples, or 69 ms"):
        late = io.read_audio(path)[0]
    assert np.corrcoef(late[1105:][:8000], sound[:8000])[0, 1] > 0.7


def test_another_format_says_how_to_convert_it(tmp_path):
    (tmp_path / "a.m4a").write_bytes(b"\0\0\0\x20ftypM4A " + bytes(999))
    with pytest.raises(ValueError, match="ffmpeg"):
        io.read_audio(tmp_path / "a.m4a")


def test_audio_carries_its_rate_but_not_its_file(tmp_path):
    soundfile.write(tmp_path / "Ann.wav", np.zeros(800), 8000)
    audio, fs = io.read_audio(tmp_path / "Ann.wav")
    assert (audio.fs, audio[::2].fs) == (fs, 4000)
    assert audio.record == {"function": "read_audio", "channel": None}
