"""Language embeddings: the states of Whisper's decoder as it reads each word."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack, overload

import numpy as np
import pandas as pd
import torch

from .._core.checks import Array, one_of
from .._core.described import Signal, made_by, rate_of
from .._core.devices import Device
from .._core.english import check_english
from .._core.runs import as_runs
from .alterations import is_plain
from .arguments import Layer, Run, Running, Runs, WordFeatures, layer_depths, read_timed_words
from .audio_windows import SECONDS_HEARD, AudioWindows, checked_speech
from .cache import Cache, digest
from .extraction import Engine, Extraction, Folder, Network
from .far_context import checked_stride
from .loading import load_tokenizer, model_name
from .rows import Windows, fill_rows
from .text_windows import TextWindows, tokenize
from .whisper_model import (
    DEFAULT_WHISPER,
    count_blocks,
    is_multilingual,
    load_whisper,
    prefix_ids,
    text_decoder,
)

_CONTEXT_SECONDS = 30.0


class _Keywords(Running, total=False):
    model: Any
    language: str | None
    prefix: Sequence[str] | None
    tokenizer: Any
    precision: str


class _TextKeywords(_Keywords, total=False):
    stride: float | None


class _FullKeywords(_Keywords, total=False):
    fs: float | None
    audio_until: str
    padding: str


@overload
def whisper_language(
    words: Run,
    onsets: Any = ...,
    offsets: Any = ...,
    *,
    layer: int | None = ...,
    **keywords: Unpack[_TextKeywords],
) -> Signal: ...
@overload
def whisper_language(
    words: Run,
    onsets: Any = ...,
    offsets: Any = ...,
    *,
    layer: Sequence[int],
    **keywords: Unpack[_TextKeywords],
) -> dict[int, Signal]: ...
@overload
def whisper_language(
    words: Runs,
    onsets: Any = ...,
    offsets: Any = ...,
    *,
    layer: int | None = ...,
    **keywords: Unpack[_TextKeywords],
) -> list[Signal]: ...
@overload
def whisper_language(
    words: Runs,
    onsets: Any = ...,
    offsets: Any = ...,
    *,
    layer: Sequence[int],
    **keywords: Unpack[_TextKeywords],
) -> dict[int, list[Signal]]: ...
def whisper_language(
    words: Any,
    onsets: Any = None,
    offsets: Any = None,
    *,
    model: Any = DEFAULT_WHISPER,
    layer: Layer | None = None,
    stride: float | None = None,
    language: str | None = None,
    prefix: Sequence[str] | None = None,
    tokenizer: Any = None,
    precision: str = "float32",
    cache: Folder | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> WordFeatures:
    """Return Whisper's language embedding of each word, as defined by Goldstein et al.

    The decoder, with its cross-attention heads zeroed, reads every word that began between 30 s
    before this word's offset and its onset. The embedding is the state at the word's last token.

    Parameters
    ----------
    words : word table or sequence of str, or a list with one per run
        The words of all speakers, with any case and punctuation that the model should see.
    onsets, offsets : array of shape (words,), or a list with one per run, optional
        Seconds from the start of the run; by default those of the table. The model reads words in
        order of onset, and tied words in the order given. A word whose onset is NaN is read after
        the word in the row above.
    model : str, path or transformers model
        Any Whisper checkpoint. A loaded model is left unchanged.
    layer : int or sequence of int, optional
        An index into the decoder's ``hidden_states``. By default three quarters of its depth,
        rounded down: 3 for the tiny models.
    stride : float, optional
        Seconds between the times at which a word's text may begin, such as 10. Words then share
        passes, and each reads 30 s give or take half of that. By default, exactly 30 s.
    language : str, optional
        A code such as "fr", for multilingual checkpoints. By default English, and words that are
        clearly of another language are refused; "en" reads any words as English.
    prefix : sequence of str, optional
        The tokens that open each window. By default those of a transcript with no timestamps.
    tokenizer : str, path or transformers tokenizer, optional
        By default the one stored with `model`.
    precision, cache, device, n_jobs, progress
        As in `whisper_speech`.

    Returns
    -------
    Signal of shape (words, width)
        A row for each word, in the order given. Runs give a list, and a sequence of layers
        a dict with an entry for each.
    """
    stride = checked_stride(stride)
    shortcut = "" if stride else "stride=10 gives similar features several times faster."
    extraction = Extraction.create(precision, cache, device, n_jobs, progress, shortcut)
    texts, starts, ends, rows = read_timed_words(words, onsets, offsets)
    whisper = load_whisper(model)
    layer, depths = _decoder_depths(layer, whisper)
    windows = _plan_text(texts, starts, ends, whisper, tokenizer, language, prefix, stride)
    features = _decode(extraction, _reading, whisper, depths, windows, "Whisper language")
    record = made_by(
        "whisper_language",
        model=model_name(model),
        context=_CONTEXT_SECONDS,
        stride=stride,
        language=language,
        prefix=prefix,
        precision=precision,
    )
    return rows.describe(features, layer, depths, record)


@overload
def whisper_full(
    audio: Run,
    words: Any,
    onsets: Any = ...,
    offsets: Any = ...,
    *,
    layer: int | None = ...,
    **keywords: Unpack[_FullKeywords],
) -> Signal: ...
@overload
def whisper_full(
    audio: Run,
    words: Any,
    onsets: Any = ...,
    offsets: Any = ...,
    *,
    layer: Sequence[int],
    **keywords: Unpack[_FullKeywords],
) -> dict[int, Signal]: ...
@overload
def whisper_full(
    audio: Runs,
    words: Any,
    onsets: Any = ...,
    offsets: Any = ...,
    *,
    layer: int | None = ...,
    **keywords: Unpack[_FullKeywords],
) -> list[Signal]: ...
@overload
def whisper_full(
    audio: Runs,
    words: Any,
    onsets: Any = ...,
    offsets: Any = ...,
    *,
    layer: Sequence[int],
    **keywords: Unpack[_FullKeywords],
) -> dict[int, list[Signal]]: ...
def whisper_full(
    audio: Any,
    words: Any,
    onsets: Any = None,
    offsets: Any = None,
    *,
    fs: float | None = None,
    model: Any = DEFAULT_WHISPER,
    layer: Layer | None = None,
    audio_until: str = "offset",
    padding: str = "left",
    language: str | None = None,
    prefix: Sequence[str] | None = None,
    tokenizer: Any = None,
    precision: str = "float32",
    cache: Folder | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> WordFeatures:
    """Return the decoder's state at each word while it also attends to the audio.

    This is `whisper_language` with cross-attention intact: the full model of Goldstein et al.

    Parameters
    ----------
    audio, fs, padding
        As in `whisper_speech`.
    words, onsets, offsets, model, layer
        As in `whisper_language`.
    audio_until : {"offset", "onset"}
        Where the 30 s of audio end: at the word's offset, or 232.5 ms after its onset as in
        `whisper_speech`.
    language, prefix, tokenizer, precision, cache, device, n_jobs, progress
        As in `whisper_language`.

    Returns
    -------
    Signal of shape (words, width)
        A row for each word, in the order given; NaN for a word with no time or outside the audio.
        Runs give a list, and a sequence of layers a dict with an entry for each.
    """
    shortcut = "whisper_speech and whisper_language have stride=, but the full model has none."
    extraction = Extraction.create(precision, cache, device, n_jobs, progress, shortcut)
    until_offset = one_of(audio_until, "audio_until", ("offset", "onset")) == "offset"
    fs, sounds = rate_of(fs, audio=audio), as_runs(audio)
    texts, starts, ends, rows = read_timed_words(words, onsets, offsets, n_runs=len(sounds))
    heard_until = ends if until_offset else [start + SECONDS_HEARD for start in starts]
    speech = checked_speech(sounds, fs, starts, heard_until, padding)

    whisper = load_whisper(model)
    layer, depths = _decoder_depths(layer, whisper)
    windows = _HeardText(
        speech.windows(whisper.config.max_source_positions),
        _plan_text(texts, starts, ends, whisper, tokenizer, language, prefix),
    )
    features = _decode(extraction, _hearing, whisper, depths, windows, "Whisper, full model")
    record = made_by(
        "whisper_full",
        model=model_name(model),
        context=_CONTEXT_SECONDS,
        audio_until=audio_until,
        padding=padding,
        language=language,
        prefix=prefix,
        precision=precision,
    )
    return rows.describe(features, layer, depths, record)


@dataclass(frozen=True)
class _HeardText:
    """Each word's audio and text, as `rows.Windows`. The audio decides the grouping."""

    audio: AudioWindows
    text: TextWindows

    def __len__(self) -> int:
        return len(self.audio)

    def shards(self) -> list[Array]:
        return self.audio.shards()

    def batches(self, rows: Array, n_positions: int) -> list[Array]:
        return self.audio.batches(rows, n_positions)

    def part(self, rows: Array) -> "_HeardText":
        return _HeardText(self.audio.part(rows), self.text.part(rows))

    def key(self, rows: Array, cache: Cache) -> str:
        return digest(self.audio.key(rows, cache), self.text.key(rows, cache))


def _decode(
    extraction: Extraction,
    builder: Callable[..., Any],
    whisper: Any,
    depths: dict[int, int],
    windows: Windows,
    label: str,
) -> dict[int, Array]:
    width, wanted = whisper.config.d_model, sorted(set(depths.values()))
    network = Network(
        extraction, builder, whisper, width=width, side_by_side=is_plain(whisper), depths=wanted
    )
    return fill_rows(extraction, network, windows, dict.fromkeys(wanted, width), label=label)


def _reading(engine: Engine, whisper: Any, *, depths: list[int]) -> Callable[..., Any]:
    decoder = text_decoder(engine, whisper, depths, hears=False)
    return lambda windows, rows: decoder(windows.gather(engine, rows), None)


def _hearing(engine: Engine, whisper: Any, *, depths: list[int]) -> Callable[..., Any]:
    decoder = text_decoder(engine, whisper, depths, hears=True)

    def embed(windows: _HeardText, rows: Array) -> dict[int, torch.Tensor]:
        audio = engine.tensor(windows.audio.cut(rows))
        return decoder(windows.text.gather(engine, rows, share=False), audio)

    return embed


def _decoder_depths(layer: Layer | None, whisper: Any) -> tuple[Layer, dict[int, int]]:
    n_blocks = count_blocks(whisper, "decoder")
    layer = max(1, 3 * n_blocks // 4) if layer is None else layer
    return layer, layer_depths(layer, n_blocks)


def _plan_text(
    words: list[list[str]],
    onsets: list[Array],
    offsets: list[Array],
    whisper: Any,
    tokenizer: Any,
    language: str | None,
    prefix: Sequence[str] | None,
    stride: float | None = None,
) -> TextWindows:
    """Return each word's window of text, cut from the left where the decoder cannot hold it."""
    tokenizer = load_tokenizer(tokenizer, whisper)
    if language is None and (prefix is None or not is_multilingual(whisper)):
        advice = "Pass language='{code}', with a multilingual model such as 'openai/whisper-tiny', "
        check_english(words, "words", advice + "or language='en' to read them as English.")
    opening = prefix_ids(whisper, tokenizer, "en" if language is None else language, prefix)
    room = whisper.config.max_target_positions - len(opening)
    if room < 1:
        raise ValueError(f"prefix has {len(opening)} tokens, which leaves no room for a word.")
    spoken, places, earliest, n_before = [], [], [], 0
    for text, onset, offset in zip(words, onsets, offsets, strict=True):
        place, first = _places_in_time(onset, offset, stride)
        places.append(place + n_before)
        earliest.append(first + n_before)
        spoken.append([text[row] for row in np.argsort(place)])
        n_before += len(text)
    tokens = tokenize(spoken, tokenizer, whisper.config.vocab_size)
    stops = tokens.last[np.concatenate(places)] + 1
    starts = np.maximum(tokens.first[np.concatenate(earliest)], stops - room)
    return TextWindows(tokens.ids, opening, starts, stops)


def _places_in_time(onsets: Array, offsets: Array, stride: float | None) -> tuple[Array, Array]:
    """Return each word's place in the order of speaking, and that of its context's first word."""
    # A word with no time goes as late as its neighbours allow, so that no earlier word reads it.
    times = pd.Series(onsets)
    times = np.fmax(times.ffill(), times.bfill()).fillna(0.0).to_numpy()
    order = np.argsort(times, kind="stable")
    places = np.argsort(order)
    ends = pd.Series(np.fmax(onsets, offsets)).ffill().fillna(-np.inf).to_numpy()
    since = ends - _CONTEXT_SECONDS
    if stride:
        since = np.floor(since / stride + 0.5) * stride
    return places, np.minimum(np.searchsorted(times[order], since), places)
