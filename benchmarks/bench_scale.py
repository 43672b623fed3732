"""A patient the size of Goldstein et al.'s largest, from memory maps. Needs 17 GB of disk."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from bench_words import FS, encoding_operations, shift_operations
from harness import share_of_limit, timed

import cortalign as ca

N_FEATURES, N_DRIVEN = 3840, 20
WORDS_PER_SECOND = 213_000 / (37 * 3600)


def simulate(folder, n_words, n_electrodes=255):
    """Write 80 conversations of unequal length; return their features, signals and onsets.

    One electrode in eight is absent from a fifth of them, each from others, and one in eight has
    bad stretches of its own.
    """
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((512, N_FEATURES), dtype=np.float32)
    mixing *= np.arange(1, 513, dtype=np.float32)[:, None] ** -0.4
    runs = []
    for run, count in enumerate(rng.multinomial(n_words, rng.dirichlet(np.full(80, 3)))):
        seconds = count / WORDS_PER_SECOND
        onsets = 3 + np.sort(rng.uniform(0, seconds, count))
        latent = rng.standard_normal((count, 512), dtype=np.float32)
        features = latent @ mixing + rng.random((count, N_FEATURES), dtype=np.float32)
        signal = rng.random((int((seconds + 6) * FS), n_electrodes), dtype=np.float32)
        for step in range(10, 30):
            samples = (onsets * FS).astype(int) + step
            signal[samples, :N_DRIVEN] += 0.03 * latent[:, : min(N_DRIVEN, n_electrodes)]
        for electrode in range(0, n_electrodes - 1, 8):
            if rng.random() < 0.2:
                signal[:, electrode] = np.nan
            start = rng.integers(len(signal))
            signal[start : start + len(signal) // 50, electrode + 1] = np.nan
        paths = [Path(folder, f"{name}{n_words}-{run}.npy") for name in ("features", "signal")]
        for path, values in zip(paths, (features, signal), strict=True):
            np.save(path, values)
        runs.append([*(np.load(path, mmap_mode="r") for path in paths), onsets])
    return [list(part) for part in zip(*runs, strict=True)]


def measure(n_words):
    with tempfile.TemporaryDirectory() as folder:
        data = simulate(folder, n_words)
        encoding, test = (
            timed(partial(analysis, *data, fs=FS, progress=False))
            for analysis in (ca.regression.encode_words, ca.regression.shift_test)
        )
    operations = encoding_operations(n_words, N_FEATURES, 255)
    found = test.value.significant
    print(f"{n_words:,} words x 3,840; 255 electrodes; 80 conversations; memory-mapped")
    for name, run, count in [
        ("encode_words", encoding, operations),
        ("shift_test", test, operations + shift_operations(n_words, 255)),
    ]:
        share = share_of_limit(count, run.seconds)
        print(f"    {name} {run.seconds:.3g} s, peak {run.peak_gb:.2f} GB; {share}")
    print(
        f"    found {found[:N_DRIVEN].sum()} of {N_DRIVEN} driven, {found[N_DRIVEN:].sum()} others"
    )
    return np.array([encoding.seconds, test.seconds])


def bench_scale():
    tenth, whole = measure(21_300), measure(213_000)
    print(f"Ten times the words take {(whole / tenth).round(1)} times as long (at most 13).")
    print("The targets are 180 s, 720 s and 4 GB.", flush=True)
