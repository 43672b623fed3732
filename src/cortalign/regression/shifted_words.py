"""Feed the responses of every electrode and lag to the shifted scores, in bounded memory."""

from dataclasses import dataclass

import numpy as np
import psutil

from .._core.checks import Array
from .._core.cluster import spread_map
from .._core.devices import fitting_bytes
from .._core.parallel import even_slices
from .epochs import Windows, samples_of
from .shift_grid import ShiftedScores
from .words import Words

# Targets per block: on a processor, few keep the output in the cache, and more use a long filter
# better. A card takes as many as fit in this many bytes.
_FEWEST_TARGETS, _MOST_TARGETS = 16, 96
_CARD_BYTES = 2e9
# A target's responses, their spectrum and what lies between, per word; and its products per shift.
_BYTES_PER_WORD, _BYTES_PER_PRODUCT = 20, 20
# A shift needs all of an electrode's data, so each pass over the signal takes up to this much.
_PASS_BYTES, _PASS_ELECTRODES = 700e6, 16
_SHARE_OF_MEMORY = 0.25


@dataclass(frozen=True)
class _Plan:
    """What every task needs."""

    windows: Windows
    scores: ShiftedScores
    n_tested: int
    block_size: int
    statistic: str


def shifted_statistics(
    words: Words, scores: ShiftedScores, rows: Array, grid: tuple[int, int], statistic: str
) -> Array:
    """Return the statistic at each position of the `grid`, shape (positions, electrodes).

    `rows` are all words in use, in the order of time; those past the grid's end are not tested.
    """
    (n_positions, step), n_lags = grid, len(words.lags)
    n_predictors = sum(features.size for features in words.sets)
    per_target = _BYTES_PER_WORD * len(rows) + _BYTES_PER_PRODUCT * n_positions * n_predictors
    block_size = min(max(step // 2, _FEWEST_TARGETS), _MOST_TARGETS)
    if words.place is not None:
        block_size = max(1, int(fitting_bytes(words.place, _CARD_BYTES) / per_target))
    windows = words.windows(rows, np.zeros(len(rows)))
    per_task = -(-max(block_size, _MOST_TARGETS) // n_lags)
    signal = _Columns(words, windows, per_task)
    task_bytes = 4 * len(rows) * n_lags * per_task + per_target * block_size
    parts = spread_map(
        _task_statistics,
        _Plan(windows, scores, n_positions * step, block_size, statistic),
        list(signal.pass_of),
        load=signal.load,
        n_jobs=words.options.n_jobs,
        at_once=max(1, int(_SHARE_OF_MEMORY * psutil.virtual_memory().total / task_bytes)),
        progress=words.options.progress,
        label="Shifting",
    )
    return np.hstack(list(parts)).astype(np.float64)


class _Columns:
    """Hands out a few electrodes' samples at a time, going over a file as seldom as fits."""

    def __init__(self, words: Words, windows: Windows, per_task: int) -> None:
        self._signal, self._stretches = words.signal, windows.stretches
        n_samples = sum(s.samples.stop - s.samples.start for s in self._stretches)
        fitting = int(_PASS_BYTES / (n_samples * words.signal[0].dtype.itemsize))
        passes = even_slices(
            slice(0, len(words.names)), min(fitting, max(per_task, _PASS_ELECTRODES))
        )
        self.pass_of = {
            (task.start, task.stop): own for own in passes for task in even_slices(own, per_task)
        }
        self._held: tuple[slice | None, list[Array]] = (None, [])

    def load(self, task: tuple[int, int]) -> tuple[list[Array], slice]:
        """Return the samples of a range of electrodes in each stretch, and that range."""
        own = self.pass_of[task]
        if self._held[0] != own:
            self._held = (None, [])  # frees the last pass first
            read = (samples_of(self._signal, stretch, own) for stretch in self._stretches)
            self._held = (own, [np.array(samples, order="F") for samples in read])
        local = slice(task[0] - own.start, task[1] - own.start)
        return [samples[:, local].copy() for samples in self._held[1]], slice(*task)


def _task_statistics(plan: _Plan, task: tuple[list[Array], slice]) -> Array:
    windows = plan.windows
    epochs = windows.read(slice(None), *task)
    offsets = windows.offsets(epochs.means, epochs.counts)
    for stretch, offset in zip(windows.stretches, offsets, strict=True):
        epochs.values[stretch.words] += offset
    words, electrodes = np.nonzero(~epochs.present)
    epochs.values[words, :, electrodes] = 0
    responses = epochs.values[: plan.n_tested].reshape(plan.n_tested, -1)
    blocks = even_slices(slice(0, responses.shape[1]), plan.block_size)
    r = np.hstack([plan.scores(responses[:, block]) for block in blocks])
    curves = r.reshape(len(r), *epochs.values.shape[1:])
    return curves.max(axis=1) if plan.statistic == "peak" else np.ptp(curves, axis=1)
