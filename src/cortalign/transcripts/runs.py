"""Apply a job for one recording to a list of runs, with messages that say which run."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._core.messages import CortalignWarning, warn
from .._core.runs import is_runs

Output = TypeVar("Output")


def one_per_run(value: Any, name: str, audio: Any) -> list[Any]:
    """Return `value` as a list with an item for each run of `audio`. An item may be a string."""
    if not is_runs(audio):
        return [value]
    if not isinstance(value, list | tuple) or len(value) != len(audio):
        got = f"{len(value)} items" if isinstance(value, list | tuple) else type(value).__name__
        raise ValueError(
            f"audio has {len(audio)} runs, so {name} must be a list with one item per run, but "
            f"got {got}."
        )
    return list(value)


def each_run(job: Callable[..., Output], *arguments: Sequence[Any]) -> list[Output]:
    """Call `job` on each run's arguments, and name the run in its errors and warnings."""
    runs = list(zip(*arguments, strict=True))
    if len(runs) == 1:
        return [job(*runs[0])]
    return [_labelled(f"For audio[{index}]: ", job, run) for index, run in enumerate(runs)]


def _labelled(label: str, job: Callable[..., Output], arguments: tuple[Any, ...]) -> Output:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CortalignWarning)
        try:
            output = job(*arguments)
        except (TypeError, ValueError) as error:
            error.args = (f"{label}{error}",)
            raise
    for item in caught:
        if item.category is CortalignWarning:
            warn(f"{label}{item.message}")
        else:
            warnings.warn_explicit(item.message, item.category, item.filename, item.lineno)
    return output
