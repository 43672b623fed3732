"""Turn runs of words into one stream of tokens."""

import unicodedata
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from .._core.checks import Array, item_list
from .._core.runs import run_label
from .._core.text import strings

# Put before each word and then removed, since tokenizers treat the start of a text specially.
_ANCHOR = "a"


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
    def word_edges(self) -> Array:
        """Where each word begins in `places`."""
        return np.cumsum(self.counts) - self.counts

    def sum_by_word(self, values: Array) -> Array:
        """Add up each word's rows of `values`, which has a row for each of `places`."""
        return np.add.reduceat(values, self.word_edges)


def word_runs(runs: list[Any]) -> list[list[str]]:
    """Return each run as a list of words with no space around them."""
    return [_words(run, run_label("words", index, len(runs))) for index, run in enumerate(runs)]


def _words(run: Any, name: str) -> list[str]:
    words = [word.strip() for word in strings(run, name)]
    if "" in words:
        row = words.index("")
        raise ValueError(f"{name} must hold words, but item {row} is blank. Remove that row.")
    return words


def tokenize(runs: list[list[str]], tokenizer: Any, vocabulary_size: int) -> Tokens:
    """Tokenise each word by itself, as it is in mid-sentence: after a space."""
    words = list(chain.from_iterable(runs))
    distinct = list(dict.fromkeys(words))
    anchor, *encoded = tokenizer(
        [_ANCHOR, *(f"{_ANCHOR} {word}" for word in distinct)],
        add_special_tokens=False,
        split_special_tokens=True,  # a word that reads "<|endoftext|>" is still text
    )["input_ids"]
    pieces = {word: ids[len(anchor) :] for word, ids in zip(distinct, encoded, strict=True)}
    for word, ids in pieces.items():
        if not ids or max(ids) >= vocabulary_size:
            raise ValueError(
                f"The word {word!r} becomes the tokens {ids}, which a model with a vocabulary of "
                f"{vocabulary_size} cannot read. Pass the model's own tokenizer as tokenizer=."
            )
    lengths = np.array([len(pieces[word]) for word in words], np.int64)
    stream = np.fromiter(chain.from_iterable(pieces[word] for word in words), np.int64)
    first = np.cumsum(lengths) - lengths
    sizes = np.array([len(run) for run in runs])
    return Tokens(
        stream, first, first + lengths - 1, first[np.repeat(sizes.cumsum() - sizes, sizes)]
    )


def without_closing_punctuation(word: str) -> str:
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


def opening_ids(tokenizer: Any) -> list[int]:
    """Return the special tokens, if any, that the tokenizer puts at the start of a text."""
    plain = tokenizer(_ANCHOR, add_special_tokens=False)["input_ids"]
    marked = tokenizer(_ANCHOR)["input_ids"]
    return marked[: marked.index(plain[0])] if plain else []
