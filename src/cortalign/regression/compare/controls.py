"""Rule out the dull explanations of an encoding result: timing, sound, speaker, word, neighbours.

Those that have a row per word are given to the test of `words.added`. Timing and sound are
continuous, so their temporal response function is taken from the signal instead:

    signal(t) - Σ weights(lag)ᵀ events(t - lag)

The events are each speaker's word onsets, utterance onsets, and speech being on. Word features know
when speech starts and stops, so without this they predict an electrode that follows only that.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.signal import oaconvolve

from ... import acoustics
from ..._core.checks import Array, Names, Seed, seed_of, whole_number
from ..._core.described import rate_of
from ..._core.devices import Device
from ..._core.messages import CortalignWarning, listing, warn
from ..._core.results import EncodingTest, axes, labels_of
from ..._core.runs import as_runs, matching_runs
from ..._core.signals import Samples
from ..._core.tables import time_runs, word_types
from ..._core.timebase import n_samples
from ..engine.blocks import FEWEST_ROWS
from ..engine.diagnostics import MOST_SHIFTS, reachable_level
from ..engine.linalg import sum_by
from ..trf.fit import fit_trf
from ..words.added import Answer, plain_encoding, weigh
from ..words.encoding import WordEncoding
from ..words.inputs import FeatureSet, WordOptions, Words, locate_words, with_given

# The timing model: its lags, the pause that starts an utterance, and how long a word with no
# offset lasts at most, in seconds; and how many speakers get responses of their own.
_TIMING_LAGS, _PAUSE, _LONGEST_WORD, _MOST_SPEAKERS = (-0.5, 2.0), 0.3, 0.5, 3
# It is fitted in bins of a fifth of the window, within these limits in seconds.
_BINS_PER_WINDOW, _BIN_LIMITS = 5, (0.01, 0.04)
# The spectrogram has this rate and up to this many bands, if there are four bins for each weight.
_SOUND_RATE, _MOST_BANDS, _BINS_PER_WEIGHT = 100, 16, 4
_MOST_TYPES = 2000
_BUILT_IN = "none", "timing", "speaker", "acoustics", "identity", "neighbours", "all"


class ControlTests(EncodingTest):
    """Which electrodes survive each control, from `control_tests`.

    Attributes
    ----------
    controls : array, shape (controls,)
    lags : array, shape (lags,)
    names : array, shape (electrodes,)
    unique : array, shape (controls, lags, electrodes)
        The share of variance that the features explain beyond each control, as in `unique_test`.
    peak_unique : array, shape (controls, electrodes)
        Its maximum over lags, which is above zero even for noise.
    p, p_uncorrected, significant : array, shape (controls, electrodes)
        Each control's `unique_test`.
    survives : array, shape (electrodes,)
        Whether the electrode is significant under every control. That needs no further correction.
    encoding : WordEncoding
        The features' own encoding, with nothing controlled for. Its fields are the test's too.
    """

    table_axes = ("control", "electrode")

    controls: Array = labels_of("control")
    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    unique: Array = axes("control", "lag", "electrode")
    peak_unique: Array = axes("control", "electrode")
    p: Array = axes("control", "electrode")
    p_uncorrected: Array = axes("control", "electrode")
    significant: Array = axes("control", "electrode")
    survives: Array = axes("electrode")
    encoding: WordEncoding


def control_tests(
    features: Any,
    signal: Any,
    words: Any,
    *,
    audio: Any = None,
    controls: Mapping[str, Any] | None = None,
    fs: float | None = None,
    fs_audio: float | None = None,
    n_flips: int = 1000,
    level: float = 0.05,
    rng: Seed = 0,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    alphas: ArrayLike = 0.0,
    banded: bool = False,
    centre_runs: bool | None = None,
    subset: Any = None,
    nuisance: Any = None,
    nuisance_components: int | None = None,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> ControlTests:
    """Test which electrodes the features still predict under each of the usual controls.

    Each is a `unique_test`. All but the first also control for timing. They use the same words,
    but `identity` and `all` leave out those whose response no other instance can account for.

    ============== ==========================================================================
    none           Nothing.
    timing         Responses to the onsets of words and utterances, and to speech being on.
    speaker        Who speaks, if the table's ``speaker`` has several.
    acoustics      A linear response to a spectrogram and to the envelope's rises, given `audio`.
    identity       Any response to each of the 2,000 commonest repeated words, among those.
    neighbours     The features of the words just before and after.
    all            These and the sets in `controls`, together.
    ============== ==========================================================================

    Parameters
    ----------
    features, signal, fs
        As in `encode_words`, with a continuous signal.
    words : word table, or a list with one per run
        With ``onset``, and if it has them ``offset``, ``word`` and ``speaker``; or only onsets.
    audio : array, shape (samples,), or a list with one per run, optional
        On the signal's clock.
    controls : dict, optional
        More sets by name, each like `features`. A word with NaN in one is left out of every test.
    fs_audio : float, optional
        The audio's rate, in Hz, unless it carries one.
    n_flips, level, rng
        As in `unique_test`.
    lags, window, n_components, folds, gap, alphas, banded, centre_runs, subset
        As in `encode_words`.
    nuisance, nuisance_components, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    ControlTests

    See Also
    --------
    cortalign.plotting.control_grid : The figure.

    Examples
    --------
    >>> import numpy as np, pandas as pd, cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> samples, signal = 20 + rng.integers(2, 6, 900).cumsum(), rng.standard_normal((3400, 2))
    >>> kind, context = rng.integers(30, size=900), rng.standard_normal(900)
    >>> words = pd.DataFrame({"word": [f"w{k}" for k in kind], "onset": samples / 10})
    >>> signal[samples] += np.c_[context, kind % 2]  # the second only tells words apart
    >>> features = np.c_[context, kind % 2]
    >>> tests = ca.regression.control_tests(features, signal, words, fs=10, lags=[0])
    >>> tests.significant[0], tests.survives
    (array([ True,  True]), array([ True, False]))
    """
    options, seed = WordOptions.among(locals()), seed_of(rng)
    level = reachable_level(level, whole_number(n_flips, "n_flips", maximum=MOST_SHIFTS))
    if words is None:
        raise TypeError("words is needed: a word table. For ready-made responses, use unique_test.")
    if not isinstance(controls := {} if controls is None else controls, Mapping):
        raise TypeError(f"controls must be a dict of features, not a {type(controls).__name__}.")
    if taken := set(_BUILT_IN) & set(controls):
        raise ValueError(f"controls cannot use the names of the built-in ones: {listing(taken)}.")
    extra = {f"controls[{name!r}]": values for name, values in controls.items()}
    plain = locate_words({"features": features} | extra, signal, words, options, n_fitted=1)
    table, sound = _joined(words), None
    if audio is not None:
        sound = _spectrograms(plain, audio, rate_of(fs_audio, "fs_audio", audio=audio))
    elif fs_audio is not None:
        raise TypeError("fs_audio is given, but no audio.")
    built = _word_controls(plain, table)
    plain = with_given(plain, built)
    given = dict(zip([*map(str, controls), *built], plain.models[1:], strict=True))
    everything = {"all": [features for sets in given.values() for features in sets]}

    passes: list[tuple[Words, dict[str, list[FeatureSet]]]] = [(plain, {"none": []})]
    timed = without_timing(plain, words)
    identity = {"identity": given.pop("identity")} if "identity" in built else {}
    passes.append((timed, {"timing": [], **given}))
    if sound is not None:
        passes.append((without_timing(plain, words, sound), {"acoustics": []}))
    if not identity:
        passes[-1][1].update(everything)
    else:
        # A word that occurs once may have any response, so it tells nothing beyond its identity.
        fullest, is_repeated = passes[-1][0], built["identity"].sum(axis=1) > 0
        passes += [
            (tested.restricted(is_repeated, "not repeated"), sets)
            for tested, sets in [(timed, identity), (fullest, everything)]
        ]
    answers: dict[str, Answer] = {}
    for tested, sets in passes:
        questions = [(plain.models[0], known) for known in sets.values()]
        answers |= dict(zip(sets, weigh(tested, questions, n_flips, seed), strict=True))
    order = [name for name in (*_BUILT_IN[:-1], *map(str, controls), "all") if name in answers]
    unique, p, p_uncorrected = (
        np.array([getattr(answers[name], part) for name in order])
        for part in ("share", "p", "p_uncorrected")
    )
    encoding = plain_encoding(plain)
    return ControlTests(
        settings=encoding.settings | {"n_flips": n_flips, "level": level, "seed": seed},
        controls=np.array(order),
        lags=plain.lags,
        names=plain.names,
        unique=unique,
        peak_unique=np.fmax.reduce(unique, axis=1),
        p=p,
        p_uncorrected=p_uncorrected,
        significant=p <= level,
        survives=p.max(axis=0) <= level,
        encoding=encoding,
    )


def _joined(onsets: Any) -> pd.DataFrame:
    """Return all runs' word tables as one; an empty one if there are only onsets."""
    tables = as_runs(onsets)
    return pd.concat(tables) if all(isinstance(t, pd.DataFrame) for t in tables) else pd.DataFrame()


def _by_frequency(labels: Any) -> Array:
    """Return a number for each label, from 0 for the commonest."""
    codes = pd.factorize(labels, use_na_sentinel=False)[0]
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]


def _word_controls(words: Words, table: pd.DataFrame) -> dict[str, Array]:
    """Return the (words, columns) controls that the table allows."""
    labels = {"speaker": table["speaker"]} if "speaker" in table else {}
    if "word" in table:
        labels["identity"] = word_types(table["word"], "words.word")
    found, counted = {}, words.rows[words.split.distinct[words.rows]]
    for name, values in labels.items():
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        counts = np.bincount(codes[counted])
        repeated = np.argsort(-counts, kind="stable")[: min(np.sum(counts > 1), _MOST_TYPES)]
        if np.count_nonzero(counts) > 1 and counts[repeated].sum() >= FEWEST_ROWS:
            found[name] = (codes[:, np.newaxis] == repeated).astype(np.float32)
    values = np.hstack([np.concatenate(s.runs, dtype=np.float32) for s in words.models[0]])
    is_known = ~np.isnan(values).any(axis=1)
    # A word with no neighbour gets the mean, so that it need not be left out.
    values = np.nan_to_num(values - values[is_known].mean(axis=0))
    run, order = words.responses.run, np.lexsort((words.responses.onset, words.responses.run))
    is_pair = run[order[:-1]] == run[order[1:]]
    earlier, later = order[:-1][is_pair], order[1:][is_pair]
    if len(earlier):
        neighbours = np.zeros((len(values), 2, values.shape[1]), np.float32)
        neighbours[later, 0], neighbours[earlier, 1] = values[earlier], values[later]
        found["neighbours"] = neighbours.reshape(len(values), -1)
    return found


def _spectrograms(words: Words, audio: Any, fs: float) -> list[Array]:
    """Return each run's (frames, bands) log-mel spectrogram, as long as its signal."""
    runs, durations = as_runs(audio), words.responses.durations
    matching_runs(audio=runs, signal=[np.zeros(0)] * len(durations))
    n_times = [int(seconds * _SOUND_RATE) + 1 for seconds in durations]
    options: dict[str, Any] = {"fs": fs, "fs_out": _SOUND_RATE, "n_mels": _MOST_BANDS}
    return [np.asarray(run) for run in acoustics.log_mel(runs, **options, n_times=n_times)]


def without_timing(words: Words, onsets: Any, sound: list[Array] | None = None) -> Words:
    """Return the words with a signal from which the response to timing, and `sound`, is taken."""
    responses = words.responses
    if responses.is_ready_made:
        warn(
            "Ready-made responses hold no times, so timing is not controlled for. Give the signal "
            "and the onsets, or pass timing=False."
        )
        return words
    seconds = np.clip(responses.window / _BINS_PER_WINDOW, *_BIN_LIMITS)
    width = max(1, int(seconds * responses.fs + 1e-6))
    binned, fs = [_Binned(run, width) for run in responses.runs], responses.fs / width
    events = _timing_events(words, _joined(onsets), binned)
    n_bins, longest = sum(map(len, events)), (max(map(len, events)) - 1) / fs
    tmin, tmax = max(_TIMING_LAGS[0], -longest), min(_TIMING_LAGS[1], longest)
    if fs < 2:  # a slow signal, such as fMRI, follows by as much as the lags say
        tmin, tmax = min(tmin, responses.lags.min()), min(max(tmax, responses.lags.max()), longest)
    if sound is not None:
        room = int(n_bins / _BINS_PER_WEIGHT / ((tmax - tmin) * fs + 1)) - events[0].shape[1]
        events = [
            np.hstack([timing, _sound_events(frames, len(timing), fs, room)])
            for timing, frames in zip(events, sound, strict=True)
        ]
    options = words.options
    # Only the weights are used, so the fit's own warnings about its scores do not apply.
    with warnings.catch_warnings(action="ignore", category=CortalignWarning):
        trf = fit_trf(
            events,
            binned,
            fs=fs,
            tmin=tmin,
            tmax=tmax,
            alphas=1.0,
            folds=np.arange(n_bins) * 2 // n_bins,
            padding=0,
            centre_runs=options.centre_runs,
            device=options.device,
            n_jobs=options.n_jobs,
            progress=False,
        )
    weights, first_lag = np.nan_to_num(trf.weights).astype(np.float32), n_samples(tmin, fs)
    runs = [_Residual(*run, weights, first_lag) for run in zip(binned, events, strict=True)]
    return replace(words, responses=replace(responses, runs=list(runs)))


def _timing_events(words: Words, table: pd.DataFrame, runs: list["_Binned"]) -> list[Array]:
    """Return each run's (bins, events): three for each speaker, and the ends of silences."""
    responses, onset = words.responses, words.responses.onset
    offset, speaker = np.full(len(onset), np.nan), np.zeros(len(onset), int)
    if "offset" in table:
        offset = time_runs([table["offset"]], "onsets.offset")[0]
    if "speaker" in table:
        speaker = np.minimum(_by_frequency(table["speaker"]), _MOST_SPEAKERS - 1)
    if not speaker.any():
        speaker[words.split.left_out.get("not in the subset", [])] = 1
    events = []
    for index, run in enumerate(runs):
        columns, is_here = [], (responses.run == index) & ~np.isnan(onset)
        for who in range(speaker.max() + 1):
            rows = is_here & (speaker == who)
            spans = _speech_spans(onset[rows], offset[rows])
            first, opens, last = (run.impulses(times * responses.fs) for times in spans)
            columns += [first, opens, np.cumsum(first - last)]
        if speaker.any():
            columns.append(
                run.impulses(_speech_spans(onset[is_here], offset[is_here])[1] * responses.fs)
            )
        events.append(np.column_stack(columns).astype(np.float32))
    return events


def _speech_spans(onset: Array, offset: Array) -> tuple[Array, Array, Array]:
    """Return the words' starts, those of them that follow a pause, and their ends."""
    starts, ends = np.sort(onset), offset[np.argsort(onset)]
    guessed = np.minimum(starts + _LONGEST_WORD, np.append(starts[1:], np.inf))
    ends = np.where(ends >= starts, ends, guessed)
    return starts, starts[starts - np.append(-np.inf, ends[:-1]) >= _PAUSE], ends


def _sound_events(frames: Array, n_bins: int, fs: float, room: int) -> Array:
    """Return a spectrogram and its level's rises in bins and `room` columns; silence is 0."""
    frames = frames - np.quantile(frames, 0.01, axis=0)
    level = frames.mean(axis=1)
    n_bands = int(np.clip(room - 1, 1, _MOST_BANDS))
    bands = sum_by(np.arange(_MOST_BANDS) * n_bands // _MOST_BANDS, frames.T, n_bands).T
    values = np.c_[bands, np.diff(level, prepend=0).clip(0)]
    totals = np.cumsum(np.vstack([np.zeros(values.shape[1]), values]), axis=0)
    edges = np.arange(n_bins + 1) * _SOUND_RATE / fs
    at_edges = [np.interp(edges, np.arange(len(totals)), column) for column in totals.T]
    return np.diff(at_edges).T.astype(np.float32)


@dataclass(frozen=True)
class _Binned:
    """A signal's means over `width` samples, computed as they are read."""

    signal: Samples
    width: int
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return -(-self.signal.shape[0] // self.width), self.signal.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(np.float32, self.signal.dtype)

    def __getitem__(self, index: tuple[slice, Any], /) -> Array:
        start, stop, _ = index[0].indices(self.shape[0])
        values = np.asarray(
            self.signal[start * self.width : stop * self.width, index[1]], self.dtype
        )
        if short := -len(values) % self.width:
            values = np.pad(values, [(0, short), (0, 0)], mode="edge")
        return values.reshape(-1, self.width, values.shape[1]).mean(axis=1)

    def position(self, samples: Array) -> tuple[Array, Array]:
        """Return the bin whose centre precedes each sample, and how far on to the next it lies."""
        bins = ((samples + 0.5) / self.width - 0.5).clip(0, self.shape[0])
        return bins.astype(int), bins % 1

    def impulses(self, samples: Array) -> Array:
        """Return a series of events, each shared between the two bins around it."""
        (before, late), n_bins = self.position(samples), self.shape[0]
        return np.bincount(np.r_[before, before + 1], np.r_[1 - late, late], n_bins)[:n_bins]


@dataclass(frozen=True)
class _Residual:
    """A signal less the prediction of a response function in bins, computed as it is read."""

    binned: _Binned
    events: Array  # (bins, features)
    weights: Array  # (lags, features, electrodes)
    first_lag: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.binned.signal.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.binned.dtype

    def __getitem__(self, index: tuple[slice, Any], /) -> Array:
        before, late = self.binned.position(np.arange(*index[0].indices(self.shape[0])))
        rows = np.arange(before[0] - len(self.weights) + 1, before[-1] + 2) - self.first_lag
        events = self.events.take(rows, axis=0, mode="clip")
        events[(rows < 0) | (rows >= len(self.events))] = 0
        kernels = self.weights[..., index[1]].transpose(1, 2, 0)
        predicted = np.transpose(
            sum(
                oaconvolve(column[np.newaxis], kernel, "valid", axes=1)
                for column, kernel in zip(events.T, kernels, strict=True)
            )
        )
        before, late = before - before[0], late[:, np.newaxis].astype(np.float32)
        between = predicted[before] + late * np.diff(predicted, axis=0)[before]
        return np.asarray(self.binned.signal[index]) - between
