"""Put one entry through every case, and list what goes wrong."""

import dis
import inspect
import signal
import sys
import time
import traceback
import warnings
from contextlib import contextmanager
from copy import deepcopy
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import psutil

import cortalign

from ._checks import Outcome, arrays_of, changed, harmless, refused
from ._entries import unwrapped, wrapped
from ._kinds import Audio, Case, File, option_cases

_PACKAGE = str(Path(cortalign.__file__).parent)
_PROCESS = psutil.Process()
_PATIENCE = 3  # seconds of processor time, beyond a few plain calls
_SPARE_BYTES = 2 * 10**9
_FEWEST_WORDS = 4


class TooSlow(BaseException):
    pass


def faults_of(entry, study):
    """Return a line for each case that goes wrong."""
    arguments = entry.arguments(study)
    start = time.process_time()
    plain = _attempt(entry, arguments, {}, None)
    if plain.fault or plain.refusal:
        return [f"the plain call: {plain.fault or plain.refusal}"]
    seconds = _PATIENCE + 3 * (time.process_time() - start)

    faults, unused = [], set(entry.excuse)
    for label, expect, changes, twin_changes in _trials(entry, arguments, study.seed):
        if excuses := {pattern for pattern in entry.excuse if fnmatchcase(label, pattern)}:
            expect, unused = harmless, unused - excuses
        got = _attempt(entry, arguments, changes, seconds)
        twin = plain
        if twin_changes and expect is not harmless and not got.fault:
            twin = _attempt(entry, arguments, twin_changes, seconds)
        if complaint := got.fault or twin.fault or expect(got, twin):
            faults.append(f"{label}: {complaint}")
    return faults + [f"{pattern}: is excused, but is no case" for pattern in unused]


def is_refusal(error):
    """Tell whether cortalign raised the error on purpose, rather than numpy in one of its lines."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    return (
        isinstance(error, ValueError | TypeError | FileNotFoundError)
        and code.co_filename.startswith(_PACKAGE)
        and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
        and len(str(error).split()) >= _FEWEST_WORDS
    )


def close_figures():
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


def _trials(entry, arguments, seed):
    """Yield each case's label, its check, and the changes that make its call and its twin's.

    Changes map a kind, or the name of an argument that has none, to its new value.
    """
    parameters = inspect.signature(entry.function).parameters
    everything = wrapped(arguments)
    values = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    for name, value in (values | arguments).items():
        if kinds := wrapped(value):
            target = kinds[0]
            cases = target.cases(np.random.default_rng(seed))
            yield from _row_trials(name, target, everything)
        else:
            target = name
            cases = [*option_cases(name, value, getattr(parameters.get(name), "annotation", None))]
            if name in parameters and name not in values and name != "model":
                cases.append(Case("None", None))
            if name == "fs" and any(isinstance(kind, Audio) for kind in everything):
                cases.append(Case("in kHz", value / 1000, refused))
        for case in cases:
            twin = None if case.twin is None else {target: case.twin}
            yield f"{name} {case.label}", case.expect, {target: case.value}, twin


def _row_trials(name, kind, everything):
    """Arguments of one length belong together, so cut one of them, and cut them all."""
    if isinstance(kind, File):
        return
    rows = len(kind.value)
    alike = [k for k in everything if not isinstance(k, File) and len(k.value) == rows]
    if len(alike) > 1:
        yield f"{name} half as long", refused, {kind: kind.first(rows // 2)}, None
        for count in (0, 1) if kind is alike[0] else ():
            changes = {other: other.first(count) for other in alike}
            yield f"{name} and its like cut to {count}", harmless, changes, None


def _attempt(entry, arguments, changes, seconds):
    given = unwrapped(arguments, lambda k: changes[k] if k in changes else deepcopy(k.value))
    given |= {name: value for name, value in changes.items() if isinstance(name, str)}
    before = arrays_of(given, "argument")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with limits(seconds, _SPARE_BYTES):
                result = entry.function(**given)
            arrays = arrays_of(entry.view(result, given) if entry.view else result)
        except (Exception, TooSlow) as error:
            if not is_refusal(error):
                return Outcome(fault=describe(error))
            arrays, refusal = {}, str(error)[:200]
        else:
            refusal = ""
        finally:
            close_figures()
    if names := changed(before, arrays_of(given, "argument")):
        return Outcome(fault=f"changed its {names[0]}")
    for item in caught:
        if issubclass(item.category, RuntimeWarning):
            return Outcome(fault=f"{item.message} at {Path(item.filename).name}:{item.lineno}")
    warned = any(item.category is cortalign.CortalignWarning for item in caught)
    return Outcome(arrays, warned, refusal)


def describe(error):
    frames = traceback.extract_tb(error.__traceback__)
    last = ([frame for frame in frames if frame.filename.startswith(_PACKAGE)] or frames)[-1]
    return f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}: {error!s:.150}"


@contextmanager
def limits(seconds, spare_bytes):
    """Turn a hang or a huge allocation into an exception, on Linux."""
    if seconds is None or sys.platform != "linux":
        yield
        return
    import resource

    def stop(*_):
        raise TooSlow(f"still running after {seconds:.0f} s")

    memory = resource.getrlimit(resource.RLIMIT_AS)
    ceiling = _PROCESS.memory_info().vms + spare_bytes
    handler = signal.signal(signal.SIGPROF, stop)
    resource.setrlimit(resource.RLIMIT_AS, (ceiling, memory[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, memory)
        signal.signal(signal.SIGPROF, handler)
