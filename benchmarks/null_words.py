"""Words, features and electrodes in which two models, or two conditions, are known to be equal."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

import cortalign as ca

FS = 10
LAGS = np.arange(-5, 6) / 10
# Responses from 0.5 s before to 0.5 s after a word: one peak, or two that tie for the best lag.
SHAPES = {
    "one peak": np.exp(-0.5 * (LAGS / 0.15) ** 2),
    "two peaks": np.exp(-0.5 * ((np.abs(LAGS) - 0.3) / 0.1) ** 2),
}


@dataclass(frozen=True)
class Study:
    """Talk at about three words a second, with features from white to slow across words."""

    n_words: int = 2000
    n_features: int = 50
    n_shared: int = 0  # features that both models have
    driven_by_shared: bool = False
    shape: str = "one peak"
    folds: int = 10

    def onsets(self, rng):
        return 1 + np.cumsum(rng.integers(2, 6, self.n_words)) / FS

    def features(self, rng):
        memories = np.resize([0.5, 0, 0.9, 0.2, 0.7], self.n_features)
        fresh = rng.standard_normal((self.n_features, self.n_words))
        columns = [
            lfilter([np.sqrt(1 - kept**2)], [1, -kept], column)
            for kept, column in zip(memories, fresh, strict=True)
        ]
        return np.column_stack(columns)

    def weights(self, n_electrodes, rng):
        weights = rng.standard_normal((self.n_features, n_electrodes))
        weights[(np.arange(self.n_features) < self.n_shared) != self.driven_by_shared] = 0
        return weights / np.linalg.norm(weights, axis=0)

    def signal(self, drive, onsets, rng):
        """Slow noise of unit variance, plus each word's (words, electrodes) drive."""
        samples = np.round(onsets * FS).astype(int)
        signal = ca.datasets.slow_noise((samples[-1] + 2 * FS, drive.shape[1]), fs=FS, rng=rng)
        for step, height in enumerate(SHAPES[self.shape], start=-5):
            signal[samples + step] += height * drive
        return signal

    def fit(self, features, signal, onsets, n_shifts=None, **options):
        """Fit through a PCA, which drops one column that repeats the others."""
        features = np.column_stack([features, features.sum(axis=1)])
        options |= {"fs": FS, "lags": LAGS, "folds": self.folds, "n_components": self.n_features}
        options |= {"progress": False, "n_jobs": 1}
        if n_shifts:
            return ca.regression.shift_test(features, signal, onsets, n_shifts=n_shifts, **options)
        return ca.regression.encode_words(features, signal, onsets, **options)

    def models(self, first_gain, second_gain, rng, **options):
        """Fit two models that drive each electrode alike, up to their gains (electrodes,)."""
        onsets, first, second = self.onsets(rng), self.features(rng), self.features(rng)
        second[:, : self.n_shared] = first[:, : self.n_shared]
        weights = self.weights(len(first_gain), rng)
        drive = first @ weights * first_gain + second @ weights * second_gain
        signal = self.signal(drive, onsets, rng)
        return [self.fit(features, signal, onsets, **options) for features in (first, second)]

    def conditions(self, first_gain, second_gain, rng, share=0.5, **options):
        """Fit one model to two speakers who take turns; the first has `share` of the words."""
        onsets, features = self.onsets(rng), self.features(rng)
        is_first = np.arange(self.n_words) % 50 < 50 * share
        gain = np.where(is_first[:, np.newaxis], first_gain, second_gain)
        signal = self.signal(features @ self.weights(len(first_gain), rng) * gain, onsets, rng)
        return [
            self.fit(features, signal, onsets, subset=subset, **options)
            for subset in (is_first, ~is_first)
        ]
