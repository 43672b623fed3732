"""Line up two versions of a text by the phrases that they share."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

# Single words match by chance too often; a phrase of this many seldom does.
_PHRASE = 4
# A phrase that is repeated more often than this says little, and its matches grow as a square.
_MOST_REPEATS = 200

Pair = tuple[int, int]


def shared_words(first: Sequence[Hashable], second: Sequence[Hashable]) -> list[Pair]:
    """Return the positions, rising in both texts, of the most words that lie in shared phrases."""
    length = min(_PHRASE, len(second))
    positions = defaultdict(list)
    for position, phrase in enumerate(_phrases(second, length)):
        positions[phrase].append(position)
    pairs = {
        (at + k, position + k)
        for at, phrase in enumerate(_phrases(first, length))
        if len(positions[phrase]) <= _MOST_REPEATS
        for position in positions[phrase]
        for k in range(length)
    }
    return longest_chain(sorted(pairs, key=lambda pair: (pair[0], -pair[1])))


def _phrases(words: Sequence[Hashable], length: int) -> Iterator[tuple[Hashable, ...]]:
    return zip(*(words[k:] for k in range(length)), strict=False)


def longest_chain(pairs: Iterable[Pair]) -> list[Pair]:
    """Return the largest subset in which both members rise (Hunt and Szymanski's method).

    The pairs come with their first members rising and, where those tie, their second falling.
    """
    # ends[n] is the pair that ends a chain of n + 1 on the lowest second member.
    ends: list[Pair] = []
    previous = {}
    for pair in pairs:
        n = bisect_left(ends, pair[1], key=lambda end: end[1])
        if n == len(ends) or pair[1] < ends[n][1]:
            previous[pair] = ends[n - 1] if n else None
            ends[n : n + 1] = [pair]
    chain, link = [], ends[-1] if ends else None
    while link:
        chain.append(link)
        link = previous[link]
    return chain[::-1]
