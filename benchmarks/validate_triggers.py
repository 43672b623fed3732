"""Triggers through simulated amplifiers and clocks: ``python benchmarks/validate_triggers.py``."""

import warnings
from collections import Counter

import numpy as np
import soxr
from scipy import signal as dsp

import cortalign as ca

FINE_RATE, TRIALS = 16_000, 200


def recorded_pulses(onsets, fs, noise, rng):
    """Pulses of any width and polarity, filtered, with noise, hum, drift and maybe AC coupling."""
    fine, width = np.zeros(int((onsets[-1] + 2) * FINE_RATE)), rng.choice([0.01, 0.05, 0.3])
    for onset in onsets:
        fine[round(onset * FINE_RATE) : round((onset + width) * FINE_RATE)] = 1
    pulses = soxr.resample(fine, FINE_RATE, fs) * rng.choice([-1, 1])
    if rng.random() < 0.5:
        pulses = dsp.lfilter(*dsp.butter(1, 0.5, "highpass", fs=fs), pulses)
    times = np.arange(len(pulses)) / fs
    hum = noise * np.sin(2 * np.pi * 50 * times)
    return pulses + noise * rng.standard_normal(len(pulses)) + hum + 2 * np.sin(times / 5) + 7


def detection(rng):
    for noise in (0, 0.02, 0.05, 0.1):
        exact, errors = 0, []
        for _ in range(TRIALS // 2):
            onsets, fs = np.cumsum(rng.uniform(0.7, 2, 20)), rng.choice([512, 1000, 2048])
            found = ca.preprocessing.find_triggers(recorded_pulses(onsets, fs, noise, rng), fs=fs)
            if len(found) == len(onsets):
                exact += 1
                errors += list(found.onset - onsets)
        worst = 1000 * np.abs(errors).max()
        print(f"noise {noise}: all and only the pulses in {exact} of 100, within {worst:.1f} ms")


def received_from(sent, rng, *, lost=0.0, jitter=0.001, jump=0.0):
    """Return the received times, with as many added as lost, and the true line."""
    offset, drift = rng.uniform(-500, 500), rng.uniform(-1e-3, 1e-3)
    true = offset + sent * (1 + drift)
    heard = true + jitter * rng.standard_normal(len(sent))
    heard[round(rng.uniform(0.1, 0.9) * len(sent)) :] += jump
    added = rng.uniform(true[0], true[-1], round(lost * len(sent)))
    return np.sort(np.append(heard[rng.random(len(sent)) >= lost], added)), true


def matching(rng):
    def uneven(count):
        return np.cumsum(rng.uniform(1, 3, count))

    def on_grid(count):
        return np.cumsum(rng.choice([1.0, 1.5, 2.0], count))

    def in_blocks(count):
        return np.cumsum(np.where(np.arange(count) % 20, 1, rng.uniform(3, 9, count)))

    def regular(count):
        return np.arange(count, dtype=float)

    cases = {
        "5 triggers": (uneven, 5, {}),
        "20 triggers, 10% lost and added": (uneven, 20, {"lost": 0.1}),
        "300 triggers, 30% lost and added": (uneven, 300, {"lost": 0.3}),
        "300 triggers, jitter of 8 ms": (uneven, 300, {"lost": 0.1, "jitter": 0.008}),
        "Three kinds of interval": (on_grid, 100, {"lost": 0.1}),
        "Regular blocks with uneven pauses": (in_blocks, 300, {"lost": 0.02}),
        "Regular": (regular, 100, {"lost": 0.1}),
        "A clock jumps by 0.3 s": (uneven, 100, {"lost": 0.05, "jump": 0.3}),
        "Unrelated, 6 triggers": (uneven, 6, None),
        "Unrelated, 100 triggers": (uneven, 100, None),
        "Unrelated, three kinds of interval": (on_grid, 100, None),
    }
    for name, (draw, count, options) in cases.items():
        outcomes = Counter()
        for _ in range(TRIALS):
            sent = draw(count)
            received, true = received_from(
                sent if options is not None else draw(count), rng, **options or {}
            )
            try:
                error = (
                    ca.transcripts.synchronize_triggers(sent, received).to_recording(sent) - true
                )
            except ValueError:
                outcomes["refused"] += 1
            else:
                is_right = np.abs(error).max() < 0.005 and not (options or {}).get("jump")
                outcomes["within 5 ms" if is_right else "wrong"] += 1
        print(f"{name}: {dict(outcomes)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ca.CortalignWarning)
    detection(np.random.default_rng(0))
    matching(np.random.default_rng(0))
