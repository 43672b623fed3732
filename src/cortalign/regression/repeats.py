"""Find the runs that repeat a stimulus, which must not be both trained and tested on.

Repeats are seldom exact: their lengths differ by a sample's rounding, and a model's states by the
rounding of the batch that they were computed in.
"""

import numpy as np

from .._core.checks import Array

# Two runs are the same if they differ nowhere by more than this share of a feature's range.
_TOLERANCE = 0.05
_TRACE_ROWS = 256


def longest_presentations(stimuli: list[Array]) -> list[int]:
    """Return, for each (rows, features) run, the longest one that begins with the same rows."""
    longest = list(range(len(stimuli)))
    by_length = sorted(longest, key=lambda run: -len(stimuli[run]))
    # Whole runs are compared only where a trace of their first 2ⁿ rows agrees.
    spans = [1 << len(stimulus).bit_length() >> 1 for stimulus in stimuli]
    for span in sorted(set(spans) - {0}, reverse=True):
        runs = [run for run in by_length if spans[run] >= span]
        traces = np.array([_trace(stimuli[run][:span]) for run in runs])
        for place, (run, trace) in enumerate(zip(runs, traces, strict=True)):
            if spans[run] == span:
                near = (runs[other] for other in _near(traces[:place], trace))
                same = (other for other in near if _begins_with(stimuli[other], stimuli[run]))
                longest[run] = longest[next(same, run)]
    return longest


def _trace(stimulus: Array) -> Array:
    """Mix the features of some rows into one number each."""
    rows = stimulus[:: max(1, len(stimulus) // _TRACE_ROWS)]
    return np.nan_to_num(rows @ np.cos(np.arange(rows.shape[1])))


def _near(traces: Array, trace: Array) -> Array:
    """Return the positions of the `traces` that agree with `trace`; its peak rules out most."""
    allowed, peak = _TOLERANCE * np.ptp(trace), np.abs(trace).argmax()
    possible = np.flatnonzero(np.abs(traces[:, peak] - trace[peak]) <= allowed)
    return possible[np.abs(traces[possible] - trace).max(axis=1) <= allowed]


def _begins_with(longer: Array, stimulus: Array) -> bool:
    spread = np.subtract(np.fmax.reduce(stimulus), np.fmin.reduce(stimulus), dtype=float)
    allowed, start = _TOLERANCE * np.nan_to_num(spread), longer[: len(stimulus)]
    differs = np.abs(np.subtract(start, stimulus, dtype=float)) > allowed
    return not differs.any() and np.array_equal(np.isnan(start), np.isnan(stimulus))
