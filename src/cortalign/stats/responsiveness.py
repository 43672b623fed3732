"""Which electrodes respond to speech: activity after each trial's onset against silence before."""

from numbers import Real
from typing import Any, Literal

import numpy as np

from .._core.checks import Array, Names, one_of, vector
from .._core.described import rate_of, record_of
from .._core.messages import listing, warn
from .._core.results import Result, axes, labels_of
from .._core.runs import matching_runs, run_label
from .._core.signals import Samples, signal_runs
from .._core.tables import onset_runs
from .._core.timebase import check_seconds, n_samples, to_samples
from .means import Alternative, check_alternative, t_p
from .pvalues import check_level, fdr

_BIN_WIDTH = 0.2
_FEWEST_TRIALS = 2
_ROUNDING = 1e-12  # a spread below this part of the values is no variation


class Responsiveness(Result):
    """The outcome of `responsive_electrodes`.

    Attributes
    ----------
    names : array, shape (electrodes,)
    responsive : bool array, shape (electrodes,)
        Whether `q` is at most ``level``.
    difference : array, shape (electrodes,)
        The mean of the response windows minus that of the baselines, in the signal's unit.
    t, p, q : array, shape (electrodes,)
        The statistic, its p-value, and that adjusted by Benjamini and Hochberg's procedure.
    n_trials : array, shape (electrodes,)
        How many trials were used.
    used : bool array, shape (trials, electrodes)
        Which, in the order given. The others have no onset, a window outside their run, or NaN in
        a window.
    """

    names: Array = labels_of("electrode")
    responsive: Array = axes("electrode")
    difference: Array = axes("electrode")
    t: Array = axes("electrode")
    p: Array = axes("electrode")
    q: Array = axes("electrode")
    n_trials: Array = axes("electrode")
    used: Array = axes("trial", "electrode")


def responsive_electrodes(
    signal: Any,
    onsets: Any,
    *,
    fs: float | None = None,
    baseline: tuple[float, float] = (-1.0, 0.0),
    response: tuple[float, float] = (0.4, 1.2),
    test: Literal["paired", "bins"] = "paired",
    alternative: Alternative = "greater",
    level: float = 0.05,
    names: Names | None = None,
) -> Responsiveness:
    """Test each electrode for a response to speech, controlling the false discovery rate.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs, usually of high gamma.
    onsets : table or array of shape (trials,), a list of them, or one number for every run
        When speech starts after a silence, in seconds from the start of the run.
    fs : float, optional
        The sampling rate, in Hz, unless the signal carries one.
    baseline, response : (float, float)
        The windows of silence and of speech, in seconds from each onset.
    test : {"paired", "bins"}
        A paired t-test on each trial's two window means; or the two-sample t-test of Keshishian et
        al. on the means of 200 ms bins, which counts neighbouring bins as independent, and so
        finds too many electrodes when the signal changes slowly.
    alternative : {"greater", "less", "two-sided"}
        Whether a response is a rise, a fall or either.
    level : float
        The false discovery rate.
    names : list of str, optional
        The electrodes' names, unless the signal carries them.

    Returns
    -------
    Responsiveness

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> signal = np.random.default_rng(0).standard_normal((1000, 2))
    >>> signal[np.arange(1000) % 50 >= 20, 0] += 1
    >>> ca.stats.responsive_electrodes(signal, np.arange(2, 100, 5), fs=10).responsive
    array([ True, False])
    """
    fs = rate_of(fs, signal=signal)
    one_of(test, "test", ("paired", "bins"))
    check_alternative(alternative)
    level = check_level(level)
    runs, labels = signal_runs(signal, names=names, fs=fs)
    silence = _bins(baseline, "baseline", test, fs)
    speech = _bins(response, "response", test, fs)
    if baseline[0] < response[1] and response[0] < baseline[1]:
        raise ValueError(f"baseline={baseline} and response={response} must not overlap.")
    span = max(baseline[1], response[1]) - min(baseline[0], response[0])
    trials = _trial_onsets(runs, onsets, fs, span)

    before, after = (_bin_means(runs, trials, *bins, fs) for bins in (silence, speech))
    used = ~np.isnan(before.sum(axis=1) + after.sum(axis=1))
    _report_unused(used)
    difference, error, freedom = (_paired if test == "paired" else _two_sample)(before, after, used)
    t = _t_statistic(difference, error, np.where(used, np.abs(before[:, 0]), 0).max(axis=0))
    if np.isnan(t).any():
        warn(
            f"These electrodes are flat or have under {_FEWEST_TRIALS} usable trials, so their "
            f"p-values are NaN: {listing(labels[np.isnan(t)])}."
        )
    p = t_p(t, freedom, alternative)
    q = fdr(p)
    return Responsiveness(
        names=labels,
        responsive=q <= level,
        difference=difference,
        t=t,
        p=p,
        q=q,
        n_trials=used.sum(axis=0),
        used=used,
        settings={
            "fs": fs,
            "baseline": [float(edge) for edge in baseline],
            "response": [float(edge) for edge in response],
            "test": test,
            "alternative": alternative,
            "level": level,
            "inputs": {"signal": record_of(signal)},
        },
    )


def _bins(window: Any, name: str, test: str, fs: float) -> tuple[Array, int]:
    """Return when each bin of a window starts, in seconds, and how many samples a bin holds."""
    edges = vector(window, name)
    if len(edges) != 2 or edges[0] >= edges[1]:
        raise ValueError(f"{name} must be (start, end) in seconds, but got {window!r}.")
    width = _BIN_WIDTH if test == "bins" else edges[1] - edges[0]
    count = int((edges[1] - edges[0]) / width + 1e-9)
    if count == 0 or n_samples(width, fs) == 0:
        raise ValueError(f"{name}={window!r} is too short for test={test!r} at fs={fs:g}.")
    return edges[0] + width * np.arange(count), n_samples(width, fs)


def _trial_onsets(runs: list[Samples], onsets: Any, fs: float, span: float) -> list[Array]:
    given = [onsets] if isinstance(onsets, Real) and len(runs) == 1 else onsets
    _, trials = matching_runs(signal=runs, onsets=onset_runs(given, len(runs)))
    for index, (run, times) in enumerate(zip(runs, trials, strict=True)):
        name = run_label("onsets", index, len(runs))
        check_seconds(times, name, n_times=run.shape[0], fs=fs, of="its signal")
    if close := sum((np.diff(np.sort(times)) < span - 1 / fs).sum() for times in trials):
        warn(
            f"{close} onsets come less than {span:g} s after another, so their windows overlap and "
            "the p-values are not exact. Give the onsets of trials, not of words."
        )
    return trials


def _bin_means(
    runs: list[Samples], trials: list[Array], lags: Array, length: int, fs: float
) -> Array:
    """Return (trials, bins, electrodes) means; NaN for a trial with no time or outside its run."""
    events = [(run, onset) for run, onsets in zip(runs, trials, strict=True) for onset in onsets]
    means = np.full((len(events), len(lags), runs[0].shape[1]), np.nan)
    for trial, (run, onset) in enumerate(events):
        if np.isnan(onset):
            continue
        starts = to_samples(onset + lags, fs)
        if starts[0] >= 0 and starts[-1] + length <= run.shape[0]:
            block = np.asarray(run[starts[0] : starts[-1] + length, :], dtype=np.float64)
            rows = (starts - starts[0])[:, np.newaxis] + np.arange(length)
            means[trial] = np.where(np.isfinite(block), block, np.nan)[rows].mean(axis=1)
    return means


def _report_unused(used: Array) -> None:
    unused = np.flatnonzero(~used.any(axis=1))
    reasons = "a window leaves the run or holds NaN, or the onset is NaN"
    if len(used) - len(unused) < _FEWEST_TRIALS:
        raise ValueError(
            f"The test needs at least {_FEWEST_TRIALS} trials, but {len(used) - len(unused)} of "
            f"the {len(used)} onsets can be used; in any others {reasons}. Each run must include "
            "the silence before its speech, and baseline and response are in seconds."
        )
    if len(unused):
        warn(
            f"Left out {len(unused)} of {len(used)} trials, in which {reasons}: {listing(unused)}."
        )


def _paired(before: Array, after: Array, used: Array) -> tuple[Array, Array, Array]:
    """Return the mean difference, its standard error and the degrees of freedom."""
    count, mean, squares = _moments(after - before, used)
    return mean, np.sqrt(squares / (count - 1) / count), count - 1


def _two_sample(before: Array, after: Array, used: Array) -> tuple[Array, Array, Array]:
    counts, means, squares = np.stack([_moments(before, used), _moments(after, used)], axis=1)
    freedom = counts.sum(axis=0) - 2
    error = np.sqrt(squares.sum(axis=0) / freedom * (1 / counts).sum(axis=0))
    return means[1] - means[0], error, freedom


def _moments(values: Array, used: Array) -> Array:
    """Return each electrode's count, mean and sum of squared deviations; NaN if too few trials."""
    kept = used[:, np.newaxis]
    count = np.where(used.sum(axis=0) < _FEWEST_TRIALS, np.nan, used.sum(axis=0) * values.shape[1])
    mean = np.where(kept, values, 0).sum(axis=(0, 1)) / count
    return np.stack([count, mean, (np.where(kept, values - mean, 0) ** 2).sum(axis=(0, 1))])


def _t_statistic(difference: Array, error: Array, size: Array) -> Array:
    """Divide; NaN where both are mere rounding in values of that `size`."""
    flat = np.maximum(np.abs(difference), error) <= _ROUNDING * size
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(flat, np.nan, difference / error)
