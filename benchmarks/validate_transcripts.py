"""The figures in docs/transcripts.md: ``python benchmarks/validate_transcripts.py [check ...]``.

Needs CORTALIGN_TEST_DATA. The speech is real; the noise and the microphone channels are simulated.
"""

import os
import sys
import warnings

import numpy as np
import pandas as pd
from librispeech import FS, joined_speech
from scipy import signal

import cortalign as ca

FS_MICROPHONE = 512


def speech(minutes):
    """Return the audio of several chapters as one recording, and its words."""
    runs = joined_speech(os.environ["CORTALIGN_TEST_DATA"], minutes)
    starts = np.cumsum([0] + [len(run.audio) / FS for run in runs])
    words = [
        run.words.assign(onset=run.words.onset + start, offset=run.words.offset + start)
        for run, start in zip(runs, starts, strict=False)
    ]
    return np.concatenate([run.audio for run in runs]), pd.concat(words, ignore_index=True)


def microphone(audio, *, offset, drift, seconds, aliased, snr, rng):
    """Return an inverted 512 Hz copy with white noise at `snr` dB, mains, slow drift and spikes."""
    if not aliased:
        lowpass = signal.butter(4, 200, fs=FS, output="sos")
        audio = signal.sosfiltfilt(lowpass, audio)
    times = np.arange(round(seconds * FS_MICROPHONE)) / FS_MICROPHONE
    nearest = np.rint((times - offset) / (1 + drift / 1e6) * FS).astype(int)
    inside = (nearest >= 0) & (nearest < len(audio))
    voice = np.where(inside, audio.take(nearest, mode="clip"), 0)
    channel = -voice / voice[inside].std() + rng.normal(0, 10 ** (-snr / 20), len(times))
    channel += sum(10 / k * np.sin(2 * np.pi * 60.02 * k * times) for k in (1, 2, 3))
    channel += np.cumsum(rng.normal(0, 0.1, len(times)))
    channel[rng.integers(len(times), size=round(seconds / 20))] += 100
    return channel


def align(label, audio, words, onsets):
    """Print how the onsets compare with the reference; NaN marks a word that was not spoken."""
    try:
        transcript = words if isinstance(words, pd.DataFrame) else list(words)
        found = ca.transcripts.force_align(audio, transcript, fs=FS, progress=False)
    except ValueError as error:
        return print(f"{label}: {error}")
    spoken, timed = ~np.isnan(onsets), found.words.onset.notna().to_numpy()
    errors = np.abs(found.words.onset - onsets).dropna().round(6)
    print(
        f"{label}: {timed[spoken].sum()} of {spoken.sum()} spoken words timed, median difference "
        f"{1000 * errors.median():.0f} ms, {(errors <= 0.05).mean():.1%} within 50 ms, "
        f"{(errors > 0.3).sum()} over 300 ms; {timed[~spoken].sum()} of {(~spoken).sum()} unspoken "
        f"words timed; {len(found.unaligned)} stretches flagged",
        flush=True,
    )


def check_chapter():
    audio, words = speech(6.7)
    align(f"one chapter, {len(audio) / FS / 60:.1f} min", audio, words.word, words.onset.to_numpy())


def check_hour():
    audio, words = speech(60)
    align(f"{len(audio) / FS / 60:.0f} min", audio, words.word, words.onset.to_numpy())


def check_faults():
    rng = np.random.default_rng(0)
    audio, words = speech(4)
    foreign = speech(11)[1].iloc[-600:].assign(onset=np.nan)
    noise = signal.lfilter([1], [1, -0.9], rng.normal(size=len(audio)))
    noisy = audio + noise * audio.std() / noise.std() * 10 ** (-10 / 20)
    align("noise 10 dB below the speech", noisy, words.word, words.onset.to_numpy())
    swapped = words.copy()
    swapped.iloc[10::20] = foreign.sample(len(words[10::20]), random_state=0).to_numpy()
    for label, table in {
        "first half of the transcript": words[: len(words) // 2],
        "100 words lost, 100 added": pd.concat(
            [words[:100], words[200:400], foreign[:100], words[400:]]
        ),
        "every 20th word wrong": swapped,
        "another text": foreign,
    }.items():
        align(label, audio, table.word, table.onset.to_numpy(dtype=float))


def check_utterances():
    """Utterances end at pauses of 0.25 s, and their times are out by up to 0.3 s."""
    rng = np.random.default_rng(0)
    audio, words = speech(4)
    words["utterance"] = (words.onset - words.offset.shift() > 0.25).cumsum()
    first_two = words.groupby("utterance").cumcount() < 2
    noise = signal.lfilter([1], [1, -0.9], rng.normal(size=len(audio)))
    noisy = audio + noise * audio.std() / noise.std() * 10 ** (-10 / 20)
    for label, sound, rows, shift in [
        ("all utterances", audio, words, 0),
        ("all, in noise", noisy, words, 0),
        ("all, times 7 s late", audio, words, 7),
        ("every third utterance", audio, words[words.utterance % 3 == 0], 0),
        ("two words of each", audio, words[first_two], 0),
    ]:
        spans = {"text": ("word", " ".join), "onset": ("onset", "min"), "offset": ("offset", "max")}
        table = rows.groupby("utterance").agg(**spans)
        table[["onset", "offset"]] += shift + rng.uniform(-0.3, 0.3, (len(table), 2))
        align(f"{label}, text alone", sound, rows.word, rows.onset.to_numpy())
        align(f"{label}, with times", sound, table, rows.onset.to_numpy())


def check_clock():
    """How often deidentify refuses a chapter, for its longest word, with the words shifted."""
    rng = np.random.default_rng(0)
    runs = joined_speech(os.environ["CORTALIGN_TEST_DATA"], 90)
    for snr in (np.inf, 20, 10):
        refused = dict.fromkeys([0, 0.1, 0.3, 0.5, 1, 3, 12.5, 100], 0)
        for audio, words in ((run.audio, run.words) for run in runs):
            audio = audio + rng.normal(0, audio.std() * 10 ** (-snr / 20), len(audio))
            audio = np.append(audio, np.resize(audio[::-1], 101 * FS))
            name = max(words.word, key=len)
            for shift in refused:
                moved = words.assign(onset=words.onset + shift, offset=words.offset + shift)
                try:
                    ca.transcripts.deidentify(audio, moved, fs=FS, names=name)
                except ValueError:
                    refused[shift] += 1
        print(f"speech {snr} dB over noise, of {len(runs)} chapters, by shift:", refused)


def check_speech():
    audio, words = speech(20)
    stretches = ca.transcripts.find_speech(audio, fs=FS)
    frames = np.arange(len(audio) // 160) / 100 + 0.005

    def inside(table):
        return np.searchsorted(table.onset, frames) > np.searchsorted(table.offset, frames)

    pauses = pd.DataFrame({"onset": words.offset[:-1].to_numpy(), "offset": words.onset[1:]})
    long_pauses = inside(pauses[pauses.offset - pauses.onset > 1])
    found = inside(stretches)
    print(
        f"find_speech: keeps {found[inside(words)].mean():.2%} of the time in words and "
        f"{found[long_pauses].mean():.0%} of the time in pauses over 1 s"
    )


def check_sync():
    audio, _ = speech(60)
    rng, ends = np.random.default_rng(0), np.array([0, len(audio) / FS])
    for aliased, offset, drift, snr in [
        (False, 12.3456, 50, 0),
        (True, 12.3456, 50, 0),
        (False, -83.21, -50, 0),
        (True, -83.21, -50, 0),
        (False, 700.5, 600, -5),
        (True, 700.5, 600, -5),
    ]:
        channel = microphone(
            audio, offset=offset, drift=drift, seconds=3700, aliased=aliased, snr=snr, rng=rng
        )
        sync = ca.transcripts.synchronize(audio, channel, fs=FS, fs_microphone=FS_MICROPHONE)
        error = np.abs(sync.to_recording(ends) - offset - ends * (1 + drift / 1e6)).max()
        print(
            f"{aliased=}, {offset} s, {drift} ppm, {snr} dB: {1000 * error:.2f} ms at worst;", sync
        )


def check_no_match():
    audio, _ = speech(60)
    rng, half, accepted, trials = np.random.default_rng(0), len(audio) // 2, 0, 200
    other = microphone(audio[half:], offset=0, drift=0, seconds=1800, aliased=True, snr=10, rng=rng)
    for _ in range(trials):
        clip, channel = (
            values[rng.integers(1500 * fs) :][: round(fs * 11 * 20 ** rng.random())]
            for values, fs in ((audio, FS), (other, FS_MICROPHONE))
        )
        try:
            ca.transcripts.synchronize(clip, channel, fs=FS, fs_microphone=FS_MICROPHONE)
            accepted += 1
        except ValueError:
            pass
    print(f"unrelated speech, 11 to 220 s: {accepted} of {trials} pairs accepted")


def check_lost(trials=1000, seed=0):
    """Lose 30 ms to 20 s from either signal, near either end; in half of the trials, nothing."""
    hour, rng, rows = speech(60)[0], np.random.default_rng(seed), []
    for trial in range(trials):
        seconds, snr = rng.uniform(70, 200), rng.choice([-5, 0, 10])
        audio = hour[rng.integers(len(hour) - 200 * FS) :][: round(seconds * FS)]
        before, after = rng.choice([0.2, 10], 2)
        clock = {"offset": before, "drift": rng.uniform(-100, 100), "aliased": rng.random() < 0.5}
        channel = microphone(audio, seconds=before + seconds + after, snr=snr, rng=rng, **clock)
        beyond = 0 if trial % 2 else rng.choice([2, 4, 8, 16, 30])
        lost = 0.03 * (20 / 0.03) ** rng.random() if beyond else 0
        span = np.array([0, lost]) + rng.choice([beyond, seconds - beyond - lost])
        if rng.random() < 0.5:
            audio = np.delete(audio, slice(*(span * FS).astype(int)))
        else:
            channel = np.delete(channel, slice(*((before + span) * FS_MICROPHONE).astype(int)))
        try:
            with warnings.catch_warnings(record=True, action="always") as warned:
                ca.transcripts.synchronize(audio, channel, fs=FS, fs_microphone=FS_MICROPHONE)
            rows.append((snr, beyond, 0, bool(warned)))
        except ValueError:
            rows.append((snr, beyond, 1, False))
    table = pd.DataFrame(
        rows, columns=["dB", "seconds beyond the loss; 0 is none", "refused", "warned"]
    )
    groups = table.assign(trials=1).groupby(list(table.columns[:2]))
    print(groups.sum().to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore", ca.CortalignWarning)
    checks = "chapter hour faults utterances clock speech sync no_match lost".split()
    for name in sys.argv[1:] or checks:
        globals()[f"check_{name}"]()
