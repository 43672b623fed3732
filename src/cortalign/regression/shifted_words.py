"""Feed the responses of every electrode and lag to the shifted scores, in bounded memory."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import psutil

from .._core.checks import Array
from .._core.cluster import spread_maps
from .._core.devices import fitting_bytes
from .._core.parallel import count_workers, even_slices, parallel_map, progress_bar
from .epochs import Stretch, Windows, samples_of
from .shift_grid import ShiftedScores
from .words import Words

# Targets per block: on a processor, few keep the output in the cache, and more use a long filter
# better. A card takes as many as fit in this many bytes.
_FEWEST_TARGETS, _MOST_TARGETS = 16, 96
_CARD_BYTES = 2e9
# A target's responses, their spectrum and what lies between, per word; and its products per shift.
_BYTES_PER_WORD, _BYTES_PER_PRODUCT = 20, 20
# A shift needs all of an electrode's data, so each pass over the signal takes up to this much.
_PASS_BYTES, _PASS_ELECTRODES = 700e6, 32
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
    task_bytes = 4 * len(rows) * n_lags * per_task + per_target * block_size
    at_once = max(1, int(_SHARE_OF_MEMORY * psutil.virtual_memory().total / task_bytes))
    plan = _Plan(windows, scores, n_positions * step, block_size, statistic)
    n_jobs, n_electrodes, statistics = words.options.n_jobs, len(words.names), []
    per_pass = _pass_size(words, windows, per_task * count_workers(n_jobs))
    with (
        spread_maps(_task_statistics, plan, n_jobs=n_jobs, at_once=at_once) as spread,
        progress_bar(show=words.options.progress, label="Shifting", total=n_electrodes) as bar,
    ):
        for first in range(0, n_electrodes, per_pass):
            electrodes = slice(first, min(first + per_pass, n_electrodes))
            read = partial(_columns, words, electrodes)
            held = list(parallel_map(read, windows.stretches, n_jobs=n_jobs))
            for part in spread(even_slices(electrodes, per_task), partial(_task, held, first)):
                statistics.append(part)
                bar.update(part.shape[1])
            held.clear()
    return np.hstack(statistics).astype(np.float64)


def _pass_size(words: Words, windows: Windows, per_round: int) -> int:
    """Return the electrodes to read at once: whole rounds of tasks, if those fit."""
    n_samples = sum(own.samples.stop - own.samples.start for own in windows.stretches)
    fitting = int(_PASS_BYTES / (n_samples * words.signal[0].dtype.itemsize))
    size = max(1, min(fitting, max(per_round, _PASS_ELECTRODES)))
    return size // per_round * per_round or size


def _columns(words: Words, electrodes: slice, stretch: Stretch) -> Array:
    return np.array(samples_of(words.signal, stretch, electrodes), order="F")


def _task(held: list[Array], first: int, electrodes: slice) -> tuple[list[Array], slice]:
    local = slice(electrodes.start - first, electrodes.stop - first)
    return [samples[:, local] for samples in held], electrodes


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
