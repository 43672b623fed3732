"""The register of entries."""

import importlib
import inspect
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from operator import attrgetter
from pathlib import Path

import cortalign

from ._kinds import Kind
from ._study import SMALL_SECONDS, TINY_SECONDS

ENTRIES = []
EXEMPT = {}


@dataclass(frozen=True)
class Entry:
    topic: str
    name: str
    build: Callable
    variant: str = ""
    tiny: float = TINY_SECONDS
    small: float = SMALL_SECONDS
    excuse: Mapping = field(default_factory=dict)
    view: Callable | None = None
    note: str = ""
    needs: tuple = ()

    @property
    def label(self):
        return f"{self.name}:{self.variant}" if self.variant else self.name

    @property
    def function(self):
        return attrgetter(self.name)(cortalign)

    def arguments(self, study):
        """Return the call's arguments by name, still wrapped in their kinds."""
        positional, keywords = self.build(study)
        names = inspect.signature(self.function).parameters
        return dict(zip(names, positional, strict=False)) | keywords


def call(*positional, **keywords):
    """Write the arguments as in a call of the function."""
    return positional, keywords


def entry(name, build, *, needs=(), **options):
    """Enter a public function.

    name : such as "stats.fdr".
    build : study -> call(...).
    variant : tells apart several entries of one function, such as an option with its own path.
    tiny, small : the study's seconds in the test and in the sweep, whose large size is ten times
        `small`. Shorten `small` only where a large call would take over a few seconds.
    excuse : case label (* matches anything) -> why the case's usual expectation does not apply.
    view : (result, arguments) -> what to compare, for results other than arrays, tables,
        dataclasses, axes and containers of these; for instance the file that was written.
    needs : optional packages, without which the entry is skipped.
    note : why the job itself needs a gap that the sweep flags; printed under its table.
    """
    topic = inspect.currentframe().f_back.f_globals["__name__"].rpartition(".")[2]
    needs = (needs,) if isinstance(needs, str) else tuple(needs)
    ENTRIES.append(Entry(topic, name, build, needs=needs, **options))


def exempt(name, reason):
    """Say why a public function has no entry."""
    EXEMPT[name] = reason


@cache
def load_topics():
    """Import every topic, and return the traceback of each one that fails."""
    broken = {}
    for path in sorted(Path(__file__).parent.glob("[a-z]*.py")):
        try:
            importlib.import_module(f"{__package__}.{path.stem}")
        except Exception:
            broken[path.stem] = traceback.format_exc()
    return broken


def wrapped(value):
    """List the kinds in an argument."""
    if isinstance(value, Kind):
        return [value]
    if type(value) in (dict, list, tuple):
        items = value.values() if isinstance(value, dict) else value
        return [kind for item in items for kind in wrapped(item)]
    return []


def unwrapped(value, convert=attrgetter("value")):
    """Replace each kind in an argument by ``convert(kind)``."""
    if isinstance(value, Kind):
        return convert(value)
    if type(value) is dict:
        return {key: unwrapped(item, convert) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(unwrapped(item, convert) for item in value)
    return value
