"""Word embeddings, surprisal and entropy from causal language models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Unpack, overload

import numpy as np
import pandas as pd
import torch

from .._core.checks import Array, one_of, whole_number
from .._core.described import Signal, made_by
from .._core.devices import Device
from .._core.runs import like_input
from .arguments import Layer, Run, Running, Runs, WordFeatures, layer_depths, read_words
from .causal_models import (
    causal_runner,
    has_absolute_positions,
    is_plain_gpt2,
    layer_widths,
    load_causal,
)
from .extraction import Engine, Extraction, Folder, Network
from .loading import load_tokenizer, model_name
from .rows import fill_rows
from .text_windows import (
    PlaceEffect,
    TextWindows,
    Tokens,
    opening_ids,
    prefix_tokens,
    strided_starts,
    tokenize,
)

_DEFAULT_MODEL = "openai-community/gpt2"


class _Keywords(Running, total=False):
    model: Any
    context: int
    stride: int | None
    punctuation: bool
    prefix: Sequence[str] | None
    tokenizer: Any
    precision: str


class _StateKeywords(_Keywords, total=False):
    pooling: str
    position: str


@overload
def causal_lm(words: Run, *, layer: int = ..., **keywords: Unpack[_StateKeywords]) -> Signal: ...
@overload
def causal_lm(
    words: Run, *, layer: Sequence[int], **keywords: Unpack[_StateKeywords]
) -> dict[int, Signal]: ...
@overload
def causal_lm(
    words: Runs, *, layer: int = ..., **keywords: Unpack[_StateKeywords]
) -> list[Signal]: ...
@overload
def causal_lm(
    words: Runs, *, layer: Sequence[int], **keywords: Unpack[_StateKeywords]
) -> dict[int, list[Signal]]: ...
def causal_lm(
    words: Any,
    *,
    model: Any = _DEFAULT_MODEL,
    layer: Layer = -1,
    context: int = 512,
    stride: int | None = None,
    pooling: str = "last",
    position: str = "own",
    punctuation: bool = True,
    prefix: Sequence[str] | None = None,
    tokenizer: Any = None,
    precision: str = "float32",
    cache: Folder | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> WordFeatures:
    """Return a causal language model's embedding of each word.

    Each token's state comes from the `context` tokens that end with it: the window slides one
    token at a time, or `stride`, and starts afresh in each run.

    Parameters
    ----------
    words : word table or sequence of str, or a list with one per run
        The words in reading order, with any case and punctuation that the model should see.
    model : str, path or transformers model
        GPT-2 of any size, or another causal model. A loaded model is left unchanged.
    layer : int or sequence of int
        An index into transformers' ``hidden_states``: 0 is the input to the first block.
    context : int
        The most tokens in a window, counting those of `prefix`.
    stride : int, optional
        The tokens that share one pass of the model, such as 64, which is some forty times
        faster. The window's start then moves in steps of so many, which leaves a token up to
        ``stride - 1`` fewer to read. Where positions are absolute, as in GPT-2, the mean effect of
        a token's place in its stride is taken out. By default each token has its own pass.
    pooling : {"last", "mean"}
        One state for the word, or the mean of one for each of its tokens.
    position : {"own", "previous"}
        The states at the word's tokens, or those that predict them. With ``pooling="last"``,
        "previous" is the last state before the word, which has seen no part of it.
    punctuation : bool
        Whether punctuation at the end of a word counts among its tokens. Later words read it
        either way.
    prefix : sequence of str, optional
        The tokens that open each window. By default the model's start token or, as for GPT-2, the
        token between its documents. ``[]`` is none, as in both papers; a window's first token has a
        huge state in the middle layers, and that then falls on a run's first word.
    tokenizer : str, path or transformers tokenizer, optional
        By default the one stored with `model`.
    precision, cache, device, n_jobs, progress
        As in `whisper_speech`.

    Returns
    -------
    Signal of shape (words, width)
        With ``position="previous"`` and ``prefix=[]``, a run's first word is NaN.
        Runs give a list, and a sequence of layers a dict with an entry for each.

    Examples
    --------
    A small model with random weights stands in for the default, which is downloaded.

    >>> import cortalign as ca
    >>> from transformers import ByT5Tokenizer, GPT2Config, GPT2Model
    >>> model = GPT2Model(GPT2Config(n_layer=2, n_head=1, n_embd=4))
    >>> words, tokenizer = ["The", "ferry", "left."], ByT5Tokenizer()
    >>> layers = ca.embeddings.causal_lm(words, model=model, tokenizer=tokenizer, layer=[0, 2])
    >>> {layer: states.shape for layer, states in layers.items()}
    {0: (3, 4), 2: (3, 4)}
    """
    extraction = Extraction.create(precision, cache, device, n_jobs, progress, _shortcut(stride))
    averaged = one_of(pooling, "pooling", ("last", "mean")) == "mean"
    reads_word = one_of(position, "position", ("own", "previous")) == "own"
    context = whole_number(context, "context")
    texts, rows = read_words(words)

    loaded = load_causal(model, extraction.dtype, with_head=False)
    tokens, opening = _read(texts, loaded, tokenizer, punctuation, prefix)
    if not averaged:
        chosen = tokens.last if reads_word else tokens.first
        tokens = replace(tokens, first=chosen, last=chosen)
    windows = _plan(tokens, opening, context, stride, loaded, reads_word=reads_word)
    all_widths = layer_widths(loaded)
    depths = layer_depths(layer, len(all_widths) - 1)
    widths = {depth: all_widths[depth] for depth in sorted(depths.values())}
    network = _network(extraction, _states, loaded, max(all_widths), list(widths))
    tells_place = has_absolute_positions(loaded)
    del loaded  # a large model should not be held twice

    correction = None
    if stride and stride > 1 and tells_place:
        effect = PlaceEffect(windows, tokens.run_starts, context - len(opening), stride)
        if len(effect.windows):
            moved = fill_rows(extraction, network, effect.windows, widths, label="Positions")
            correction = effect.remover(moved)
    pooled = tokens.counts if averaged else None
    states = fill_rows(
        extraction,
        network,
        windows,
        widths,
        label="Language model",
        pooled=pooled,
        correction=correction,
    )
    record = made_by(
        "causal_lm",
        model=model_name(model),
        context=context,
        stride=stride,
        pooling=pooling,
        position=position,
        punctuation=punctuation,
        prefix=prefix,
        precision=precision,
    )
    return rows.describe(states, layer, depths, record)


@overload
def word_surprisal(
    words: Run, *, rank: bool = ..., **keywords: Unpack[_Keywords]
) -> pd.DataFrame: ...
@overload
def word_surprisal(
    words: Runs, *, rank: bool = ..., **keywords: Unpack[_Keywords]
) -> list[pd.DataFrame]: ...
def word_surprisal(
    words: Any,
    *,
    model: Any = _DEFAULT_MODEL,
    context: int = 512,
    stride: int | None = None,
    rank: bool = True,
    punctuation: bool = True,
    prefix: Sequence[str] | None = None,
    tokenizer: Any = None,
    precision: str = "float32",
    cache: Folder | None = None,
    device: Device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> pd.DataFrame | list[pd.DataFrame]:
    """Return how unexpected each word is to a causal language model, and how unsure it was.

    Parameters
    ----------
    words, model, stride, punctuation, prefix, tokenizer, precision, cache, device, n_jobs, progress
        As in `causal_lm`. A loaded model needs its output head.
    context : int
        The most tokens from which a token is predicted.
    rank : bool
        Whether to give the column of that name.

    Returns
    -------
    DataFrame, or a list with one per run
        A row for each word: ``word``; ``surprisal``, the sum of −log₂ p over its tokens;
        ``entropy``, that of the prediction of its first token; and ``rank``, that token's place
        among the predictions, where 1 is the likeliest. Surprisal and entropy are in bits. With
        ``prefix=[]`` all three are NaN for a run's first word.
    """
    extraction = Extraction.create(precision, cache, device, n_jobs, progress, _shortcut(stride))
    context = whole_number(context, "context")
    rank = bool(one_of(rank, "rank", (True, False)))
    texts, rows = read_words(words)

    loaded = load_causal(model, extraction.dtype, with_head=True)
    tokens, opening = _read(texts, loaded, tokenizer, punctuation, prefix)
    windows = _plan(tokens, opening, context, stride, loaded, reads_word=False)
    windows = replace(windows, targets=windows.ids[windows.stops])
    *beneath, width = layer_widths(loaded)
    network = _network(extraction, _ranked if rank else _scores, loaded, width, [len(beneath)])
    del loaded

    names = ["surprisal", "entropy", *["rank"] * rank]
    scores = fill_rows(extraction, network, windows, dict.fromkeys(names, 1), label="Surprisal")
    table = pd.DataFrame(
        {
            "word": list(chain.from_iterable(texts)),
            "surprisal": tokens.sum_by_word(scores["surprisal"])[:, 0] / math.log(2),
            "entropy": scores["entropy"][tokens.word_edges, 0] / math.log(2),
        }
    )
    if rank:
        table["rank"] = scores["rank"][tokens.word_edges, 0]
    rows_by_run = np.split(np.arange(len(table)), np.cumsum(rows.sizes)[:-1])
    return like_input([table.iloc[run].reset_index(drop=True) for run in rows_by_run], words)


def _shortcut(stride: int | None) -> str:
    return "stride=64 gives nearly the same numbers some forty times faster." * (stride is None)


def _network(
    extraction: Extraction, builder: Callable[..., Any], model: Any, width: int, depths: list[int]
) -> Network:
    stateless = is_plain_gpt2(model)
    return Network(extraction, builder, model, width=width, side_by_side=stateless, depths=depths)


def _states(engine: Engine, model: Any, *, depths: list[int]) -> Callable[..., Any]:
    runner = causal_runner(engine, model, depths)
    return lambda windows, rows: runner.states(windows.gather(engine, rows))


def _scores(
    engine: Engine, model: Any, *, depths: list[int], rank: bool = False
) -> Callable[..., Any]:
    runner = causal_runner(engine, model, depths)

    def score(windows: TextWindows, rows: Array) -> dict[str, torch.Tensor]:
        log_p = runner.logits(windows.gather(engine, rows)).float().log_softmax(-1)
        actual = log_p.gather(1, engine.tensor(windows.targets)[rows, None])
        entropy = torch.special.entr(log_p.exp()).sum(-1, keepdim=True)
        ranks = {"rank": (log_p > actual).sum(-1, keepdim=True) + 1} if rank else {}
        return {"surprisal": -actual, "entropy": entropy, **ranks}

    return score


def _ranked(engine: Engine, model: Any, *, depths: list[int]) -> Callable[..., Any]:
    """Score under a name of its own, since the cached shards of `_scores` hold no ranks."""
    return _scores(engine, model, depths=depths, rank=True)


def _read(
    texts: list[list[str]], model: Any, tokenizer: Any, punctuation: bool, prefix: Any
) -> tuple[Tokens, list[int]]:
    """Return the words' tokens, and the tokens that open every window."""
    one_of(punctuation, "punctuation", (True, False))
    tokenizer = load_tokenizer(tokenizer, model)
    n_ids = len(model.get_input_embeddings().weight)
    tokens = tokenize(texts, tokenizer, n_ids, punctuation=punctuation)
    if prefix is None:
        return tokens, opening_ids(tokenizer, model.config.get_text_config(), n_ids)
    return tokens, prefix_tokens(tokenizer, prefix)


def _plan(
    tokens: Tokens,
    prefix: list[int],
    context: int,
    stride: int | None,
    model: Any,
    *,
    reads_word: bool,
) -> TextWindows:
    """Return a window for each token of each word, which ends with it or else just before it."""
    if context <= len(prefix):
        raise ValueError(
            f"context={context} leaves no room for a word after the tokens that open each window. "
            f"Pass context={len(prefix) + 1} to read each token by itself."
        )
    room, step = context - len(prefix), 1 if stride is None else whole_number(stride, "stride")
    if step > (longest := max(1, min(room, context - 1))):
        raise ValueError(
            f"stride={step}, but context={context} allows at most {longest}. Both count tokens; "
            "try an eighth of context."
        )
    stops = tokens.places + reads_word
    starts = strided_starts(stops, tokens.run_starts, room, step)
    windows = TextWindows(tokens.ids, prefix, starts, stops)
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None) or context
    if 0 < limit < windows.lengths.max(initial=0):
        raise ValueError(
            f"context={context}, but model reads at most {limit} tokens. Pass context={limit}."
        )
    return windows
