"""Raw recordings to high gamma."""

from functools import lru_cache, partial

import numpy as np
import pandas as pd
import soxr

import cortalign as ca

from . import Labels, Seconds, Signal, Table, call, entry

SHORT = {"tiny": 4}
PER_RUN = "Each run gets its own medians, from thousands of rows however short it is."


def raw(d, *others, **options):
    return call(Signal(d.raw), *others, **options)


def timed(d, *others, **options):
    return raw(d, *others, fs=d.fs_raw, **options)


def chain(d, **options):
    return timed(d, line_freq=60, names=Labels(d.names), **options)


def stretches(d):
    onsets = np.arange(0.5, d.seconds - 1, 1.5)
    electrodes = np.resize(d.names, len(onsets))
    return pd.DataFrame({"onset": onsets, "offset": onsets + 0.2, "electrode": electrodes})


def trials(d):
    onsets = np.arange(d.seconds - 1.0)
    return timed(d, Seconds(onsets), Seconds(onsets + 1))


def with_faults(d, **options):
    signal = d.raw.copy()
    signal[:, 1] *= 16
    signal[256:768, 2] = 0
    return call(Signal(signal), names=Labels(d.names), **options)


def mixed(d):
    """Sources with heavy tails, since Gaussian ones cannot be unmixed."""
    return d.raw**3 @ (np.eye(d.n_electrodes, dtype=np.float32) + 0.25)


@lru_cache(1)
def ica(d):
    fitted = ca.preprocessing.fit_ica(mixed(d)[:20000], fs=d.fs_raw, n_components=3)
    fitted.exclude = [0]
    return fitted


def unmixing(fitted, arguments):
    return fitted.get_components() * fitted.pre_whitener_


entry("preprocessing.high_gamma", timed, **SHORT)
entry("preprocessing.high_gamma", partial(timed, method="butterworth"), variant="iir", **SHORT)
entry("preprocessing.remove_line_noise", partial(timed, line_freq=60), **SHORT)
entry("preprocessing.despike", timed, note=PER_RUN, **SHORT)
entry(
    "preprocessing.despike",
    partial(timed, interpolate=True),
    variant="bridged",
    note=PER_RUN,
    **SHORT,
)
entry("preprocessing.resample", partial(timed, fs_out=100), **SHORT)
entry("preprocessing.smooth", timed, **SHORT)
entry("preprocessing.trim", partial(timed, seconds=1), **SHORT)
entry("preprocessing.zscore", raw, **SHORT)
entry("preprocessing.detrend", raw, **SHORT)
entry(
    "preprocessing.cut_runs",
    trials,
    excuse={"signal infinite": "The runs are views, which hold what the signal holds."},
    **SHORT,
)
entry(
    "preprocessing.mark_bad",
    lambda d: timed(d, stretches=Table(stretches(d)), names=d.names),
    excuse={"stretches empty": "A clean recording has no bad stretches."},
    **SHORT,
)
entry(
    "preprocessing.common_average",
    lambda d: raw(d, groups=Labels(np.arange(d.n_electrodes) % 2)),
    note=PER_RUN,
    **SHORT,
)
entry(
    "preprocessing.bipolar", lambda d: raw(d, [("G1", "G2"), ("G2", "G3")], names=d.names), **SHORT
)
entry("preprocessing.bipolar_pairs", lambda d: call(Labels(d.names), grids={"G": 8}))
entry("preprocessing.find_bad_channels", with_faults, note=PER_RUN, **SHORT)
entry("preprocessing.find_bad_stretches", lambda d: with_faults(d, fs=d.fs_raw), **SHORT)
entry("preprocessing.preprocess_keshishian", chain, **SHORT)
entry("preprocessing.preprocess_goldstein", lambda d: chain(d, **d.if_tiny(trim=0.1)), **SHORT)
entry(
    "preprocessing.fit_ica",
    lambda d: call(Signal(mixed(d)), fs=d.fs_raw),
    view=unmixing,
    needs="mne",
    **SHORT,
)
entry("preprocessing.ica_sources", lambda d: raw(d, ica(d)), needs="mne", **SHORT)
entry("preprocessing.remove_components", lambda d: raw(d, ica(d)), needs="mne", **SHORT)


def with_bleed(d):
    sound = np.resize(soxr.resample(d.audio, d.fs_audio, d.fs_raw), len(d.raw))
    signal = d.raw.copy()
    signal[:, 0] += signal.std() * sound / sound.std()
    return signal, sound


def bleeding(d):
    return call(*map(Signal, with_bleed(d)), fs=d.fs_raw, fs_microphone=d.fs_raw)


@lru_cache(1)
def contamination(d):
    rates = {"fs": d.fs_raw, "fs_microphone": d.fs_raw}
    return ca.preprocessing.acoustic_contamination(*with_bleed(d), **rates)


def pulses(d):
    return call(
        Signal(np.arange(len(d.raw)) % 500 // 450 + 0.01 * d.noise(len(d.raw))), fs=d.fs_raw
    )


entry("preprocessing.acoustic_contamination", bleeding, tiny=16)
entry("preprocessing.find_triggers", pulses, **SHORT)
