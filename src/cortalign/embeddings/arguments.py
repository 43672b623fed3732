"""What the extractors take and give: word tables, runs, the `layer` argument, and their types."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias, TypedDict

import numpy as np
import pandas as pd

from .._core.checks import Array
from .._core.described import Signal
from .._core.devices import Device
from .._core.runs import Run as Run
from .._core.runs import Runs as Runs
from .._core.runs import as_runs, is_runs, matching_runs, run_label
from .._core.tables import (
    check_lengths,
    column_of,
    onset_runs,
    strings,
    word_codes,
    word_spans,
)
from .extraction import Folder


class Running(TypedDict, total=False):
    """The keywords that say where and how an extractor runs, for its overloads."""

    cache: Folder | None
    device: Device
    n_jobs: int
    progress: bool


class Framing(Running, total=False):
    """The keywords of every frame-wise extractor, for its overloads."""

    fs: float | None
    fs_out: float
    n_times: int | Sequence[int] | None


Layer: TypeAlias = int | Sequence[int]
WordFeatures: TypeAlias = Signal | list[Signal] | dict[int, Signal] | dict[int, list[Signal]]
FrameFeatures: TypeAlias = dict[str, Signal] | dict[str, list[Signal]]


def layer_depths(layer: Any, n_blocks: int) -> dict[int, int]:
    """Map each layer as the caller wrote it to the number of blocks beneath it."""
    given = list(layer) if _is_several(layer) else [layer]
    if not given or any(isinstance(item, bool) or not isinstance(item, Integral) for item in given):
        raise TypeError(f"layer must be a whole number or a sequence of them, but got {layer!r}.")
    for item in given:
        if not -n_blocks - 1 <= item <= n_blocks:
            raise ValueError(
                f"layer must lie between 0 (the input to the first block) and {n_blocks}, or count "
                f"back from -1, but got {item}."
            )
    return {int(item): int(item) % (n_blocks + 1) for item in given}


def _is_several(layer: Any) -> bool:
    return isinstance(layer, Iterable) and not isinstance(layer, str)


@dataclass(frozen=True)
class WordRows:
    """The rows that word features have in each run, and their words' codes if those are known."""

    sizes: list[int]
    codes: Sequence[Array | None]
    as_list: bool

    def describe(
        self,
        features: Mapping[int, Array],
        layer: Any,
        depths: Mapping[int, int],
        record: Mapping[str, Any],
    ) -> WordFeatures:
        """Split each depth's rows into the runs, in a dict if `layer` named several."""
        outputs: dict[int, Any] = {}
        for name, depth in depths.items():
            runs = np.split(features[depth], np.cumsum(self.sizes)[:-1])
            signals = [
                Signal(run, word_codes=codes, record={**record, "layer": depth})
                for run, codes in zip(runs, self.codes, strict=True)
            ]
            outputs[name] = signals if self.as_list else signals[0]
        return outputs if _is_several(layer) else outputs[layer]


def read_words(words: Any) -> tuple[list[list[str]], WordRows]:
    """Return each run's words, from tables or sequences, with no space around them."""
    runs = as_runs(column_of(words, "words", "word"))
    texts = [_stripped(run, run_label("words", index, len(runs))) for index, run in enumerate(runs)]
    codes = [word_codes(text, "words") for text in texts]
    return texts, WordRows([*map(len, texts)], codes, is_runs(words))


def read_timed_words(
    words: Any, onsets: Any, offsets: Any, *, n_runs: int = 1
) -> tuple[list[list[str]], list[Array], list[Array], WordRows]:
    """Return each run's words, onsets and offsets. Times that are None come from `words`.

    With `n_runs` of audio, so many words are one for each.
    """
    if (onsets is None or offsets is None) and not _are_tables(words):
        raise TypeError(
            "onsets and offsets are needed, unless words is a table with the columns word, onset "
            "and offset."
        )
    starts = onset_runs(words if onsets is None else onsets, n_runs, "onset")
    ends = onset_runs(words if offsets is None else offsets, n_runs, "offset")
    texts, rows = read_words(words)
    if n_runs > 1 and not rows.as_list and rows.sizes == [n_runs]:
        texts, rows = read_words([[word] for word in texts[0]])
    matching_runs(words=texts, onsets=starts, offsets=ends)
    starts, ends = word_spans(starts, ends)
    check_lengths(words=texts, onsets=starts)
    return texts, starts, ends, rows


def read_times(
    onsets: Any, offsets: Any, *, n_runs: int
) -> tuple[list[Array], list[Array] | None, WordRows]:
    """Return the onsets in each of `n_runs` of audio, and the offsets if there are any."""
    starts, ends = onset_runs(onsets, n_runs, "onset"), None
    if offsets is not None:
        starts, ends = word_spans(
            *matching_runs(onsets=starts, offsets=onset_runs(offsets, n_runs, "offset"))
        )
    sizes, tables = [*map(len, starts)], as_runs(onsets)
    codes: Sequence[Array | None] = [None] * len(sizes)
    if _are_tables(onsets) and all("word" in table for table in tables):
        joined = np.concatenate([word_codes(table["word"], "onsets.word") for table in tables])
        codes = np.split(joined, np.cumsum(sizes)[:-1])
    return starts, ends, WordRows(sizes, codes, is_runs(onsets) or len(sizes) > 1)


def _are_tables(given: Any) -> bool:
    return all(isinstance(run, pd.DataFrame) for run in as_runs(given))


def _stripped(run: Any, name: str) -> list[str]:
    words = [word.strip() for word in strings(run, name)]
    if "" in words:
        row = words.index("")
        raise ValueError(f"{name} must hold words, but item {row} is blank. Remove that row.")
    return words
