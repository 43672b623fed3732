"""One valid call of every public function, for the careless-user test and the timing sweep.

    pytest tests/test_careless.py -k "[preprocessing-"     # one topic, or -k high_gamma
    python benchmarks/sweep.py preprocessing --cpu --quick

Each module here without an underscore is a topic, and is found automatically. Every topic is
imported on every run, so import heavy packages inside functions. An entry names a function, and
builds a call from a `Study` (see _study.py), which has the data at the size that is wanted::

    from catalogue import Features, Seconds, Signal, call, entry

    entry("preprocessing.high_gamma", lambda d: call(Signal(d.raw), fs=d.fs_raw), tiny=4)
    entry(
        "regression.encode_words",
        lambda d: call(Features(d.features), Signal(d.signal), Seconds(d.onsets), fs=d.fs,
                       **d.if_tiny(lags=[0, 0.1], folds=3, n_components=3)),
    )

Wrap each data argument in its kind, which decides how it is spoilt (see _kinds.py):

==========  ========================================================================
Signal      (times, electrodes); its unit and offset must not matter; NaN is missing
Features    (words or times, features); its unit must not matter
Audio       (samples,) floats within ±1
Seconds     times of events; milliseconds must be refused
Numbers     any other numeric array, such as p-values
Text        a list of words or phones
Labels      a label, name or flag per row
Table       a DataFrame; ``onset`` and ``offset`` are seconds; ``x``, ``y``, ``z`` mm
File        the path of a file to read; write it to ``d.folder``
==========  ========================================================================

Kinds may sit inside a dict or list, as in ``{"a": Features(x), "b": Features(y)}``; the first is
spoilt. Anything else is passed as it is. Numeric options, given or default, and options with a
`Literal` type get bad values with no wrapping. Build fitted results and tiny random models in a
function of the study under ``functools.lru_cache(1)``. A tiny call is made about a hundred times,
so keep it near 10 ms, with ``tiny=`` and ``d.if_tiny``.

Whatever the case, the function may not hang, change its input, let numpy warn, or raise anything
but a ValueError or TypeError from a ``raise`` of its own. Most cases expect more (see _checks.py).
Where that is wrong for a function, copy the case's label from the failure and give the reason::

    excuse={"onsets in milliseconds": "There is no recording to compare them with."}

For the usual faults, _core.checks has `sampling_rate`, `item_list` and `whole_number(maximum=)`.

The sweep also sends the call through lists of runs, memory maps and missing stretches, by
converting the wrapped arguments. It passes over a route that the function refuses.
"""

from ._entries import ENTRIES, EXEMPT, call, entry, exempt, load_topics
from ._kinds import Audio, Features, File, Labels, Numbers, Seconds, Signal, Table, Text
from ._study import Study

__all__ = [
    "ENTRIES",
    "EXEMPT",
    "Audio",
    "Features",
    "File",
    "Labels",
    "Numbers",
    "Seconds",
    "Signal",
    "Study",
    "Table",
    "Text",
    "call",
    "entry",
    "exempt",
    "load_topics",
]
