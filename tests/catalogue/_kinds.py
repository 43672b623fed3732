"""The kinds of argument, and the ways in which a careless user spoils each."""

import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ._checks import either, harmless, left_out, nothing, refused, same

_MICRO = 2.0**-20  # a power of two changes the unit without rounding
_OFFSET = 256.0


@dataclass(frozen=True)
class Case:
    """A spoilt value, its check, and the value to compare it with, if not the plain one."""

    label: str
    value: Any
    expect: Callable = harmless
    twin: Any = None


@dataclass(eq=False)
class Kind:
    value: Any

    def cases(self, rng):
        yield Case("empty", self.first(0), either(refused, nothing))
        yield Case("one row", self.first(1))
        yield Case("None", None)

    def first(self, count):
        return self.value[:count]


class Numbers(Kind):
    def __init__(self, value):
        super().__init__(np.asarray(value))

    def cases(self, rng):
        values = self.value
        yield from super().cases(rng)
        yield Case("non-contiguous", np.repeat(values[::-1], 2, axis=0)[::-2], same)
        yield Case("read-only", _read_only(values), same)
        integers, twin = self.as_integers()
        yield Case("integer", integers, same, twin)
        yield Case("as text", np.full(values.shape, "x"), refused)
        if values.ndim == 1:
            yield Case("as a row", values[np.newaxis], either(refused, same))
        else:
            yield Case("transposed", values.T, refused)
        gappy, zeroed, infinite = self.with_gap(rng, np.nan, 0, np.inf)
        yield Case("NaN", gappy, either(refused, left_out), zeroed)
        yield Case("infinite", infinite, either(refused, same), gappy)
        yield Case("all NaN", np.full_like(gappy, np.nan))
        if values.ndim <= 2:
            yield Case("pandas", _in_pandas(values), same)
            yield Case("nullable", _in_pandas(gappy).astype("Float64"), same, gappy)
        yield from self.unit_cases()

    def as_integers(self):
        """Return the values as integers, and the floats that those stand for."""
        return np.rint(self.value).astype(int), np.rint(self.value)

    def with_gap(self, rng, *fills):
        """Return copies in which a few rows of one column hold each of `fills`."""
        n_rows = len(self.value)
        start = rng.integers(n_rows // 4, n_rows // 2 + 1)
        where = (slice(start, start + 1 + n_rows // 100), *map(rng.integers, self.value.shape[1:]))
        copies = [self.value.astype(np.result_type(self.value, np.float32)) for _ in fills]
        for copy, fill in zip(copies, fills, strict=True):
            copy[where] = fill
        return copies

    def unit_cases(self):
        yield Case("constant", np.full_like(self.value, self.value.flat[0]))


class Features(Numbers):
    def as_integers(self):
        # Near the end of the type's range, so that any arithmetic in it overflows.
        counts = np.rint(self.value * (30000 / np.abs(self.value).max()))
        return counts.astype(np.int16), counts

    def unit_cases(self):
        # Two constants must give one answer, which then cannot be made of rounding errors.
        low, high = (np.full_like(self.value, level) for level in (0.1, 0.7))
        yield Case("constant", high, either(refused, partial(same, unit=7, noise=1e-5)), low)
        yield Case("in another unit", self.value * _MICRO, partial(same, unit=_MICRO))


class Signal(Features):
    def unit_cases(self):
        yield from super().unit_cases()
        raised = self.value + _OFFSET
        yield Case("with an offset", raised, partial(same, offset=_OFFSET), raised - _OFFSET)


class Audio(Numbers):
    def as_integers(self):
        counts = np.rint(self.value * 2**15).clip(-(2**15), 2**15 - 1)
        return counts.astype(np.int16), counts / 2**15

    def unit_cases(self):
        stereo = np.column_stack([self.value] * 2)
        yield Case("constant", np.full_like(self.value, 0.1))
        yield Case("silent", np.zeros_like(self.value))
        yield Case("stereo", stereo, same)
        yield Case("transposed", stereo.T, refused)
        yield Case(
            "in another unit", self.value * 2**15, either(refused, partial(same, unit=2**15))
        )


class Seconds(Numbers):
    def unit_cases(self):
        yield from super().unit_cases()
        yield Case("in milliseconds", self.value * 1000, refused)
        yield Case("reversed", self.value[::-1])
        yield Case("huge", np.append(self.value[:-1], 1e30))
        yield Case("hugely negative", np.append(-1e30, self.value[1:]))


class Labels(Kind):
    def cases(self, rng):
        items = list(self.value)
        yield from super().cases(rng)
        yield Case("constant", items[:1] * len(items))
        yield Case("read-only", _read_only(np.repeat(items, 2))[::2], same)
        yield Case("pandas", _in_pandas(items), same)
        yield Case("nullable", _in_pandas(items).convert_dtypes(), same)
        yield Case("categorical", _in_pandas(items).astype("category"), same)
        yield Case("as a column", np.array(items)[:, np.newaxis])
        at = rng.integers(len(items))
        yield Case("NaN", [*items[:at], np.nan, *items[at + 1 :]])
        yield Case("integer", list(range(len(items))))


class Text(Labels):
    def cases(self, rng):
        yield from super().cases(rng)
        yield Case("one string", " ".join(self.value), either(refused, same))
        yield Case("with a blank", ["", *list(self.value)[1:]])


class Table(Kind):
    def cases(self, rng):
        table, count = self.value, len(self.value)
        yield from super().cases(rng)
        yield Case("constant", table.iloc[[0] * count].reset_index(drop=True))
        yield Case("odd index", table.set_axis(np.arange(count)[::-1] // 2 + 5), same)
        yield Case("nullable", table.convert_dtypes(), same)
        yield Case("columns reversed", table.iloc[:, ::-1], same)
        yield Case("transposed", table.T, refused)
        yield Case("as an array", table.to_numpy(), either(refused, same))
        others = np.arange(count) != rng.integers(count)
        for name, column in table.items():
            yield Case(f"without {name}", table.drop(columns=name))
            gappy = table.assign(**{name: column.where(others)})
            yield Case(f"NaN in {name}", gappy)
            if column.dtype.kind == "f":
                infinite = table.assign(**{name: column.where(others, np.inf)})
                yield Case(f"infinite {name}", infinite, either(refused, same), gappy)
        if times := {name: table[name] * 1000 for name in ("onset", "offset") if name in table}:
            yield Case("in milliseconds", table.assign(**times), refused)
        if places := {name: table[name] / 1000 for name in "xyz" if name in table}:
            yield Case("in metres", table.assign(**places), refused)


class File(Kind):
    def cases(self, rng):
        path = Path(self.value)
        content = path.read_bytes()
        yield Case("as a string", str(path), same)
        yield Case("None", None)
        yield Case("absent", path.with_name(f"absent.{path.name}"), refused)
        for label, spoilt, expect in [
            ("empty", b"", either(refused, nothing)),
            ("random bytes", rng.bytes(1000), refused),
            ("cut short", content[: len(content) // 2], harmless),
        ]:
            other = path.with_name(f"spoilt.{path.name}")
            other.write_bytes(spoilt)
            yield Case(label, other, expect)


def option_cases(name, value, annotation):
    """Yield bad values for an argument that has no kind, going by its type."""
    types = (annotation, *typing.get_args(annotation))
    # Seeds and numbers of workers go to numpy and joblib as they are.
    if isinstance(value, bool) or name in ("rng", "n_jobs"):
        return
    if any(typing.get_origin(type_) is typing.Literal for type_ in types):
        yield Case("misspelt", "nonsense", refused)
    elif isinstance(value, Real) or (value is None and (int in types or float in types)):
        is_whole = float not in types and not isinstance(value, float)
        yield Case("NaN", np.nan, refused)
        yield Case("as text", "many", refused)
        yield Case("infinite", np.inf)
        yield Case("zero", 0)
        yield Case("negative", -3)
        yield Case("huge", 10**15 if is_whole else 1e30)
        yield Case("fractional", 2.5) if is_whole else Case("minute", 1e-30)
    elif _is_numbers(value):
        numbers = np.array(value, float)
        yield Case("NaN", (np.nan, *value[1:]), refused)
        yield Case("empty", ())
        yield Case("one number", value[0])
        yield Case("negated", -numbers)
        yield Case("huge", (*value[:-1], 1e30))


def _is_numbers(value):
    is_sequence = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    return is_sequence and len(value) > 0 and all(isinstance(item, Real) for item in value)


def _read_only(values):
    copy = np.array(values, order="F")
    copy.flags.writeable = False
    return copy


def _in_pandas(values):
    container = pd.Series if np.ndim(values) == 1 else pd.DataFrame
    return container(values, index=np.arange(len(values))[::-1] + 5)
