"""Turn runs of words into tokens, and plan a causal model's passes over windows of them.

A state depends only on the tokens up to it. So windows with the same start share one pass, and
padding on the right needs no mask.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise, product
from typing import Any

import numpy as np
from torch import Tensor

from .._core.checks import Array, item_list
from .cache import Cache, digest
from .extraction import Engine
from .rows import Correction, shard_edges

# Scripts that are written without spaces: Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese,
# with their punctuation. Korean has spaces.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u3190-\ua4cf\uf900-\ufaff\uff01-\uff9f"
    "\U00020000-\U0003ffff]"
)

# Enough tokens to tell one place in a text from most others.
_MARK_TOKENS = 8
# A fit of the place's effect costs two passes, and its errors average out over many fits.
_PASSES_PER_FIT = 12
_STRIDE_PER_DEGREE = 128


@dataclass(frozen=True)
class Tokens:
    """The token ids of all runs in turn, and where among them each word and its run lie."""

    ids: Array
    first: Array
    last: Array
    run_start: Array

    @property
    def counts(self) -> Array:
        """The number of tokens in each word."""
        return self.last - self.first + 1

    @property
    def places(self) -> Array:
        """The indices into `ids` of every word's tokens, in turn."""
        return np.repeat(self.first - self.word_edges, self.counts) + np.arange(self.counts.sum())

    @property
    def run_starts(self) -> Array:
        """Where the run of each of `places` begins."""
        return np.repeat(self.run_start, self.counts)

    @property
    def word_edges(self) -> Array:
        """Where each word begins in `places`."""
        return np.cumsum(self.counts) - self.counts

    def sum_by_word(self, values: Array) -> Array:
        """Add up each word's rows of `values`, which has a row for each of `places`."""
        return np.add.reduceat(values, self.word_edges)


def tokenize(
    runs: list[list[str]], tokenizer: Any, vocabulary_size: int, *, punctuation: bool = True
) -> Tokens:
    """Tokenise each word by itself, as it is in mid-sentence, so that no token spans two words.

    Without `punctuation`, a word's last token is the one before its closing marks.
    """
    words = list(chain.from_iterable(map(_as_written, runs)))
    pieces = _pieces(words, tokenizer, vocabulary_size)
    lengths = counts = np.array([*map(len, pieces)], np.int64)
    if not punctuation:
        bare = _pieces([*map(_without_closing_punctuation, words)], tokenizer, vocabulary_size)
        counts = np.minimum(lengths, np.array([*map(len, bare)], np.int64))
    stream = np.fromiter(chain.from_iterable(pieces), np.int64)
    first = np.cumsum(lengths) - lengths
    sizes = np.array([len(run) for run in runs])
    return Tokens(
        stream, first, first + counts - 1, first[np.repeat(sizes.cumsum() - sizes, sizes)]
    )


def _as_written(words: list[str]) -> list[str]:
    """Put a space before each word that has one in running text.

    Where two scripts meet, the one that has had more words so far decides: an English name in
    Chinese gets no spaces, and a Chinese word in English does.
    """
    written, unspaced_lead, before = [], 0, ""
    for word in words:
        is_unspaced = bool(_UNSPACED.search(word))
        unspaced_lead += 1 if is_unspaced else -any(map(str.isalpha, word))
        if unspaced_lead > 0 or (unspaced_lead == 0 and is_unspaced):
            edges = before[-1:] + word[0]
            spaced = bool(before) and edges.isalnum() and not _UNSPACED.search(edges)
        else:
            spaced = not (is_unspaced and _UNSPACED.search(before))
        written.append(" " * spaced + word)
        before = word
    return written


def _pieces(words: list[str], tokenizer: Any, vocabulary_size: int) -> list[list[int]]:
    """Return each word's tokens.

    Tokenizers treat the start of a text specially, so each word follows a character that cannot
    merge with it, a letter or a digit, whose tokens are then removed.
    """
    anchors = {word: "a" if word[0] == " " or word[0].isnumeric() else "1" for word in words}
    letter, digit, *encoded = tokenizer(
        ["a", "1", *(anchor + word for word, anchor in anchors.items())],
        add_special_tokens=False,
        split_special_tokens=True,  # a word that reads "<|endoftext|>" is still text
    )["input_ids"]
    pieces = {}
    for (word, anchor), anchored in zip(anchors.items(), encoded, strict=True):
        pieces[word] = ids = anchored[len(letter if anchor == "a" else digit) :]
        if not ids or max(ids) >= vocabulary_size:
            raise ValueError(
                f"The word {word.strip()!r} becomes the tokens {ids}, which a model with a "
                f"vocabulary of {vocabulary_size} cannot read. Pass the model's own tokenizer as "
                "tokenizer=."
            )
    return [pieces[word] for word in words]


def _without_closing_punctuation(word: str) -> str:
    """Strip the punctuation that ends `word`, unless there is nothing else."""
    marks = "".join(mark for mark in word if unicodedata.category(mark).startswith("P"))
    return word.rstrip(marks).rstrip() or word


def prefix_tokens(tokenizer: Any, prefix: Any) -> list[int]:
    """Return the ids of the whole tokens in `prefix`."""
    tokens, vocabulary = item_list(prefix, "prefix"), tokenizer.get_vocab()
    if unknown := [token for token in tokens if token not in vocabulary]:
        raise ValueError(
            f"The prefix tokens {unknown} are not in the tokenizer's vocabulary. Give prefix as a "
            "list of whole tokens, and check that tokenizer is the model's own."
        )
    return [vocabulary[token] for token in tokens]


def opening_ids(tokenizer: Any, config: Any, vocabulary_size: int) -> list[int]:
    """Return the tokens that the tokenizer puts before a text, or else one that parts documents."""
    plain, marked = (tokenizer("a", add_special_tokens=add)["input_ids"] for add in (False, True))
    if plain and (added := marked[: marked.index(plain[0])]):
        return added
    for name, source in product(("bos_token_id", "eos_token_id"), (tokenizer, config)):
        token = getattr(source, name, None)
        if isinstance(token, int) and 0 <= token < vocabulary_size:
            return [token]
    raise ValueError(
        "Neither model nor tokenizer names a start or end token, with which each window should "
        "open. Pass one as prefix=[...], or prefix=[] for none."
    )


@dataclass(frozen=True)
class TextBatch:
    """The passes that serve some windows."""

    ids: Tensor  # (tokens, passes)
    positions: Tensor  # (wanted, passes): where each pass is read, padded with zeros
    slots: tuple[Tensor, Tensor]  # where each window is in `positions`


@dataclass(frozen=True)
class TextWindows:
    """Window i is `prefix` and then ``ids[starts[i]:stops[i]]``, and is read at its last token.

    These are `rows.Windows`. Where predictions are scored, `targets` has each one's next token.
    """

    ids: Array
    prefix: Sequence[int]
    starts: Array
    stops: Array
    targets: Array | None = None

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Array:
        """The number of tokens in each window."""
        return len(self.prefix) + self.stops - self.starts

    def shards(self) -> list[Array]:
        """Group the windows that are not empty, in order, keeping those of one pass together."""
        order = np.lexsort((self.stops, self.starts))
        rows = order[self.lengths[order] > 0]
        passes = np.flatnonzero(np.diff(self.starts[rows], prepend=-1))
        ends = self.stops[rows[passes], np.newaxis] - np.arange(1, _MARK_TOKENS + 1)
        edges = np.append(passes, len(rows))[shard_edges(self.ids[np.maximum(ends, 0)])]
        return [rows[start:stop] for start, stop in pairwise(edges)]

    def part(self, rows: Array) -> "TextWindows":
        """Return the windows `rows`, with only the tokens that they span."""
        starts, stops = self.starts[rows], self.stops[rows]
        first, targets = starts.min(), None if self.targets is None else self.targets[rows]
        ids = self.ids[first : stops.max()]
        return TextWindows(ids, self.prefix, starts - first, stops - first, targets)

    def key(self, rows: Array, cache: Cache) -> str:
        """Return a digest of the tokens that `rows` read."""
        return digest(*vars(self.part(rows)).values())

    def batches(self, rows: Array, n_positions: int) -> list[Array]:
        """Group `rows` into batches of passes of similar length."""
        lengths = len(self.prefix) + self.stops[rows] - self.starts[rows]
        _, shared = np.unique(self.starts[rows], return_inverse=True)
        pass_lengths = np.zeros(len(rows), np.int64)
        np.maximum.at(pass_lengths, shared, lengths)
        order = np.lexsort((shared, -pass_lengths[shared]))
        rows, shared = rows[order], shared[order]
        edges = [*np.flatnonzero(np.diff(shared, prepend=-1)), len(rows)]
        batches, first = [], 0
        while first < len(edges) - 1:
            n_passes = max(1, n_positions // pass_lengths[shared[edges[first]]])
            stop = min(first + n_passes, len(edges) - 1)
            batches.append(rows[edges[first] : edges[stop]])
            first = stop
        return batches

    def gather(self, engine: Engine, rows: Array, *, share: bool = True) -> TextBatch:
        """Build the passes for the windows `rows`; one for each if they may not `share`."""
        starts, stops = self.starts[rows], self.stops[rows]
        new_pass = np.diff(starts, prepend=-1) != 0 if share else np.ones(len(rows), bool)
        column, leaders = np.cumsum(new_pass) - 1, np.flatnonzero(new_pass)
        slot = np.arange(len(rows)) - leaders[column]
        positions = np.zeros((slot.max() + 1, len(leaders)), np.int64)
        positions[slot, column] = len(self.prefix) + stops - starts - 1
        # A short pass is padded with its own last token, so that no later word enters the model.
        text = starts[leaders] + np.arange((stops - starts).max())[:, np.newaxis]
        text = np.minimum(text, np.maximum.reduceat(stops, leaders) - 1)
        opening = np.repeat(np.array(self.prefix, np.int64)[:, np.newaxis], len(leaders), axis=1)
        ids = np.concatenate([opening, self.ids[text]])
        slots = engine.tensor(slot), engine.tensor(column)
        return TextBatch(engine.tensor(ids), engine.tensor(positions), slots)


def strided_starts(stops: Array, run_starts: Array, room: int, stride: int) -> Array:
    """Return the starts of windows of at most `room` tokens: multiples of `stride` in their run."""
    too_early = np.maximum(stops - run_starts - room, 0)
    return run_starts + -(-too_early // stride) * stride


class PlaceEffect:
    """What a token's place within its stride adds to its state, where positions are absolute.

    Every so many passes, the last tokens of one are read again with earlier text cut off, which
    moves them to other places. A polynomial in the place is fitted to the change in their states,
    and is taken from the states of the passes that follow. So it too reads nothing ahead.
    """

    def __init__(self, windows: TextWindows, run_starts: Array, room: int, stride: int) -> None:
        passes = (windows.starts - run_starts) // stride
        self._is_moved = passes > 0
        self._places = np.maximum(windows.stops - windows.starts - (room - stride + 1), 0)
        probed = run_starts + (passes - 1) // _PASSES_PER_FIT * _PASSES_PER_FIT * stride
        sites = np.unique(probed[self._is_moved])
        self._site = np.searchsorted(sites, probed)

        cuts = 0, max(1, 3 * stride // 8)
        cut, token = np.array([(cut, at) for cut in cuts for at in range(cut, stride)]).T
        starts, stops = sites[:, None] + cut, sites[:, None] + room - stride + 1 + token
        self.windows = replace(windows, starts=starts.ravel(), stops=stops.ravel())

        degree = min(stride - 1, 3 + stride // _STRIDE_PER_DEGREE)
        curves = np.polynomial.legendre.legvander(np.linspace(-1, 1, stride), degree)[:, 1:]
        self._curves = curves - curves[-1]  # the last place has the whole context
        design = np.hstack([self._curves[token - cut], np.eye(stride)[token]])
        self._fit = np.linalg.pinv(design)[:degree]

    def remover(self, states: Mapping[int, Array]) -> Correction:
        """Return the correction of the strided rows, given each depth's `states` of `windows`."""
        weights = {
            str(depth): self._fit @ values.reshape(-1, self._fit.shape[1], values.shape[1])
            for depth, values in states.items()
        }

        def correct(name: str, rows: Array, values: Array) -> Array:
            moved, corrected = rows[self._is_moved[rows]], np.array(values)
            fitted = weights[name][self._site[moved]]
            effect = np.einsum("rc,rcw->rw", self._curves[self._places[moved]], fitted)
            corrected[self._is_moved[rows]] -= effect
            return corrected

        return Correction(correct, digest(*weights.values(), self._places, self._site))
