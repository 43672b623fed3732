"""What a transducer makes of a recording: its layers' activations and its transcript."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

import numpy as np
import torch
from torch import Tensor

from .._core.checks import Array, one_of, whole_number
from .._core.described import Signal, made_by
from .._core.devices import Device
from .._core.runs import is_runs, like_input, run_label
from ..embeddings.arguments import FrameFeatures, Framing, Run, Runs, column_of
from ..embeddings.cache import digest
from ..embeddings.extraction import Extraction, Folder
from ..embeddings.loading import model_name
from ..embeddings.pieces import LayerStore, Timeline
from .alignment import align
from .alphabets import decode_text, encode_text
from .checkpoints import load_model
from .decoding import Decoder, beam_search
from .frontend import FRAME_RATE
from .layers import (
    JOINT,
    emission_timing,
    encoder_depths,
    layer_widths,
    listen,
    on_device,
    store_with_predictions,
)
from .model import Transducer

_WIDEST_BEAM = 1000


class _Keywords(Framing, total=False):
    layer: str | Sequence[str] | None
    transcript: Any
    alignment: str | None
    aligner: Transducer | str | Path | None


class _TextKeywords(TypedDict, total=False):
    fs: float | None
    beam: int | None
    device: Device
    n_jobs: int
    progress: bool


@overload
def activations(
    audio: Run, *, model: Transducer | str | Path, **keywords: Unpack[_Keywords]
) -> dict[str, Signal]: ...
@overload
def activations(
    audio: Runs, *, model: Transducer | str | Path, **keywords: Unpack[_Keywords]
) -> dict[str, list[Signal]]: ...
def activations(
    audio: Any,
    *,
    fs: float | None = None,
    model: Transducer | str | Path,
    layer: str | Sequence[str] | None = None,
    fs_out: float = 100,
    n_times: int | Sequence[int] | None = None,
    transcript: Any = None,
    alignment: str | None = None,
    aligner: Transducer | str | Path | None = None,
    cache: Folder | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> FrameFeatures:
    """Return the activations of a transducer's layers on the time base of a signal.

    By default, a unidirectional model's sample k depends only on the audio before ``k / fs_out``.

    Parameters
    ----------
    audio : array (samples,), or a list of runs
        At any level. Each run starts from a fresh state. A memory map, or the audio of
        ``io.read_audio(path, lazy=True)``, is read as it is needed.
    fs : float, optional
        The audio's rate in Hz. Not needed for a `Signal` or lazy audio, which know theirs.
    model : Transducer, the folder of one, or ``"small-english"``
    layer : str or list of str, optional
        Some of ``"T1"``, ``"T2"``, ... (the encoder) and ``"P"`` (the prediction network). By
        default, all.
    fs_out : float
        The signal's rate in Hz. Each sample repeats the latest of the model's 50 Hz frames.
    n_times : int for all runs, or one per run, optional
        The signal's length, with silence after the audio's end. By default, the audio's duration.
    transcript : str, list of words or word table, or one per run, optional
        The text that P reads. By default, the model's own.
    alignment : {"emission", "lattice"}, optional
        When P reads each character. ``"emission"`` is when greedy decoding writes it, which is
        causal and the default. ``"lattice"`` is the forward-backward alignment of Keshishian et
        al., which uses later audio; a `transcript` implies it.
    aligner : Transducer, the folder of one, or ``"small-english"``, optional
        Another model to supply P's text and timing. Give the trained model here when `model` is its
        untrained control, which can neither transcribe nor align.
    cache, device, n_jobs, progress
        As in `embeddings.whisper_speech`.

    Returns
    -------
    dict of str to float32 Signal (times, units), or to a list of runs
        In order of depth.

    Examples
    --------
    >>> import cortalign as ca
    >>> sample = ca.datasets.load_sample()
    >>> model = ca.rnnt.Transducer(ca.rnnt.TransducerConfig(encoder_units=16, prediction_units=8))
    >>> audio = sample.audio[: 2 * sample.fs]
    >>> layers = ca.rnnt.activations(audio, fs=sample.fs, model=model, layer=["T1", "T6"])
    >>> {name: layer.shape for name, layer in layers.items()}
    {'T1': (200, 16), 'T6': (200, 16)}
    """
    extraction = Extraction.create("float32", cache, device, n_jobs, progress)
    timeline = Timeline(audio, fs, fs_out, n_times, any_level=True)
    use_lattice = _uses_lattice(alignment, transcript)
    record = made_by(
        "activations",
        model=model_name(model),
        alignment="lattice" if use_lattice else "emission",
        has_transcript=transcript is not None,
        aligner=None if aligner is None else model_name(aligner),
    )
    model = _transducer(model, "model")
    aligner = model if aligner is None else _transducer(aligner, "aligner")
    config, n_runs = model.config, len(timeline.runs)
    widths = layer_widths(layer, config.encoder_layers, model.width, config.prediction_units)
    texts = _transcript_labels(transcript, audio, n_runs, config.alphabet)
    if aligner.config.alphabet != config.alphabet:
        raise ValueError(
            f"aligner's alphabet {aligner.config.alphabet!r} must be model's, {config.alphabet!r}."
        )
    # One pass serves both the encoder's layers and P, unless another model aligns P.
    depths, one_pass = encoder_depths(widths), "P" in widths and aligner is model
    hearing = listen(extraction, model, timeline, depths, joint=one_pass)
    aligning = (
        hearing if aligner is model else listen(extraction, aligner, timeline, [], joint=True)
    )
    timing_keys = [digest(use_lattice, text) for text in texts]

    def fill(store: LayerStore) -> None:
        if depths and not one_pass:
            hearing.run(store.write, "Activations")
        if "P" in widths:
            reader, timer = (
                Decoder.of(on_device(each, extraction.local_device)) for each in (model, aligner)
            )
            timing = partial(emission_timing, timer)
            if use_lattice:
                timing = partial(_lattice_timing, timer, texts)
            joint_units = aligner.config.joint_units
            store_with_predictions(store, aligning, joint_units, reader, timing, timing_keys)

    key = digest(hearing.network.key, aligning.network.key, timing_keys)
    return timeline.layers(extraction.cache, key, widths, hearing.grid, fill, record)


@overload
def transcribe(
    audio: Run, *, model: Transducer | str | Path, **keywords: Unpack[_TextKeywords]
) -> str: ...
@overload
def transcribe(
    audio: Runs, *, model: Transducer | str | Path, **keywords: Unpack[_TextKeywords]
) -> list[str]: ...
def transcribe(
    audio: Any,
    *,
    fs: float | None = None,
    model: Transducer | str | Path,
    beam: int | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> str | list[str]:
    """Return the text that a transducer writes.

    Parameters
    ----------
    audio, fs, model, device, n_jobs, progress
        As in `activations`.
    beam : int, optional
        Search with this many candidate texts, such as 8, which is slower and more accurate. The
        default is greedy decoding, whose text is the one that P reads in `activations`.

    Returns
    -------
    str, or a list with one per run
    """
    extraction = Extraction.create("float32", None, device, n_jobs, progress)
    timeline = Timeline(audio, fs, FRAME_RATE, None, any_level=True)
    model = _transducer(model, "model")
    width = None if beam is None else whole_number(beam, "beam", maximum=_WIDEST_BEAM)
    hearing = listen(extraction, model, timeline, [], joint=True)
    decoder = Decoder.of(on_device(model, extraction.local_device))
    texts = [""] * len(timeline.runs)
    heard: list[list[Array]] = [[] for _ in texts]

    @torch.inference_mode()
    def put(run: int, first: int, outputs: Mapping[str, Array]) -> None:
        heard[run].append(outputs[JOINT])
        if first + len(outputs[JOINT]) == hearing.grid.n_frames[run]:
            term = torch.from_numpy(np.concatenate(heard[run])).to(extraction.local_device)
            heard[run].clear()
            labels = beam_search(decoder, term, width) if width else decoder.greedy(term)[0]
            texts[run] = decode_text(labels, model.config.alphabet)

    hearing.run(put, "Transcribing")
    return like_input(texts, audio)


def _transducer(model: Any, name: str) -> Transducer:
    if isinstance(model, str | Path):
        model = load_model(model)
    if not isinstance(model, Transducer):
        raise TypeError(
            f"{name} must be a Transducer or the folder of one, but got a {type(model).__name__}. "
            "For a transformers model, use pretrained_activations."
        )
    return model


def _lattice_timing(
    decoder: Decoder, texts: list[Any], run: int, acoustic_term: Tensor
) -> tuple[Array, Array]:
    return align(decoder, acoustic_term, texts[run], run_label("transcript", run, len(texts)))


def _uses_lattice(alignment: str | None, transcript: Any) -> bool:
    one_of(alignment, "alignment", ("emission", "lattice", None))
    if alignment == "emission" and transcript is not None:
        raise ValueError(
            "alignment='emission' times the model's own text, so it cannot take a transcript. "
            "Leave out one of the two."
        )
    return alignment == "lattice" or transcript is not None


def _transcript_labels(transcript: Any, audio: Any, n_runs: int, alphabet: str) -> list[Any]:
    if transcript is None:
        return [None] * n_runs
    transcript = column_of(transcript, "transcript", "word")
    texts = list(transcript) if is_runs(audio) and not isinstance(transcript, str) else [transcript]
    if len(texts) != n_runs:
        raise ValueError(
            f"transcript needs one text for each of the {n_runs} runs, but has {len(texts)}."
        )
    return [
        encode_text(_joined(text), alphabet, run_label("transcript", run, n_runs))
        for run, text in enumerate(texts)
    ]


def _joined(text: Any) -> Any:
    is_words = np.ndim(text) == 1 and all(isinstance(word, str) for word in text)
    return " ".join(text) if is_words else text
