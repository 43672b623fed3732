"""Check word onsets and offsets, in which NaN marks a word with no time."""

from typing import Any

import numpy as np

from .._core.checks import Array, vector
from .._core.runs import run_label
from .._core.timebase import check_spans

# No language has words that typically last this many seconds.
_LONGEST_TYPICAL_WORD = 10.0


def time_runs(runs: list[Any], name: str) -> list[Array]:
    """Return each run's times as a vector."""
    return [
        vector(run, run_label(name, index, len(runs)), allow_nan=True)
        for index, run in enumerate(runs)
    ]


def check_lengths(**arguments: list[Any]) -> None:
    """Require one item for each word in every run of each argument."""
    for index, runs in enumerate(zip(*arguments.values(), strict=True)):
        if len({len(run) for run in runs}) > 1:
            counts = ", ".join(
                f"{run_label(name, index, len(value))} has {len(value[index])}"
                for name, value in arguments.items()
            )
            raise ValueError(f"Each word needs one item in each argument, but {counts}.")


def word_spans(onsets: list[Any], offsets: list[Any]) -> tuple[list[Array], list[Array]]:
    """Return the runs of onsets and of offsets, having checked that they bound words."""
    starts, ends = time_runs(onsets, "onsets"), time_runs(offsets, "offsets")
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        name = run_label("offsets", index, len(ends))
        check_spans(start, end, run_label("words", index, len(ends)))
        durations = (end - start)[~np.isnan(end - start)]
        if durations.size and np.median(durations) > _LONGEST_TYPICAL_WORD:
            raise ValueError(
                f"The median word lasts {np.median(durations):g} by {name} and its onsets. Times "
                "are in seconds; if yours are in samples, divide them by fs, and if in "
                "milliseconds, by 1000."
            )
    return starts, ends
