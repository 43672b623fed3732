"""The layers of any transducer: their names, and P from what the encoder has heard."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.cache import digest
from .._core.checks import Array
from .._core.framewise import LayerStore
from .._core.messages import listing, warn
from .._core.parallel import even_slices, progress_bar
from .._core.runs import run_label
from ..embeddings.pieces import Hearing
from .decoding import Decoder, count_written

# The encoder's output that is its term in the joint network.
JOINT = "joint"
_FRAMES_AT_ONCE = 1024

# From a run's number and its acoustic term to its labels, and the number written by each frame.
Timing = Callable[[int, Tensor], tuple[Array, Array]]


def layer_widths(layer: Any, n_layers: int, width: int, prediction_width: int) -> dict[str, int]:
    """Return the number of units of each layer that `layer` names, in order of depth."""
    widths = {f"T{depth}": width for depth in range(1, n_layers + 1)} | {"P": prediction_width}
    if layer is None:
        return widths
    names = [layer] if np.ndim(layer) == 0 else list(layer)
    if not names or any(name not in widths for name in names):
        raise ValueError(f"layer must name some of T1 to T{n_layers} and P, but got {layer!r}.")
    return {name: units for name, units in widths.items() if name in names}


def encoder_depths(widths: Mapping[str, int]) -> list[int]:
    """Return the numbers of the encoder's layers among `widths`."""
    return [int(name[1:]) for name in widths if name != "P"]


def joined(chunks: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Put the encoder's outputs for consecutive chunks end to end."""
    return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}


def emission_timing(decoder: Decoder, run: int, acoustic_term: Tensor) -> tuple[Array, Array]:
    """Time the labels as greedy decoding writes them."""
    labels, frames = decoder.greedy(acoustic_term)
    return labels, count_written(frames, len(acoustic_term))


@torch.inference_mode()
def store_with_predictions(
    store: LayerStore,
    hearing: Hearing,
    joint_units: int,
    reader: Decoder,
    timing: Timing,
    timing_keys: list[Any],
) -> None:
    """Store the encoder's layers, and then P as `reader` reads each run's labels.

    `timing_keys` has, for each run, all that `timing` depends on besides the model and the audio.
    """
    extraction, timeline = hearing.extraction, hearing.timeline
    cache, starts = extraction.cache, np.cumsum([0, *hearing.grid.n_frames])

    def put(run: int, first: int, outputs: Mapping[str, Array]) -> None:
        store.write(run, first, outputs)
        terms.put(JOINT, starts[run] + first + np.arange(len(outputs[JOINT])), outputs[JOINT])

    def timed(run: int) -> dict[str, Array]:
        term = torch.from_numpy(terms.arrays()[JOINT][starts[run] : starts[run + 1]])
        labels, counts = timing(run, term.to(extraction.local_device))
        return {"labels": labels, "counts": counts}

    with cache.scratch({JOINT: (int(starts[-1]), joint_units)}) as terms:
        hearing.run(put, "Activations")
        silent = []
        with extraction.cores():
            for run in progress_bar(range(len(timing_keys)), show=extraction.progress, label="P"):
                key = digest(hearing.network.key, timeline.run_key(run, cache), timing_keys[run])
                text = cache.fetch(key, partial(timed, run))
                _store_predictions(store, run, reader, **text)
                silent += [] if len(text["labels"]) else [run]
    if silent:
        names = listing(run_label("audio", run, len(timing_keys)) for run in silent)
        warn(f"There is no text for {names}, so P is constant there.")


def _store_predictions(
    store: LayerStore, run: int, reader: Decoder, labels: Array, counts: Array
) -> None:
    """Give each frame the state of P after the number of labels in `counts`."""
    n_read = 0
    for states in reader.states(labels):
        values = states.float().cpu().numpy()
        first, stop = np.searchsorted(counts, [n_read, n_read + len(values)])
        for frames in even_slices(slice(first, stop), _FRAMES_AT_ONCE):
            store.write(run, frames.start, {"P": values[counts[frames] - n_read]})
        n_read += len(values)
