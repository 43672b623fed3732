"""From a word or a number as it is written to the phones with which it may be spoken."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby, islice, product
from typing import NamedTuple

from .._core.english import check_english
from .._core.messages import require
from ..io.lexicons import read_cmudict

NUMERAL = re.compile(r"(\d{1,3}(?:,\d{3})+|\d+)(?:\.(\d+))?(st|nd|rd|th|'?s)?(?![a-z\d])|\d+")

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_SCALES = {10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
_ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
}
_MOST_DIGITS = 12

# Bracketed remarks, such as [laughs], {NS} and <unk>, are not spoken.
REMARK = re.compile(r"\[[^\]]*\]|\{[^}]*\}|<[^>]*>")

_PARTS = re.compile(rf"{NUMERAL.pattern}|[a-z]+(?:'[a-z]+)*|[%&+@=]")
_PHONES = frozenset(
    "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH T TH UH UW V "
    "W Y Z ZH".split()
)
_SYMBOLS = {"%": "percent", "&": "and", "+": "plus", "@": "at", "=": "equals"}
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_MOST_PRONUNCIATIONS = 12
_LONGEST_WORD = 60
_SHORTEST_STEM = 4

# The usual sound of each group of letters; "$" marks the end of the word.
_SPELLINGS = dict(
    rule.split("=")
    for rule in (
        "a=AE,b=B,c=K,d=D,e=EH,f=F,g=G,h=HH,i=IH,j=JH,k=K,l=L,m=M,n=N,o=AA,p=P,q=K,r=R,s=S,t=T,"
        "u=AH,v=V,w=W,x=K S,y=IY,z=Z,'=,$=,ai=EY,ay=EY,au=AO,aw=AO,ea=IY,ee=IY,ei=EY,eu=UW,ew=UW,"
        "ey=IY,ia=IY AH,ie=IY,oa=OW,oi=OY,oo=UW,ou=AW,ow=OW,oy=OY,ar=AA R,er=ER,ir=ER,or=AO R,"
        "ur=ER,ch=CH,ck=K,gh=G,ng=NG,ph=F,qu=K W,sh=SH,th=TH,wh=W,wr=R,tch=CH,sch=SH,igh=AY,"
        "ce=S EH,ci=S IH,cy=S IY,tion=SH AH N,sion=ZH AH N,a$=AH,e$=,i$=IY,o$=OW,u$=UW,ah$=AH,"
        "ce$=S,ge$=JH,le$=AH L,al$=AH L,an$=AH N,on$=AH N,ous$=AH S,ness$=N AH S,less$=L AH S,"
        "able$=AH B AH L,ed$=D,es$=Z,ate$=EY T,ine$=AY N,ite$=AY T,ize$=AY Z,ise$=AY Z"
    ).split(",")
)


def readings(numeral: re.Match[str]) -> list[str]:
    """Return the readings of a match of `NUMERAL`, likeliest first."""
    whole, decimals, ending = numeral[1] or numeral[0], numeral[2], numeral[3]
    options = _whole_readings(whole)
    if decimals:
        options = [f"{options[0]} point {_digits(decimals)}"] + [
            f"{options[0]} {cents}" for cents in _whole_readings(decimals)[:1]
        ]
    if ending:
        options = [_inflect(option, plural=ending.endswith("s")) for option in options]
    return list(dict.fromkeys(options))


def _whole_readings(written: str) -> list[str]:
    digits = written.replace(",", "")
    one_by_one = [_digits(digits), _digits(digits).replace("zero", "oh")]
    if len(digits) > _MOST_DIGITS or digits.startswith("0"):
        return [*one_by_one, "o'clock"] if digits == "00" else one_by_one
    number = int(digits)
    options = [_cardinal(number), _cardinal(number, "and ")]
    options.append(re.sub(r"^one ", "a ", options[1]))
    if 100 < number < 10_000:
        # Years and room numbers are read in pairs of digits.
        hundreds, rest = divmod(number, 100)
        pair = _cardinal(rest) if rest >= 10 else f"oh {_SMALL[rest]}" if rest else "hundred"
        options.append(f"{_cardinal(hundreds)} {pair}")
    return options + one_by_one if number > 100 and "," not in written else options


def _digits(digits: str) -> str:
    return " ".join(_SMALL[int(digit)] for digit in digits)


def _cardinal(number: int, link: str = "") -> str:
    for scale, name in _SCALES.items():
        count, rest = divmod(number, scale)
        if count:
            tail = f" {link * (rest < 100)}{_cardinal(rest, link)}" if rest else ""
            return f"{_cardinal(count, link)} {name}{tail}"
    if number < 20:
        return _SMALL[number]
    tens, units = divmod(number, 10)
    return _TENS[tens - 2] + (f" {_SMALL[units]}" if units else "")


def _inflect(reading: str, *, plural: bool) -> str:
    *head, last = reading.split()
    stem = re.sub(r"y$", "ie", last)
    return " ".join([*head, stem + "s" if plural else _ORDINALS.get(last, stem + "th")])


class Spoken(NamedTuple):
    """A word's pronunciations, none if it is not spoken, and whether its spelling supplied them."""

    pronunciations: tuple[str, ...]
    guessed: bool


@cache
def cmu_dictionary() -> dict[str, list[str]]:
    """Return the pronunciations that come with pocketsphinx, by word."""
    path = require("pocketsphinx", "align").get_model_path("en-us/cmudict-en-us.dict")
    return {word: list(map(" ".join, sounds)) for word, sounds in read_cmudict(path).items()}


def plain(text: str) -> str:
    """Return `text` in lower case, without accents, and with straight apostrophes."""
    decomposed = unicodedata.normalize("NFKD", re.sub("[’‘ʼ`´]", "'", text)).casefold()
    return "".join(c for c in decomposed if unicodedata.category(c) not in ("Mn", "Cf"))


def bare(word: str) -> str:
    """Return `plain(word)` without the punctuation around it."""
    return re.sub(r"^\W+|\W+$", "", plain(word))


def custom_dictionary(given: Mapping[str, str | Sequence[str]]) -> dict[str, list[str]]:
    """Check the user's pronunciations, and return them in the form of `cmu_dictionary`."""
    if not isinstance(given, Mapping):
        raise TypeError(f"pronunciations must map words to phones, but got {given!r}.")
    entries = {}
    for word, phones in given.items():
        symbols = (phones if isinstance(phones, str) else " ".join(phones)).split()
        unstressed = [symbol.upper().rstrip("012") for symbol in symbols]
        if not unstressed or not _PHONES.issuperset(unstressed):
            raise ValueError(
                f"pronunciations[{word!r}] must be ARPAbet phones, such as 'K AE T', but got "
                f"{phones!r}. The phones are {' '.join(sorted(_PHONES))}."
            )
        entries[bare(word)] = [" ".join(unstressed)]
    return entries


def check_pronounceable(words: Iterable[str], custom: dict[str, list[str]]) -> None:
    """Refuse a transcript of another language, whose phones would be guessed by English rules."""
    check_english(
        [[word for word in words if bare(word) not in custom]],
        "transcript",
        "Only English can be aligned here. Use an aligner for that language, such as the Montreal "
        "Forced Aligner, and read its output with io.read_words; or give these words' phones in "
        "pronunciations=.",
    )


def pronounce(word: str, custom: dict[str, list[str]]) -> Spoken:
    """Look a word up in `custom`, then in the dictionary, then part by part."""
    text = plain(REMARK.sub(" ", word))
    if len(text) > _LONGEST_WORD:
        return Spoken((), guessed=False)
    if bare(text) in custom:
        return Spoken(tuple(custom[bare(text)]), guessed=False)
    currency = next((name for sign, name in _CURRENCIES.items() if sign in text), None)
    if bare(text) in cmu_dictionary() and not currency:
        return Spoken(tuple(cmu_dictionary()[bare(text)]), guessed=False)
    choices = [
        readings(part) if part[0][0].isdigit() else [_SYMBOLS.get(part[0], part[0])]
        for part in _PARTS.finditer(text)
    ]
    if currency and choices:
        choices.append([currency + "s", currency, ""])
    phrases = [" ".join(p).split() for p in islice(product(*choices), _MOST_PRONUNCIATIONS)]
    known = {
        part: custom.get(part) or cmu_dictionary().get(part) or _possessive(part, custom)
        for phrase in phrases
        for part in phrase
    }
    options = [
        " ".join((known[part] or [_guess(part)])[0] for part in phrase) for phrase in phrases
    ]
    guessed = any(part in text and not found for part, found in known.items())
    if guessed and re.fullmatch(r"\W*[A-Z]{2,5}\W*", word):
        options.append(" ".join(cmu_dictionary()[letter][-1] for letter in bare(word)))
    pronunciations = tuple(filter(None, dict.fromkeys(options)))
    return Spoken(pronunciations, guessed and bool(pronunciations))


def _possessive(word: str, custom: dict[str, list[str]]) -> list[str]:
    stem = word.removesuffix("'s")
    return [_add_s(phones) for phones in custom.get(stem) or cmu_dictionary().get(stem, [])]


def _add_s(phones: str) -> str:
    last = phones.split()[-1]
    if last in ("S", "Z", "SH", "ZH", "CH", "JH"):
        return phones + " IH Z"
    return phones + (" S" if last in ("P", "T", "K", "F", "TH") else " Z")


def _guess(word: str) -> str:
    """Cover the spelling with as few dictionary words and groups of letters as possible."""
    letters = word + "$"
    # best[i] is the cheapest reading of the first i letters: its cost and its pieces' phones.
    best: list[tuple[float, list[str]]] = [(0, [])]
    for stop in range(1, len(letters) + 1):
        options = []
        for start, (cost, phones) in enumerate(best):
            piece = letters[start:stop]
            if piece in _SPELLINGS:
                options.append((cost + (piece != "$"), [*phones, _SPELLINGS[piece]]))
            elif len(piece) >= _SHORTEST_STEM and piece in cmu_dictionary():
                options.append((cost + 1.5, [*phones, cmu_dictionary()[piece][0]]))
        best.append(min(options))
    sounds = " ".join(best[-1][1]).split()
    return " ".join(sound for sound, _ in groupby(sounds))
