"""English lexicons, from the usual research tables or from installed packages."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from .. import io
from .._core.optional import require
from .lexicon import Lexicon, checked, word_counts

_NEGATED = (
    "ain aren couldn didn doesn don hadn hasn haven isn mightn mustn needn oughtn shan shouldn "
    "wasn weren won wouldn"
)
_HOSTS_OF_CLITIC = {
    "m": "i",
    "re": "you we they",
    "ve": "i you we they",
    "ll": "i you he she it we they",
    "d": "i you he she we they",
    "s": "it that he she what there here let who where how",
}


def english_lexicon(cmudict: Any = None, subtlex: Any = None) -> Lexicon:
    """Return a lexicon of American English. With no arguments it needs no download.

    SUBTLEX-US splits words at the apostrophe: it has no "don't", and counts "don", "t" and "s"
    among the commonest words. Those counts are given back to the contractions, by an estimate.
    ``Lexicon(pronunciations, frequencies)`` takes them as they stand.

    Parameters
    ----------
    cmudict : path or mapping, optional
        The CMU Pronouncing Dictionary. By default, the copy that comes with pocketsphinx.
    subtlex : path or mapping, optional
        The word counts of SUBTLEX-US. By default wordfreq's rates stand in for them; these mix
        subtitles with written text.

    Returns
    -------
    Lexicon
    """
    if cmudict is None and subtlex is None:
        return _default_lexicon()
    if cmudict is None:
        cmudict = _bundled_dictionary()
    elif isinstance(cmudict, str | os.PathLike):
        cmudict = io.read_cmudict(cmudict)
    if subtlex is None:
        return Lexicon(cmudict, _bundled_rates())
    if isinstance(subtlex, str | os.PathLike):
        subtlex = io.read_subtlex(subtlex)
    return Lexicon(cmudict, _rejoin_contractions(word_counts(subtlex)))


def lexicon_or_english(lexicon: Any) -> Lexicon:
    """Return the user's `lexicon`, or the default one for None."""
    return _default_lexicon() if lexicon is None else checked(lexicon)


@functools.cache
def _default_lexicon() -> Lexicon:
    return Lexicon(_bundled_dictionary(), _bundled_rates())


def _bundled_dictionary() -> Mapping[str, Any]:
    sphinx = require("pocketsphinx", "lexicon")
    return io.read_cmudict(sphinx.get_model_path("en-us/cmudict-en-us.dict"))


def _bundled_rates() -> Mapping[str, float]:
    return require("wordfreq", "lexicon").get_frequency_dict("en")


def _rejoin_contractions(counts: dict[str, float]) -> dict[str, float]:
    """Move the counts of the pieces of contractions to the whole words, in place."""
    if "don't" in counts or "didn" not in counts:
        return counts
    # Nearly every "don", "won" and "haven" is half a negation; the words themselves are left with
    # no count. The "t" that no such stem accounts for belongs to "can't".
    negations = {f"{stem}'t": counts.pop(stem, 0) for stem in _NEGATED.split()}
    _attach(counts, "t", ["can"], counts.pop("t", 0) - sum(negations.values()))
    counts |= negations
    for clitic, hosts in _HOSTS_OF_CLITIC.items():
        _attach(counts, clitic, hosts.split(), counts.pop(clitic, 0))
    return counts


def _attach(counts: dict[str, float], clitic: str, hosts: list[str], count: float) -> None:
    """Share a clitic's `count` among its hosts, in proportion to their own counts."""
    total = sum(counts.get(host, 0) for host in hosts)
    if 0 < count < total:
        for host in filter(counts.__contains__, hosts):
            counts[f"{host}'{clitic}"] = counts[host] * count / total
            counts[host] -= counts[f"{host}'{clitic}"]
