"""Alphabets, and text as the numbers that a transducer reads and writes."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from .._core.checks import Array, item_list
from .._core.messages import listing

# Keshishian et al. give the sizes of their alphabets (41 and 71), but not the characters.
ENGLISH = " abcdefghijklmnopqrstuvwxyz0123456789'-.&"
FRENCH = ENGLISH + 'àâäæçéèêëîïôöœùûüÿ,;:!?"()«»/%'

BLANK = 0


def encode_text(text: str, alphabet: str, name: str) -> Array:
    """Return each character's place in `alphabet`, counted from 1 because 0 is the blank.

    Spellings that read the same are made the same first: composed accents, single spaces, and,
    unless the alphabet tells them apart, lower case and straight apostrophes.
    """
    text = _plain(text, name, keep_case=alphabet != alphabet.lower(), curly="’" in alphabet)
    labels = {character: place for place, character in enumerate(alphabet, start=1)}
    if unknown := sorted(set(text) - labels.keys()):
        raise ValueError(
            f"{name} holds characters outside the model's alphabet {alphabet!r}: "
            f"{listing(map(repr, unknown))}. Remove them or spell them out; a new model can "
            "have them added to its alphabet."
        )
    return np.array([labels[character] for character in text], dtype=np.int64)


def decode_text(labels: Iterable[int], alphabet: str) -> str:
    """Return the text that `labels` spell."""
    return "".join(alphabet[label - 1] for label in labels)


def character_error_rate(references: str | Sequence[str], hypotheses: str | Sequence[str]) -> float:
    """Return the edits that turn `hypotheses` into `references`, per character of the references.

    Spaces count as characters. Letter case and repeated spaces are ignored.

    Parameters
    ----------
    references, hypotheses : str, or a list with one per clip
        What was said, and what `transcribe` wrote.

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.rnnt.character_error_rate("The ferry.", "the fery.")
    0.1
    """
    said, written = _code_points(references, "references"), _code_points(hypotheses, "hypotheses")
    if len(said) != len(written):
        raise ValueError(f"There are {len(said)} references, but {len(written)} hypotheses.")
    if not any(map(len, said)):
        raise ValueError("references holds no characters, so an error rate has no meaning.")
    return sum(map(edit_distance, said, written)) / sum(map(len, said))


def edit_distance(first: Array, second: Array) -> int:
    """Count the insertions, deletions and substitutions between two sequences of labels."""
    steps = row = np.arange(len(second) + 1)
    for label in first:
        above = np.minimum(row[1:] + 1, row[:-1] + (second != label))
        # A run of insertions costs one a step, so the best one is a running minimum.
        row = np.minimum.accumulate(np.append(row[0] + 1, above) - steps) + steps
    return int(row[-1])


def _plain(text: str, name: str, *, keep_case: bool = False, curly: bool = False) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be text, but got {text!r:.60}.")
    text = text if keep_case else text.lower()
    text = text if curly else text.replace("’", "'")
    return " ".join(unicodedata.normalize("NFC", text).split())


def _code_points(texts: str | Sequence[str], name: str) -> list[Array]:
    texts = item_list(texts, name)
    return [np.array([ord(character) for character in _plain(text, name)]) for text in texts]
