"""Runs: trials or conversations, given as a list with one array per run."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from .lazy import is_recording

Item = TypeVar("Item")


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
