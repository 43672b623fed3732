"""A careless user gets the right answer or a clear refusal from every public function.

The calls and the cases are in the catalogue. CORTALIGN_TEST_SEED draws other data and gaps.
"""

import inspect
import os
from functools import cache

import numpy as np
import pytest
from catalogue import ENTRIES, EXEMPT, Signal, Study, call, load_topics
from catalogue._entries import Entry
from catalogue._trials import faults_of

import cortalign as ca

BROKEN_TOPICS = load_topics()


@cache
def tiny_study(seconds):
    return Study(seconds, is_tiny=True, seed=int(os.environ.get("CORTALIGN_TEST_SEED", 0)))


@pytest.mark.parametrize(
    "entry",
    [*ENTRIES, *BROKEN_TOPICS.values()],
    ids=[*(f"{e.topic}-{e.label}" for e in ENTRIES), *(f"{t}-import" for t in BROKEN_TOPICS)],
)
def test_spoilt_call(entry):
    if isinstance(entry, str):
        pytest.fail(entry, pytrace=False)
    for package in entry.needs:
        pytest.importorskip(package)
    if faults := faults_of(entry, tiny_study(entry.tiny)):
        pytest.fail("\n".join(faults), pytrace=False)


def test_every_public_function_has_an_entry():
    public = {
        f"{topic}.{name}"
        for topic in ca.__all__
        for name in getattr(getattr(ca, topic), "__all__", ())
        if inspect.isfunction(getattr(getattr(ca, topic), name))
    }
    assert not sorted(public - {entry.name for entry in ENTRIES} - set(EXEMPT))
    assert set(EXEMPT) <= public


def power(signal):
    return ca.preprocessing.zscore(signal) ** 2


PLANTED_FAULTS = {
    "signal NaN: was accepted and was silently taken": lambda signal: power(np.nan_to_num(signal)),
    "signal integer: changed": lambda signal: power(signal * signal),
    "signal in another unit: changed": lambda signal: power(signal) + signal + 1,
    "signal transposed: was accepted": lambda signal: np.abs(signal),
    "signal None: TypeError": lambda signal: power(signal[:, :2]),
    "signal constant: invalid value": lambda signal: (signal - signal) / np.ptp(signal, axis=0),
    "the plain call: changed its": lambda signal: np.negative(signal, out=signal),
}


@pytest.mark.parametrize("complaint", ["", *PLANTED_FAULTS])
def test_planted_faults_are_found(complaint, monkeypatch):
    monkeypatch.setattr(ca, "planted", PLANTED_FAULTS.get(complaint, power), raising=False)
    entry = Entry("", "planted", lambda d: call(Signal(d.raw)))
    faults = faults_of(entry, tiny_study(1))
    assert any(fault.startswith(complaint) for fault in faults) if complaint else not faults
