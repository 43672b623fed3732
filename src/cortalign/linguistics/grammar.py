"""Parts of speech of English words, from NLTK's tagger."""

import functools
import re
from typing import Any, NamedTuple, overload

import numpy as np

from .._core.checks import Array, one_of
from .._core.english import check_english
from .._core.runs import Run, Runs, like_input
from .text import is_speech, straight_apostrophes, word_runs

# The Universal Dependencies classes, and the Penn Treebank tags that make up each.
_PENN_TAGS = {
    "ADJ": "JJ JJR JJS",
    "ADP": "IN RP",
    "ADV": "RB RBR RBS WRB",
    "AUX": "MD",
    "CCONJ": "CC",
    "DET": "DT PDT WDT",
    "INTJ": "UH",
    "NOUN": "NN NNS",
    "NUM": "CD",
    "PART": "POS TO",
    "PRON": "EX PRP PRP$ WP WP$",
    "PROPN": "NNP NNPS",
    "PUNCT": ". , : ( ) `` ''",
    "SCONJ": "",
    "SYM": "$ # SYM",
    "VERB": "VB VBD VBG VBN VBP VBZ",
    "X": "FW LS",
}
FINE_CLASSES = tuple(_PENN_TAGS)
_CLASS_OF_TAG = {tag: name for name, tags in _PENN_TAGS.items() for tag in tags.split()}
# Penn's tags do not set these words apart from the rest of their class.
_EXCEPTIONS = {
    ("VERB", "AUX"): "am are be been being is was were",
    ("ADP", "SCONJ"): "although because if that though unless whereas whether while",
    ("ADV", "PART"): "not",
}
_CLASS_OF_WORD = {
    (word, usual): name for (usual, name), words in _EXCEPTIONS.items() for word in words.split()
}
_LONE_I = re.compile(r"\bi\b")


class Tagged(NamedTuple):
    """The part of a word that stands for it, such as the "do" of "don't", and its Penn tag."""

    head: str
    tag: str

    @property
    def fine_class(self) -> str:
        """One of `FINE_CLASSES`."""
        usual = _CLASS_OF_TAG.get(self.tag, "X")
        return _CLASS_OF_WORD.get((self.head, usual), usual)


@overload
def part_of_speech(words: Run, *, check_language: bool = ...) -> Array: ...
@overload
def part_of_speech(words: Runs, *, check_language: bool = ...) -> list[Array]: ...
def part_of_speech(words: Any, *, check_language: bool = True) -> Array | list[Array]:
    """Return each word's universal part of speech, from NLTK's English tagger.

    The tagger uses the neighbouring words, punctuation and case, so give whole transcripts in
    order. A contraction takes the tag of its first part: "don't" is a verb and "it's" a pronoun.

    Parameters
    ----------
    words : word table or sequence of str, or a list of runs
    check_language : bool
        Refuse words that are clearly not English.

    Returns
    -------
    array (words,) of str, or a list of runs
        ADJ, ADP, ADV, CONJ, DET, NOUN, NUM, PRON, PRT, VERB, "." or X. Labels for noise get X.
    """
    from nltk.tag import map_tag

    outputs = [
        np.array([map_tag("en-ptb", "universal", word.tag) for word in run], str)
        for run in tag_runs(word_runs(words), check_language)
    ]
    return like_input(outputs, words)


def tag_runs(runs: list[list[str]], check_language: bool) -> list[list[Tagged]]:
    """Tag each run as running text. A label for silence or noise gets no head and no tag."""
    if one_of(check_language, "check_language", (True, False)):
        check_english(
            runs,
            "words",
            "Only English can be tagged here, so use a tagger for that language, such as spaCy's. "
            "If the words are English, pass check_language=False.",
        )
    tagger, outputs = _tagger(), []
    for run in runs:
        tokens, heads = _tokens(run)
        tagged = [Tagged(token.lower(), tag) for token, tag in tagger.tag(tokens)]
        outputs.append([Tagged("", "") if head is None else tagged[head] for head in heads])
    return outputs


@functools.cache
def _tagger() -> Any:
    from nltk.tag import PerceptronTagger, map_tag

    try:
        map_tag("en-ptb", "universal", "NN")
        return PerceptronTagger()
    except LookupError:
        raise LookupError(
            "Parts of speech need NLTK's tagger data. Download it once with: python -m "
            "nltk.downloader averaged_perceptron_tagger_eng universal_tagset"
        ) from None


def _tokens(words: list[str]) -> tuple[list[str], list[int | None]]:
    """Split words as the tagger's training text was, and find the token that stands for each."""
    from nltk.tokenize import NLTKWordTokenizer

    spoken = {word: straight_apostrophes(word) for word in set(words) if is_speech(word)}
    # In a transcript that is all capitals, every word would be taken for a name.
    if "".join(spoken).isupper():
        spoken = {word: text.lower() for word, text in spoken.items()}
    split = NLTKWordTokenizer().tokenize
    pieces = {word: split(_LONE_I.sub("I", text)) for word, text in spoken.items()}
    tokens: list[str] = []
    heads: list[int | None] = []
    for word in words:
        parts = pieces.get(word, [])
        head = next((i for i, part in enumerate(parts) if any(map(str.isalnum, part))), 0)
        heads.append(len(tokens) + head if parts else None)
        tokens += parts
    return tokens, heads
