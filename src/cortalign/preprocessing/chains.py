"""Each paper's preprocessing in one call, in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Array, Names, one_of, positive_number
from .._core.messages import listing, warn
from .._core.runs import per_run
from .components import artefact_matrix, ica_record, unmixed
from .contamination import Treatment, screened
from .envelopes import MEASURES, FilterBank, Measure, design_bank, envelope
from .inputs import Channels, Input, Signals, level, survey, timed_input
from .line_noise import check_line_freq, notched
from .quality import stretch_faults
from .references import (
    NO_GROUP,
    Pairs,
    average_members,
    average_record,
    averaged,
    group_labels,
    named_by_pair,
    pair_columns,
    paired,
)
from .resampling import decimated, hamming_kernel, high_pass_kernel, output_rate
from .scaling import standardised
from .segments import Unfilled, bad_spans, check_trim, marked, marks_record, trimmed
from .spikes import Despiker
from .streams import Stream, collect, filtered

Reference = Literal["average"] | Pairs | None

_GOLDSTEIN_TRIM = 3000 / 512


@per_run
def preprocess_keshishian(
    signal: Any,
    *,
    fs: float | None = None,
    line_freq: float | None = None,
    band: tuple[float, float] = (70, 150),
    fs_out: float = 100,
    reference: Reference = None,
    groups: ArrayLike | None = None,
    bad_channels: Channels = (),
    bad_stretches: Any = None,
    microphone: Any = None,
    fs_microphone: float | None = None,
    contaminated: Treatment = "nan",
    names: Names | None = None,
    n_jobs: int = -1,
    progress: bool = True,
) -> Signals:
    """Go from a raw recording to z-scored high gamma, as Keshishian et al. do.

    The steps are `remove_line_noise`, the reference if one is asked for, `high_gamma` with its
    Gaussian filter bank, and `zscore`. The recording is read a block at a time.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The raw runs: arrays, memory maps or lazily read recordings.
    fs : float, optional
        The sampling rate in Hz, unless `signal` carries it.
    line_freq : float, optional
        The mains frequency where the recording was made, 50 or 60 Hz, unless its file states it; 0
        if it is already gone.
    band : (float, float)
        The band's edges, in Hz.
    fs_out : float
        The result's rate, in Hz. Its sample k lies at k / `fs_out` seconds.
    reference : "average", list of pairs, or None
        As in `common_average`, or in `bipolar`, which gives a column per pair.
    groups : array, shape (electrodes,), optional
        Each electrode's group, for the average reference.
    bad_channels : list of str or int
        Channels that become NaN and stay out of the reference.
    bad_stretches : DataFrame, list of (onset, offset), "auto" or None
        As in `mark_bad`. "auto" runs `find_bad_stretches`, and warns of what it finds.
    microphone, fs_microphone : optional
        As in `acoustic_contamination`, which runs first if there is a microphone: this one, or a
        channel that is named like ``Mic`` or ``Audio``.
    contaminated : {"nan", "keep", "ignore"}
        Make the electrodes into which sound bleeds NaN, before any reference; only warn of them;
        or skip the test.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.
    n_jobs : int
        Threads; -1 is one per core.
    progress : bool
        Show a progress bar when the work is slow.

    Returns
    -------
    float32 Signal, shape (round(times × fs_out / fs), electrodes), or a list of them
        It carries its rate, its columns' names, and a record of every step.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> raw = np.random.default_rng(0).standard_normal((20_000, 4))  # 20 s at 1 kHz
    >>> ca.preprocessing.preprocess_keshishian(raw, fs=1000, line_freq=60).shape
    (2000, 4)
    """
    recording = timed_input(signal, fs, names)
    bank = design_bank(band, "gaussian", recording.fs)
    screen = partial(screened, recording, microphone, fs_microphone, treatment=contaminated)
    cleaning = _Cleaning(line_freq, reference, groups, bad_channels, bad_stretches, screen)
    envelopes, record = _clean_envelopes(
        recording, cleaning, bank, "amplitude", fs_out, n_jobs, progress
    )
    outputs = collect(standardised(envelopes), n_jobs=n_jobs)
    return envelopes.result(
        outputs, "preprocess_keshishian", **record, band=band, method="gaussian"
    )


@per_run
def preprocess_goldstein(
    signal: Any,
    *,
    fs: float | None = None,
    line_freq: float | None = None,
    band: tuple[float, float] = (75, 200),
    fs_out: float = 100,
    measure: Measure = "power",
    spike_threshold: float | None = 4.0,
    spikes: Literal["fill", "nan", "bridge"] = "fill",
    ica: Any = None,
    reference: Reference = "average",
    groups: ArrayLike | None = None,
    bad_channels: Channels = (),
    bad_stretches: Any = "auto",
    microphone: Any = None,
    fs_microphone: float | None = None,
    contaminated: Treatment = "nan",
    smoothing: float | None = 0.05,
    trim: float = _GOLDSTEIN_TRIM,
    names: Names | None = None,
    n_jobs: int = -1,
    progress: bool = True,
) -> Signals:
    """Go from a raw recording to smoothed, z-scored broadband power, as Goldstein et al. do.

    The steps are `mark_bad`, `despike`, `remove_line_noise`, `remove_components`, the reference,
    `high_gamma` with one Butterworth band, `zscore`, `smooth` and `trim`. The recording is read a
    block at a time.

    Parameters
    ----------
    signal, fs, line_freq, band, fs_out
        As in `preprocess_keshishian`. Goldstein et al. stayed at 512 Hz.
    measure : {"amplitude", "power", "log"}
        As in `high_gamma`.
    spike_threshold : float or None
        As in `despike`, in interquartile ranges; None leaves spikes in.
    spikes : {"fill", "nan", "bridge"}
        Leave spikes out of every step, and give the power its mean there; or leave that NaN, which
        suits a TRF but costs a word-locked analysis every word within reach. "bridge" interpolates
        the raw signal, as the paper does: the notch and the reference can turn that into a burst.
    ica : mne.preprocessing.ICA, optional
        Its ``exclude`` components are removed.
    reference, groups, bad_channels, bad_stretches, microphone, fs_microphone, contaminated
        As in `preprocess_keshishian`.
    smoothing : float or None
        The width of the Hamming window, in seconds.
    trim : float
        Seconds to set to NaN at each end of a run; by default the paper's 3,000 samples at 512 Hz.
    names, n_jobs, progress
        As in `preprocess_keshishian`.

    Returns
    -------
    float32 Signal, shape (round(times × fs_out / fs), electrodes), or a list of them
        It carries its rate, its columns' names, and a record of every step.

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> raw = np.random.default_rng(0).standard_normal((20_000, 4))  # 20 s at 1 kHz
    >>> raw[10_000, 2] = 50
    >>> power = ca.preprocessing.preprocess_goldstein(raw, fs=1000, line_freq=60)
    >>> power.shape, bool(np.nanmax(power[990:1010, 2]) < 3)  # at 100 Hz; the spike is gone
    ((2000, 4), True)
    """
    recording = timed_input(signal, fs, names)
    bank = design_bank(band, "butterworth", recording.fs)
    one_of(measure, "measure", MEASURES)
    one_of(spikes, "spikes", ("fill", "nan", "bridge"))
    trim = check_trim(recording, trim, "trim")
    if smoothing is not None:
        kernel = hamming_kernel(recording, smoothing, output_rate(recording, fs_out), "smoothing")
    despiker = None
    if spike_threshold is not None:
        threshold = positive_number(spike_threshold, "spike_threshold")
        despiker = Despiker(recording, threshold, interpolate=spikes == "bridge")
    screen = partial(screened, recording, microphone, fs_microphone, treatment=contaminated)
    cleaning = _Cleaning(
        line_freq, reference, groups, bad_channels, bad_stretches, screen, despiker, ica
    )
    envelopes, record = _clean_envelopes(
        recording, cleaning, bank, measure, fs_out, n_jobs, progress
    )
    if despiker is not None:
        despiker.report()
        if spikes == "fill":
            despiker.fill(envelopes, _sources(recording, reference))
    streams = standardised(envelopes)
    if smoothing is not None:
        streams = [filtered(stream, kernel) for stream in streams]
    return envelopes.result(
        collect([trimmed(run, trim) for run in streams], n_jobs=n_jobs),
        "preprocess_goldstein",
        **record,
        band=band,
        method="butterworth",
        spike_threshold=spike_threshold,
        spikes=spikes,
        ica=None if ica is None else ica_record(ica),
        smoothing=smoothing,
        trim=trim,
    )


@dataclass(frozen=True)
class _Cleaning:
    """What is done to the raw signal, as the user gave it."""

    line_freq: float | None
    reference: Reference
    groups: ArrayLike | None
    bad_channels: Channels
    bad_stretches: Any
    screen: Callable[..., tuple[Array, dict[str, Any] | None]]
    despiker: Despiker | None = None
    ica: Any = None


def _clean_envelopes(
    recording: Input,
    cleaning: _Cleaning,
    bank: FilterBank,
    measure: Measure,
    fs_out: float,
    n_jobs: int,
    progress: bool,
) -> tuple[Input, dict[str, Any]]:
    """Compute the envelope of each cleaned run, and record what was done."""
    fs_out = output_rate(recording, fs_out)
    unfilled = [Unfilled(run, recording.fs) for run in recording.runs]
    streams, columns, record = _cleaned(
        replace(recording, runs=[*unfilled]), cleaning, bank, n_jobs, progress
    )
    streams = [envelope(stream, bank, measure, fs_out) for stream in streams]
    runs = collect(streams, n_jobs=n_jobs, progress=progress, label="Preprocessing")
    for index, run in enumerate(unfilled):
        run.report(recording.run_label(index))
    record |= {"fs": recording.fs, "fs_out": fs_out, "measure": measure}
    return replace(columns, runs=list(runs), fs=fs_out), record


def _cleaned(
    recording: Input, cleaning: _Cleaning, bank: FilterBank, n_jobs: int, progress: bool
) -> tuple[list[Stream], Input, dict[str, Any]]:
    """Stream each run decimated and cleaned, name the columns, and record the steps.

    Decimating first leaves the band as it is, and makes every later step several times cheaper.
    """
    bad = recording.mask(cleaning.bad_channels, "bad_channels")
    labels, pairs = _reference_plan(recording, cleaning, bad)
    line_freq = 0 if cleaning.line_freq == 0 else check_line_freq(recording, cleaning.line_freq)
    artefacts = None if cleaning.ica is None else artefact_matrix(recording, cleaning.ica)
    bleeding, contamination = cleaning.screen(bad=bad, n_jobs=n_jobs)
    blanked = bad | bleeding
    stretches = cleaning.bad_stretches
    if isinstance(stretches, str):
        one_of(stretches, "bad_stretches, if a string,", ["auto"])
        stretches = _found_stretches(recording, blanked, n_jobs, progress)
    spans = bad_spans(recording, np.flatnonzero(blanked), stretches, "bad_stretches")

    needs_survey = labels is not None or cleaning.despiker is not None
    surveys = [survey(run) for run in recording.runs] if needs_survey else []
    members = None
    if labels is not None:
        members = average_members(recording, surveys, np.where(bleeding, NO_GROUP, labels))
    centred = np.zeros(len(recording.names))
    streams = []
    for index, run in enumerate(recording.runs):
        offset = np.nan_to_num(surveys[index].median) if surveys else level(run)
        stream = decimated(run, recording.fs, bank.highest, offset)
        stream = marked(stream, spans[index], recording.fs)
        if cleaning.despiker is not None:
            stream = cleaning.despiker.despiked(stream, centred, surveys[index].iqr)
        if line_freq:
            stream = notched(stream, line_freq)
        if members is not None or artefacts is not None:
            # Or an electrode that drops out would leave its slow drift as a step in the rest.
            stream = filtered(stream, high_pass_kernel(bank.low, stream.fs))
        if artefacts is not None:
            stream = unmixed(stream, artefacts, centred)
        if members is not None:
            stream = averaged(stream, members[index], centred)
        streams.append(stream if pairs is None else paired(stream, pairs))
    record = {
        "line_freq": line_freq,
        "reference": cleaning.reference if pairs is None else "bipolar",
        **({} if members is None else average_record(recording, members, blanked)),
        **marks_record(recording, np.flatnonzero(blanked), spans),
        "bad_channels": recording.names[bad],
        "contamination": contamination,
        "found_bad_stretches": isinstance(cleaning.bad_stretches, str),
    }
    return streams, recording if pairs is None else named_by_pair(recording, pairs), record


def _sources(recording: Input, reference: Reference) -> Array:
    """Return the electrodes that each column of the result stands for."""
    if reference is None or isinstance(reference, str):
        return np.arange(len(recording.names))[:, np.newaxis]
    return pair_columns(recording, reference, "reference")


def _reference_plan(
    recording: Input, cleaning: _Cleaning, bad: Array
) -> tuple[Array | None, Array | None]:
    """Return the groups of an average reference and the columns of a bipolar one, or None."""
    reference = cleaning.reference
    if isinstance(reference, str):
        if reference != "average":
            raise ValueError(
                "reference must be 'average', None, or pairs such as bipolar_pairs(names) gives, "
                f"but got {reference!r}."
            )
        return group_labels(recording, cleaning.groups, bad), None
    if cleaning.groups is not None:
        raise ValueError("groups divides an average reference. Pass reference='average' with it.")
    return None, None if reference is None else pair_columns(recording, reference, "reference")


def _found_stretches(recording: Input, bad: Array, n_jobs: int, progress: bool) -> Any:
    table = stretch_faults(recording, n_jobs=n_jobs, progress=progress)
    table = table[~table["electrode"].isin(recording.names[bad])]
    if len(table):
        seconds = (table["offset"] - table["onset"]).groupby(table["electrode"]).sum()
        worst = seconds.sort_values(ascending=False, kind="stable").items()
        warn(
            "Flat, clipped or very noisy stretches became NaN in "
            f"{listing(f'{name} ({total:.1f} s)' for name, total in worst)}. find_bad_stretches "
            "lists them; pass bad_stretches= to choose your own."
        )
    return table
