"""Write Methods from the settings of results and the records of their inputs.

Every sentence is a template over one record, and is dropped if the record lacks a value that it
names. Only the values named here reach the page, since a record may also hold words or paths.
"""

import re
import string
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import __version__
from ..plotting.canvas import in_words

Record = Mapping[str, Any]
# A false item stands for a sentence that does not apply.
Templates = list[Any]

REFERENCES = {
    "Benjamini and Hochberg": "Controlling the false discovery rate: a practical and powerful "
    "approach to multiple testing",
    "Goldstein et al.": "Deep speech-to-text models capture the neural basis of spontaneous speech "
    "in everyday conversations",
    "Hemerik, Goeman and Finos": "Robust testing in generalized linear models by sign flipping "
    "score contributions",
    "Keshishian et al.": "Parallel hierarchical encoding of linguistic representations in the "
    "human auditory cortex and recurrent automatic speech recognition systems",
    "Langsrud": "Rotation tests",
    "Maris and Oostenveld": "Nonparametric statistical testing of EEG- and MEG-data",
    "Roussel et al.": "Observation and assessment of acoustic contamination of "
    "electrophysiological brain signals during speech production and sound perception",
    "Westfall and Young": "Resampling-based multiple testing: examples and methods for p-value "
    "adjustment",
}
_PATH = re.compile(r"^(~|\.{0,2}|\w:|file:)[/\\]|[/\\].*\.([a-z]\w{2,5}|h5|gz)$")
_OPENING = {"Synchronisation": 0, "Signals": 1, "Features": 2, "Word encoding": 3}
_FAMILY_WISE = "The family-wise error over {} was held at {{level}}."
_FALSE_DISCOVERY = (
    "The false discovery rate over {} was held at {{level}} (Benjamini and Hochberg)."
)
_FLIPS = "{n_flips} random sign flips of contiguous blocks of words (Hemerik, Goeman and Finos)"
_TIMING = "a temporal response function of word onsets, utterance onsets and speech being on"
_CONTROLS = {
    "none": "nothing",
    "timing": "timing",
    "speaker": "the speaker",
    "acoustics": "a spectrogram and the envelope's rises",
    "identity": "word identity (among repeated words)",
    "neighbours": "the features of the neighbouring words",
    "all": "all of these together",
}
_FILTERS = {"gaussian": "a bank of Gaussian filters", "butterworth": "a Butterworth filter"}
_SPIKES = {
    "fill": "left out, and the power there set to its mean",
    "nan": "set to missing",
    "bridge": "interpolated",
}


@dataclass(frozen=True, eq=False)
class Entry:
    """A result or figure, whose it is, the user's name for it, and what kind of thing it is."""

    patient: str
    name: str
    kind: str
    result: Any

    @property
    def label(self) -> str:
        """The name and the kind, as a heading."""
        return ": ".join(part for part in (self.name, self.kind) if part)

    @property
    def settings(self) -> Record:
        """The result's settings; a figure has none."""
        return getattr(self.result, "settings", {})

    def steps(self, *inputs: str) -> Iterator[tuple[str, list[Record]]]:
        """Yield the name and the steps, earliest first, of each record of these inputs."""
        for name in inputs:
            yield from _steps(self.settings.get("inputs", {}).get(name), "")


def _steps(record: Any, name: str) -> Iterator[tuple[str, list[Record]]]:
    if isinstance(record, list):
        for run in record:
            yield from _steps(run, name)
    elif isinstance(record, Mapping) and "function" not in record:
        for key, part in record.items():
            yield from _steps(part, key)
    elif isinstance(record, Mapping):
        _, earlier = next(_steps(record.get("source"), name), (name, []))
        yield name, [*earlier, record]


def without_folders(text: Any) -> str:
    """Return text as it is, or only its last part if it is a path."""
    return re.split(r"[/\\]", str(text).rstrip("/\\"))[-1] if _PATH.search(str(text)) else str(text)


def series(items: Any) -> str:
    """Return "a, b and c"."""
    *others, last = [str(item) for item in items] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def methods(entries: list[Entry]) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return the paragraphs with their headings, and the authors and titles that they cite."""
    entries = [entry for entry in entries if entry.kind]
    passages: dict[str, dict[Entry, str]] = {}
    for entry in entries:
        for heading, text in _passages(entry, entries):
            passages.setdefault(heading, {})[entry] = text
    paragraphs = [
        (heading, paragraph)
        for heading in sorted(passages, key=lambda heading: _OPENING.get(heading, len(_OPENING)))
        if (paragraph := _attributed(passages[heading]))
    ]
    whole = " ".join(text for _, text in paragraphs)
    cited = [(author, title) for author, title in REFERENCES.items() if author in whole]
    return [
        *paragraphs,
        ("Software", f"This report was written by cortalign {__version__}."),
    ], cited


def _attributed(texts: dict[Entry, str]) -> str:
    """Give each distinct passage once; one that does not hold for all says whose it is."""
    namings: list[Callable[[Entry], str]] = [
        lambda entry: entry.patient,
        lambda entry: entry.name,
        lambda entry: entry.label,
        lambda entry: f"{entry.patient} {entry.label}".strip(),
    ]
    parts = []
    for text in filter(None, dict.fromkeys(texts.values())):
        owners = [entry for entry in texts if texts[entry] == text]
        for naming in namings:
            names = dict.fromkeys(map(naming, owners))
            if "" not in names and sum(naming(entry) in names for entry in texts) == len(owners):
                break
        parts.append(text if len(owners) == len(texts) else f"For {series(names)}: {text}")
    return "\n".join(parts)


def _passages(entry: Entry, entries: list[Entry]) -> Iterator[tuple[str, str]]:
    """Yield what one result says under each heading. An empty passage means that it is unknown."""
    result, kind = entry.result, type(entry.result).__name__
    is_fit = "inputs" in entry.settings or hasattr(result, "fold_r")
    if is_fit and hasattr(result, "names"):
        yield "Signals", _history(entry, _SIGNALS, "signal", "response")
    if is_fit and set(entry.settings.get("inputs", {})) != {"signal"}:
        yield "Features", _history(entry, _FEATURES, "features", "stimulus", "layers")
    values = {**entry.settings, **_derived(entry, entries)}
    fitted = type(getattr(result, "encoding", result)).__name__
    if kind in ("VariancePartition", "DataSizeCurve", "Transfer"):
        fitted = "WordEncoding" if "n_predictors" in values else ""
    if fitted in _MODELS:
        heading, templates = _MODELS[fitted]
        yield heading, _say(values, templates(values) + _cross_validation(values))
    if kind in _ANALYSES:
        heading, templates = _ANALYSES[kind]
        yield heading, _say(values, templates(values))


def _derived(entry: Entry, entries: list[Entry]) -> dict[str, Any]:
    """Return what the templates need from a result's fields and other inputs."""
    result, found = entry.result, {}
    lags = getattr(getattr(result, "encoding", result), "lags", [])
    if len(lags) > 1:
        found["lags"] = _say({"n": len(lags), "s": _span(lags)}, ["{n} lags from {s} s"])
    elif len(lags):
        found["lags"] = f"a lag of {lags[0]:g} s"
    if "n_shifts" in entry.settings:
        # Few words allow few shifts, so the number may differ where nothing else does.
        alike = [other.settings for other in entries if other.label == entry.label]
        found["n_shifts"] = _span(
            [settings["n_shifts"] for settings in alike if "n_shifts" in settings]
        )
    if (widening := getattr(result, "widening", None)) is not None:
        found["is_widened"] = (widening > 1).any()
    if hasattr(result, "controls"):
        found["controls"] = "; ".join(
            _CONTROLS.get(c, in_words(without_folders(c))) for c in result.controls
        )
    if (alphas := entry.settings.get("alphas")) is not None and np.any(alphas):
        found["penalties" if np.size(alphas) > 1 else "penalty"] = _span(alphas)
    if (gap := entry.settings.get("gap")) is not None:
        # Ready-made responses count words. Epochs look like a plain signal, which counts seconds.
        is_timed = "window" not in entry.settings or gap % 1 or any(entry.steps("signal"))
        found["gap_unit"] = (
            "words" if entry.settings.get("window", 0) is None else "s" * bool(is_timed)
        )
    for name in ("given", "nuisance", "baseline"):
        found[f"{name}_features"] = _history(entry, _FEATURES, name)
    return found


def _span(values: Any) -> str:
    return " to ".join(_number(end) for end in sorted({np.min(values), np.max(values)}))


def _number(value: Any) -> str:
    size = round(abs(value), 3) if abs(value) >= 1 else abs(value)
    return "−" * bool(value < 0) + format(size, ",.10g" if size >= 1 else ".4g")


class _Filler(string.Formatter):
    def format_field(self, value: Any, spec: str) -> str:
        if isinstance(value, int | float | np.number):
            return _number(value)
        if not isinstance(value, str) or not value:
            raise KeyError(spec)
        return without_folders(value)


def _say(record: Record, templates: Templates) -> str:
    """Fill in the templates, and drop those that name a value which the record does not have."""
    sentences = []
    for template in filter(None, templates):
        try:
            sentences.append(_Filler().vformat(template, (), record))
        except (LookupError, TypeError):
            continue
    return " ".join(sentences)


def _history(entry: Entry, known: Mapping[str, Any], *inputs: str) -> str:
    """Say how some inputs were made, from the steps that are `known`."""
    names_by_text: dict[str, dict[str, None]] = {}
    for name, steps in entry.steps(*inputs):
        sentences = []
        for step in steps:
            templates = known.get(str(step["function"]), [])
            templates = templates(step) if callable(templates) else templates
            edited = "Afterwards the values were changed, or a part was selected."
            sentences.append(_say(step, [*templates, templates and step.get("edited") and edited]))
        if text := " ".join(filter(None, sentences)):
            names_by_text.setdefault(text, {})[name] = None
    is_one = len(names_by_text) == 1
    return " ".join(
        f"“{', '.join(in_words(without_folders(name)) for name in names)}”: {text}"
        if any(names)
        else text
        if is_one
        else f"In some runs: {text}"
        for text, names in names_by_text.items()
    )


def _contamination(level: str) -> str:
    return (
        "Electrodes were tested for acoustic contamination (Roussel et al.), by the correlation of "
        "their spectrograms with the microphone's at equal frequencies and by their waveforms' "
        f"delay, at a family-wise level of {level}."
    )


def _chain(record: Record) -> Templates:
    is_goldstein = record["function"] == "preprocess_goldstein"
    source = "Goldstein et al." if is_goldstein else "Keshishian et al."
    tested, spikes = record.get("contamination"), _SPIKES.get(record.get("spikes", ""))
    return [
        f"Recordings at {{fs}} Hz were preprocessed after {source}, as follows.",
        tested and _contamination("{contamination[level]}"),
        tested
        and f"Any that were contaminated were {'removed' if tested.get('removed') else 'kept'}.",
        record.get("found_bad_stretches")
        and "Flat, clipped or very noisy stretches were found automatically and set to missing.",
        spikes and f"Spikes beyond {{spike_threshold}} interquartile ranges were {spikes}.",
        record.get("line_freq") and _LINE_NOISE,
        _COMPONENTS,
        *{"average": _average(record), "bipolar": [_BIPOLAR]}.get(record.get("reference", ""), []),
        *_envelope(record),
        "Each run was z-scored.",
        "The result was smoothed with a Hamming window of {smoothing} s.",
        record.get("trim") and "{trim} s were left out at each end of a run.",
    ]


def _average(record: Record) -> Templates:
    within = " of its group" if record.get("n_groups", 1) > 1 else ""
    return [f"Each electrode was referenced to the common average{within}."]


def _envelope(record: Record) -> Templates:
    filters = _FILTERS.get(record.get("method", ""))
    measure = "log power" if record.get("measure") == "log" else "{measure}"
    return [
        filters
        and f"The {measure} from {{band[0]}} to {{band[1]}} Hz was taken with {filters}, and "
        "sampled at {fs_out} Hz."
    ]


_LINE_NOISE = "Line noise at {line_freq} Hz and its harmonics was removed."
_COMPONENTS = "Artefacts were removed by ICA ({ica[method]}, {ica[n_components]} components)."
_BIPOLAR = "Contacts were referenced in bipolar pairs."
_SIMULATED = ["The signal was simulated."]
_SIGNALS: dict[str, Any] = {
    "preprocess_goldstein": _chain,
    "preprocess_keshishian": _chain,
    "mark_bad": ["Bad channels and stretches were set to missing."],
    "despike": ["Spikes beyond {threshold} interquartile ranges were removed."],
    "remove_line_noise": [_LINE_NOISE],
    "remove_components": [_COMPONENTS],
    "common_average": _average,
    "bipolar": [_BIPOLAR],
    "high_gamma": _envelope,
    "resample": ["The signal was resampled from {fs} to {fs_out} Hz."],
    "smooth": ["The signal was smoothed with a Hamming window of {window} s."],
    "zscore": lambda r: [f"The signal was z-scored{' in each run' if r.get('per_run') else ''}."],
    "detrend": ["A polynomial trend of order {order} was removed."],
    "trim": ["{seconds} s were left out at each end of a run."],
    "cut_epochs": ["The signal was averaged in windows of {window} s around each word."],
    "simulate_electrodes": _SIMULATED,
    "simulate_recording": _SIMULATED,
    "slow_noise": _SIMULATED,
}


def _whisper(part: str) -> Callable[[Record], Templates]:
    return lambda record: [
        f"Each word's {part} embedding (Goldstein et al.) came from layer {{layer}} of {{model}}, "
        "with {context} s of context.",
        record.get("audio_until") == "onset" and "The audio ended 232.5 ms after the word's onset.",
        record.get("audio_until") == "offset" and "The audio ended with the word.",
        "Words shared their context in strides of {stride} s.",
        record.get("precision", "float32") != "float32" and "The model ran in {precision}.",
    ]


def _causal_lm(record: Record) -> Templates:
    return [
        "Word embeddings came from layer {layer} of the language model {model}, with up to "
        "{context} tokens of context.",
        {"last": "A word had one state.", "mean": "A word's tokens were averaged."}.get(
            record.get("pooling", "")
        ),
        record.get("position") == "previous" and "States were taken just before the word's tokens.",
        record.get("punctuation") is False and "Punctuation did not count among a word's tokens.",
        "The context moved in strides of {stride} tokens.",
        record.get("precision", "float32") != "float32" and "The model ran in {precision}.",
    ]


def _frames(record: Record) -> Templates:
    return [
        "Activations came from the layers of {model}.",
        {True: "No frame heard later audio.", False: "Frames heard later audio too."}.get(
            record.get("causal", "")
        ),
    ]


_FEATURES: dict[str, Any] = {
    "whisper_speech": _whisper("speech"),
    "whisper_language": _whisper("language"),
    "whisper_full": _whisper("full-model"),
    "causal_lm": _causal_lm,
    "word_surprisal": ["Surprisal came from {model}, with up to {context} tokens of context."],
    "speech_layers": _frames,
    "activations": _frames,
    "pretrained_activations": _frames,
    "word_identity": ["Each distinct word had a random vector of {n_features} values."],
    "word_types": ["The occurrences of each word were pooled ({pooling})."],
    "neighbours": ["Each word was given the features of its neighbours."],
    "log_frequency": ["Words were described by their log frequency."],
    "symbolic_speech": ["Words had symbolic speech features (Goldstein et al.)."],
    "symbolic_language": ["Words had symbolic language features (Goldstein et al.)."],
    "speech_features": ["Speech features were those of Keshishian et al."],
    "event_series": ["Each event became one {shape} in a time series."],
    "envelope": ["The sound's envelope was taken in windows of {window} s."],
    "log_mel": ["A log-mel spectrogram had {n_mels} bands, from {band[0]} to {band[1]} Hz."],
    "auditory_spectrogram": ["The sound was described by an auditory spectrogram."],
    "edges": ["The rises of the sound's level were taken."],
    "peak_rate": ["The peaks of the envelope's rate of change were taken."],
    "pitch": ["The voice's pitch was tracked."],
}


def _cross_validation(values: Record) -> Templates:
    return [
        "The fit was ridge regression, with a penalty of {penalty}.",
        "The fit was ridge regression, with penalties from {penalties}.",
        "penalties" in values
        and values.get("nested", True)
        and "These were chosen inside the training folds.",
        values.get("banded") and "Each set of features had its own penalty.",
        "The score is the correlation with held-out data, over {folds} folds.",
        values.get("gap") and "Where a run was cut between folds, {gap} {gap_unit} were left out.",
        {True: "Each run's mean was removed.", False: "The runs' means were kept."}.get(
            values.get("centre_runs", "")
        ),
    ]


def _word_encoding(values: Record) -> Templates:
    return [
        "Each electrode's responses were predicted from the words' features (Goldstein et al.).",
        "A response is the mean in a window of {window} s, at {lags} from word onset.",
        "The features were reduced to at most {n_components} principal components inside each "
        "training set.",
        values.get("nuisance")
        and "Nuisance features ({nuisance} columns) were regressed out of features and responses.",
        "Nuisance features: {nuisance_features}",
        "alphas" in values and not np.any(values["alphas"]) and "The fit was by least squares.",
    ]


def _shift_test(values: Record) -> Templates:
    statistic = {"peak": "peak", "range": "range"}.get(values.get("statistic", ""))
    maximum = "a step-down maximum" if values.get("step_down") else "the maximum"
    return [
        statistic
        and f"The {statistic} of each electrode's curve was ranked among those under {{n_shifts}} "
        "circular shifts of the words (Goldstein et al.).",
        values.get("exclude") and "Shifts of under {exclude} s were left out.",
        values.get("stride") and "The statistic was taken at lags {stride} s apart.",
        values.get("is_widened")
        and "The null was widened by the variance that uneven spacing and noise add.",
        values.get("standardize") and "Each electrode was scaled by its own null distribution.",
        "step_down" in values and f"Electrodes were corrected by {maximum} (Westfall and Young).",
        _FAMILY_WISE.format("lags and electrodes"),
    ]


def _unique_test(values: Record) -> Templates:
    return [
        f"The variance that only the features explain was tested by {_FLIPS}.",
        values.get("timing") and f"First, {_TIMING} was taken from the signal.",
        "Features that were controlled for: {given_features}",
        _FAMILY_WISE.format("lags and electrodes"),
    ]


def _regions(opening: str) -> Callable[[Record], Templates]:
    def templates(values: Record) -> Templates:
        is_pooled = values.get("across") == "electrodes" or values.get("test") == "flips"
        is_selected = values.get("electrodes") == "significant"
        is_tested = "across" not in values or not (is_pooled or is_selected)
        test = {
            "clusters": [
                "Clusters of lags (Maris and Oostenveld) were tested by their mass, against random "
                "rotations of the patients (Langsrud).",
                _FALSE_DISCOVERY.format("regions"),
            ],
            "t": [
                "Each lag had a t-test across patients.",
                _FALSE_DISCOVERY.format("regions and lags"),
            ],
            "flips": [
                "The signs of each electrode's differences in each fold were flipped at random "
                "(Goldstein et al.).",
                _FALSE_DISCOVERY.format("each region's lags"),
            ],
        }.get(values.get("test", ""), [])
        over = "all patients' electrodes" if is_pooled else "electrodes and then over patients"
        return [
            f"{opening} averaged in each region, over {over}.",
            is_selected and "Only significant electrodes were included.",
            *(test if is_tested else []),
        ]

    return templates


def _comparison(values: Record) -> Templates:
    what = {True: "Two models", False: "Two conditions"}.get(
        values.get("paired", ""), "Two results"
    )
    how = {"t": "a t-test", "shifts": "their peaks under circular shifts (Goldstein et al.)"}
    return [
        values.get("test") in how
        and f"{what} were compared in each electrode by {how[values['test']]}.",
        _FALSE_DISCOVERY.format("electrodes"),
    ]


_TRF = "Temporal response functions were fitted at lags from {tmin} to {tmax} s, at {fs} Hz."
_LAYERS = [
    "Each layer was reduced to at most {n_components} principal components.",
    "Baseline: {baseline_features}",
]
# By the name of a result's class: a heading, and the templates.
_MODELS: dict[str, tuple[str, Callable[[Record], Templates]]] = {
    "WordEncoding": ("Word encoding", _word_encoding),
    "TRF": ("Response functions", lambda values: [_TRF]),
    "ShuffleTest": ("Response functions", lambda values: [_TRF]),
    "LayerEncoding": (
        "Layer encoding",
        lambda values: [
            "Each layer predicted each electrode at {lags} (Keshishian et al.).",
            *_LAYERS,
        ],
    ),
    "Decoding": (
        "Layer decoding",
        lambda values: [
            "Features were decoded from each layer at {lags} (Keshishian et al.).",
            *_LAYERS,
        ],
    ),
}
_ANALYSES: dict[str, tuple[str, Callable[[Record], Templates]]] = {
    "Sync": (
        "Synchronisation",
        lambda values: [
            "The clocks' offset and drift were fitted by matching the audio to a microphone "
            "channel at {fs_microphone} Hz.",
            "The clocks' offset and drift were fitted to triggers, matched within {tolerance} s.",
        ],
    ),
    "Contamination": ("Contamination", lambda values: [_contamination("{level}")]),
    "Responsiveness": (
        "Responsive electrodes",
        lambda values: [
            "Activity from {response[0]} to {response[1]} s after each onset was compared with "
            "that from {baseline[0]} to {baseline[1]} s, by a t-test (Keshishian et al.).",
            _FALSE_DISCOVERY.format("electrodes"),
        ],
    ),
    "ShiftTest": ("Shift test", _shift_test),
    "UniqueTest": ("Unique variance", _unique_test),
    "VariancePartition": ("Variance partition", _unique_test),
    "ControlTests": (
        "Controls",
        lambda values: [
            "In turn, these were controlled for: {controls}.",
            f"For every control but the first, {_TIMING} was taken from the signal.",
            *_unique_test(values),
            "An electrode survives if it is significant under every control.",
        ],
    ),
    "AnticipationTest": (
        "Anticipation",
        lambda values: [
            "The overlapping responses to all words were fitted at once, at {lags}.",
            f"What the features explain before a word's onset was tested by {_FLIPS}.",
            _FAMILY_WISE.format("electrodes"),
        ],
    ),
    "WordDecoding": (
        "Word decoding",
        lambda values: [
            "Each held-out word's features were predicted from all electrodes by ridge regression, "
            "at {lags}, and ranked among at most {n_candidates} candidates.",
            values.get("zero_shot") and "No tested word was trained on.",
            f"This was tested by {_FLIPS}.",
            _FAMILY_WISE.format("lags"),
        ],
    ),
    "TRFShiftTest": (
        "Shift test of response functions",
        lambda values: [
            "Held-out r was ranked among that under {n_shifts} circular shifts of the response, "
            "with a step-down maximum (Westfall and Young).",
            _FAMILY_WISE.format("electrodes"),
        ],
    ),
    "ShuffleTest": (
        "Shuffle test",
        lambda values: [
            "Each group of features was set against {n_shuffles} shuffled controls (Keshishian et "
            "al.), and had to add to the other groups.",
            _FALSE_DISCOVERY.format("electrodes"),
        ],
    ),
    "Transfer": ("Transfer", lambda values: ["Models were trained and tested on different words."]),
    "Comparison": ("Comparisons", _comparison),
    "RegionCurves": ("Regions", _regions("Held-out r was")),
    "RegionComparison": ("Comparisons by region", _regions("The difference of two results was")),
}
