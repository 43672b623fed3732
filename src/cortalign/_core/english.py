"""Refuse words of another language where only English will do."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import chain

import wordfreq

from .messages import listing

# Frequencies are on the Zipf scale, log10 of the count per billion words. wordfreq's short lists
# end at 3, and a word that they lack is taken to lie a little below that.
_UNLISTED = 2.5
# Words this common make up two thirds of English, and under a fifth of other languages.
_COMMON, _COMMON_SHARE = 5.3, 1 / 3
# A word speaks for a language in which it is this much commoner than in English.
_MARGIN = 1.2
# It takes a few distinct words that make up half of the text, or many that make up a third. One
# trial among others takes many, since it may be a borrowed phrase.
_FEW, _MANY = 3, 8
# A remark such as [laughs], a Greek letter by itself, or the punctuation around a word. Indic
# vowel signs are part of it, though \w does not match them.
_NO_EVIDENCE = re.compile(r"^[<{\[].*|^[α-ω]$|^\W+|[^\w\u0900-\u0dff]+$")


def check_english(runs: Sequence[Sequence[str]], name: str, advice: str) -> None:
    """Raise an error, which ends in `advice`, if all the words or one run are clearly not English.

    A word that English merely lacks, such as a name or a term of art, is no evidence of that.
    `advice` may hold ``{code}``, for the code of the likeliest language.
    """
    whole = Counter(chain.from_iterable(runs))
    forms = {written: form for written in whole if (form := _form(written)) is not None}
    common = {written for written, form in forms.items() if _english().get(form, 0) >= _COMMON}
    parts = [(name, list(chain.from_iterable(runs)), _FEW)]
    if len(runs) > 1:
        parts += [(f"{name}[{index}]", list(run), _MANY) for index, run in enumerate(runs)]
    for label, part, fewest in parts:
        if sum(map(common.__contains__, part)) >= _COMMON_SHARE * len(part):
            continue
        words = Counter(forms[written] for written in part if written in forms)
        if found := _other_language(words, fewest):
            code, examples = found
            seems = f"the language {code!r}" if code else "another language"
            raise ValueError(
                f"{label} seems to be in {seems}, not English: it has {listing(examples, 5)}. "
                + advice.format(code=code or "...")
            )


def _form(written: str) -> str | None:
    """Return a word as wordfreq lists it, "" if it may be a name, or None if it is no word."""
    word = _NO_EVIDENCE.sub("", unicodedata.normalize("NFC", written).casefold())
    if not any(map(str.isalpha, word)):
        return None
    is_name = written.istitle() and _is_latin(word) and _english().get(word, 0) < _COMMON
    return "" if is_name else word


def _other_language(words: Counter[str], fewest: int) -> tuple[str, list[str]] | None:
    """Return the code, if known, of the language that `words` are in, and its commonest words."""
    total = words.total()
    if len(words) < fewest - 1:
        return None
    evidence = {
        code: sum(words[word] * leads[word] for word in words.keys() & leads.keys())
        for code, leads in _leads().items()
    }
    code = max(evidence, key=evidence.__getitem__)
    listed = [word for word, _ in words.most_common() if word in _leads()[code]]
    # Syllables such as "ba" and "ta" are words of many languages.
    telling = [word for word in listed if len(word) > 2 or not word.isascii()]
    share = sum(words[word] for word in listed) / total
    is_enough = len(listed) >= fewest and share >= (1 / 3 if len(listed) >= _MANY else 1 / 2)
    if is_enough and len(telling) >= fewest - 1:
        return code, telling
    unread = [word for word in words if not _is_latin(word)]
    is_enough = len(unread) >= fewest - 1 and sum(words[word] for word in unread) > total / 2
    return ("", unread) if is_enough else None


def _is_latin(word: str) -> bool:
    return word.isascii() or any(unicodedata.name(c, "").startswith("LATIN") for c in word)


@cache
def _english() -> dict[str, float]:
    return _frequencies("en")


@cache
def _leads() -> dict[str, dict[str, float]]:
    """Return, for each language, the words that speak for it and how much commoner they are."""
    return {
        code: {
            word: lead
            for word, zipf in _frequencies(code, least=_UNLISTED + _MARGIN).items()
            if (lead := zipf - _english().get(word, _UNLISTED)) >= _MARGIN
        }
        for code in wordfreq.available_languages("small")
    }


def _frequencies(code: str, least: float = 0) -> dict[str, float]:
    # Item i holds the words whose frequency is i hundredths of a decade below 1.
    bands = wordfreq.read_cBpack(wordfreq.available_languages("small")[code])
    return {
        word: zipf
        for i, band in enumerate(bands)
        if (zipf := 9 - i / 100) >= least
        for word in band
    }
