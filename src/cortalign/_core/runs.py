"""Runs: trials or conversations, given as a list with one array per run."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

import numpy as np

from .lazy import is_recording
from .messages import CortalignWarning, warn

Item = TypeVar("Item")
Rest = ParamSpec("Rest")


class PerRun(Protocol[Rest, Item]):
    """The overloads of a function that gives an item for one run, and a list for a list of runs."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, run: Sequence[float], /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> Item: ...
    @overload
    def __call__(
        self, runs: Sequence[object], /, *args: Rest.args, **kwargs: Rest.kwargs
    ) -> list[Item]: ...
    @overload
    def __call__(self, run: object, /, *args: Rest.args, **kwargs: Rest.kwargs) -> Item: ...


def per_run(function: Callable[Concatenate[Any, Rest], Item | list[Item]]) -> PerRun[Rest, Item]:
    """Give a function the overloads of `PerRun`. Only type checkers see a change."""
    return cast(PerRun[Rest, Item], function)


class Shaped(Protocol):
    """An array, a table, one of its columns, or lazy audio."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""


Run: TypeAlias = Shaped | Sequence[str] | Sequence[float]
Runs: TypeAlias = Sequence[Shaped | list[Any] | tuple[Any, ...]]


def is_runs(value: Any) -> bool:
    """Tell a list of runs from one run; a list of plain numbers or strings is one run."""
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(_is_run, value))


def _is_run(item: Any) -> bool:
    return isinstance(item, list | tuple) or is_recording(item) or np.ndim(item) > 0


def as_runs(value: Any) -> list[Any]:
    """Return `value` as a list of runs."""
    return list(value) if is_runs(value) else [value]


def matching_runs(**arguments: Any) -> list[list[Any]]:
    """Return each argument as a list of runs, having checked that their numbers agree."""
    runs = {name: as_runs(value) for name, value in arguments.items()}
    if len({len(value) for value in runs.values()}) > 1:
        counts = ", ".join(f"{name} has {len(value)}" for name, value in runs.items())
        raise ValueError(
            f"The numbers of runs differ: {counts}. Give each as one array, or each as a list "
            "with one array per run."
        )
    return list(runs.values())


def run_label(name: str, index: int, n_runs: int) -> str:
    """Name one run of an argument in a message."""
    return name if n_runs == 1 else f"{name}[{index}]"


def like_input(outputs: Sequence[Item], given: Any) -> Item | list[Item]:
    """Return a list of runs if `given` was one, and the only run otherwise."""
    return list(outputs) if is_runs(given) else outputs[0]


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


def each_run(
    job: Callable[..., Item], *arguments: Sequence[Any], name: str = "audio"
) -> list[Item]:
    """Call `job` on each run's arguments, and name the run in its errors and warnings."""
    runs = list(zip(*arguments, strict=True))
    if len(runs) == 1:
        return [job(*runs[0])]
    return [_labelled(f"For {name}[{index}]: ", job, run) for index, run in enumerate(runs)]


def _labelled(label: str, job: Callable[..., Item], arguments: tuple[Any, ...]) -> Item:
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
