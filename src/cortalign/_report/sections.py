"""The figures and tables of a report."""

import base64
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
import soundfile
from matplotlib.figure import Figure
from PIL import Image

from .. import io, plotting, preprocessing, regression
from .._core.audio import mono_audio
from .._core.described import rate_of
from .._core.labels import by_name
from .._core.messages import CortalignWarning
from .._core.runs import as_runs
from .._core.signals import signal_runs
from .._core.tables import check_columns
from ..plotting.canvas import OUR_FIGURE, counted, in_words
from .methods import Entry, series, without_folders

# By the name of a result's class: its heading, and the fields that the table shows. The map shows
# the first of those.
KINDS = {
    "Sync": ("Synchronisation", ""),
    "Contamination": ("Acoustic contamination", "r p"),
    "Responsiveness": ("Responsive electrodes", "t q responsive"),
    "NoiseCeiling": ("Noise ceiling", "reliability"),
    "WordEncoding": ("Word encoding", "best_r peak_lag"),
    "Transfer": ("Transfer", "best_r peak_lag"),
    "ShiftTest": ("Shift test", "best_r peak_lag p significant"),
    "ControlTests": ("Controls", "best_r survives fails"),
    "UniqueTest": ("Unique variance", "peak_unique p significant"),
    "AnticipationTest": ("Anticipation", "unique p significant"),
    "VariancePartition": ("Variance partition", ""),
    "DataSizeCurve": ("Amount of data", ""),
    "WordDecoding": ("Word decoding", ""),
    "Comparison": ("Comparison", "difference q significant"),
    "TRF": ("Response function", "r"),
    "TRFShiftTest": ("Shift test of the response function", "r p significant"),
    "ShuffleTest": ("Shuffle test", "encodes"),
    "STRFTuning": ("Tuning", "best_frequency latency bandwidth predicted"),
    "Selectivity": ("Selectivity", "preferred p significant"),
    "AttentionDecoding": ("Attention decoding", ""),
    "LayerEncoding": ("Layer encoding", "best_layer best_r"),
    "Decoding": ("Layer decoding", ""),
    "RegionCurves": ("Regions", ""),
    "RegionComparison": ("Comparison by region", ""),
}
_HEADINGS = {
    "best_r": "held-out r",
    "peak_lag": "peak lag (s)",
    "peak_unique": "peak unique R²",
    "best_frequency": "best frequency (Hz)",
    "latency": "latency (s)",
    "bandwidth": "bandwidth (octaves)",
}
_VERDICTS = ("significant", "survives", "responsive", "predicted")
# An electrode table's other columns may hold files' names or clinical notes.
_PLACE = ["region", "label", "hemisphere", "x", "y", "z"]
_DPI, _PANEL_INCHES, _ROW, _MOST_RUNS = 120, np.array([2.7, 2.4]), 4, 3


@dataclass(frozen=True)
class Block:
    """A figure, a table or a sound, with what is said about it."""

    caption: str
    image: str = ""
    width: int = 0
    table: pd.DataFrame | None = None
    sound: str = ""
    heading: str = ""


class Patient:
    """One patient's results and inputs, which are checked before anything is drawn."""

    def __init__(
        self,
        name: str,
        entries: list[Entry],
        electrodes: Any = None,
        recordings: Any = None,
        transcript: Any = None,
        audio: Any = None,
    ) -> None:
        self.name, self.heading = name, f"Patient {name}" if name else "Results"
        self.entries = [entry for entry in entries if entry.patient == name]
        self.files: list[str] = []
        if isinstance(recordings, io.BidsSubject):
            self.files = [str(recordings.root / file) for file in recordings.runs.file]
            electrodes = recordings.electrodes if electrodes is None else electrodes
            recordings = recordings.recordings
        if electrodes is not None:
            electrodes = check_columns(electrodes, "electrodes", "name")
        self.electrodes, self.recordings = electrodes, recordings
        self.transcript = [
            check_columns(run, "transcript", "word")
            for run in ([] if transcript is None else as_runs(transcript))
        ]
        self.fs_audio = fs = 0 if audio is None else _carried_rate(audio=audio)
        self.audio = [] if audio is None else [mono_audio(run, fs=fs) for run in as_runs(audio)]
        self.tables = {e: self._table(e) for e in self.entries if hasattr(e.result, "names")}
        self.steps = [
            step
            for entry in self.entries
            for _, steps in entry.steps("signal", "response")
            for step in steps
        ]
        tests = [
            e.result for e in self.entries if isinstance(e.result, preprocessing.Contamination)
        ]
        self.bleed_test = None
        if recordings is not None:
            _carried_rate(recordings=recordings)
            self.runs, self.channels = signal_runs(recordings, "recordings")
            # Without a channel that holds sound, there is nothing to test.
            with suppress(ValueError):
                self.bleed_test = (
                    None if tests else preprocessing.acoustic_contamination(recordings)
                )
        found = [test.names[test.significant] for test in [*tests, self.bleed_test] if test]
        found += [(step.get("contamination") or {}).get("electrodes", []) for step in self.steps]
        self.contaminated = list(dict.fromkeys(str(name) for names in found for name in names))

    def _table(self, entry: Entry) -> pd.DataFrame:
        """Return a result's fields by electrode, beside the electrodes' places."""
        result = entry.result
        table = pd.DataFrame(index=result.names)
        if self.electrodes is not None:
            places = self.electrodes.set_index("name").filter([*_PLACE, "space"])
            table = by_name(result.names, places, f"electrodes {self.name}".strip())
        for field in _fields(entry):
            if field == "fails":
                failed = ~result.significant.T & result.significant.any(axis=0)[:, np.newaxis]
                table[field] = [", ".join(map(in_words, result.controls[row])) for row in failed]
            elif field == "encodes":
                table[field] = [", ".join(result.features[row]) for row in result.significant.T]
            else:
                table[field] = getattr(result, field)
        return table.assign(depth=result.depth) if "best_layer" in table else table

    def is_contaminated(self, name: str) -> bool:
        """Tell whether sound bleeds into an electrode, or into either end of a pair."""
        return any(
            name == other or name.startswith(f"{other}-") or name.endswith(f"-{other}")
            for other in self.contaminated
        )

    def cautions(self) -> Iterator[str]:
        """Name the electrodes that were credited although sound bleeds into them."""
        credited = {
            name: None
            for table in self.tables.values()
            for name in table.index[table.filter(_VERDICTS).any(axis=1)]
            if self.is_contaminated(name)
        }
        if credited:
            whose = f" of patient {self.name}" if self.name else ""
            yield f"Sound bleeds into {series(credited)}{whose}. Do not trust their results."

    def blocks(self, paths: bool) -> list[Block]:
        """Return the patient's part of the page."""
        blocks = [*_headed("Channels", self._channels()), *blocks_of(self.entries)]
        words = [_transcript(run) for run in self.transcript]
        blocks += _headed(
            "Transcript", (Block(f"Run {i}. {text}") for i, text in enumerate(words, 1))
        )
        for number, run in enumerate(self.audio, 1):
            file = BytesIO()
            soundfile.write(file, np.clip(run, -1, 1), round(self.fs_audio), format="FLAC")
            blocks.append(Block("", heading=f"Audio of run {number}", sound=_encoded(file)))
        return blocks + _headed("Files", map(Block, self.files if paths else []))

    def _channels(self) -> Iterator[Block]:
        reasons: dict[str, Any] = {}
        for run in [] if self.recordings is None else as_runs(self.recordings):
            reasons |= getattr(run, "left_out", {})
        for step in self.steps:
            reasons |= step.get("left_out", {})
            reasons |= dict.fromkeys(step.get("bad_channels", ()), "marked bad")
        reasons |= dict.fromkeys(self.contaminated, "acoustic contamination")
        if reasons:
            # After the colon comes the lab's own remark.
            rows = [(name, str(reason).partition(":")[0]) for name, reason in reasons.items()]
            table = pd.DataFrame(rows, columns=["Channel", "Reason"])
            yield Block("Channels that were left out or flagged.", table=table)
        if n_stretches := max((step.get("n_bad_stretches", 0) for step in self.steps), default=0):
            yield Block(f"Bad stretches that preprocessing set to missing: {n_stretches:,}.")
        if self.recordings is None:
            return
        n_runs, bad = len(self.runs), [name for name in self.channels if name in reasons] or None
        for run in np.unique(np.linspace(0, n_runs - 1, _MOST_RUNS).astype(int)).tolist():
            yield _figure(
                f"The amplitude of each channel through run {run + 1} of {n_runs}.",
                partial(plotting.signal_quality, self.recordings, bad_channels=bad, run=run),
                inches=(5.4, min(2.4 + 0.06 * len(self.channels), 6)),
            )
        caption = "The median spectrum of the channels, with the middle 80% of them."
        yield _figure(caption, partial(plotting.spectra, self.recordings))
        if self.bleed_test is not None:
            yield from _contamination(self.bleed_test)


def _carried_rate(**given: Any) -> float:
    try:
        return rate_of(None, **given)
    except TypeError:
        raise TypeError(
            f"{series(given)} must carry a sampling rate. Wrap an array: ca.Signal(array, fs=...)."
        ) from None


def _fields(entry: Entry) -> list[str]:
    return KINDS[type(entry.result).__name__][1].split()


def _headed(heading: str, blocks: Any) -> list[Block]:
    return [replace(block, heading="" if i else heading) for i, block in enumerate(blocks)]


def _transcript(words: pd.DataFrame) -> str:
    """Return the words as running text, with each change of speaker."""
    speakers = words["speaker"].astype(str) if "speaker" in words else pd.Series("", words.index)
    changes = (speakers != speakers.shift()) & (speakers != "")
    turns = zip(words["word"], speakers, changes, strict=True)
    return " ".join(f"[{who}] {word}" if is_new else str(word) for word, who, is_new in turns)


def blocks_of(entries: list[Entry]) -> list[Block]:
    """Return each result's figures, under its heading."""
    return [block for entry in entries for block in _headed(entry.label, _figures(entry.result))]


def _figures(result: Any) -> Iterator[Block]:
    match type(result).__name__:
        case "Sync":
            yield _figure("Residuals should scatter about zero.", partial(plotting.sync, result))
        case "Contamination":
            yield from _contamination(result)
        case "WordEncoding" | "Transfer" | "ShiftTest":
            key = "Bands are standard errors over folds."
            if isinstance(result, regression.ShiftTest):
                key += " A star marks a significant peak, and dashes the height that it needs."
            yield _strongest(plotting.lag_curves, result, result.best_r, key)
        case "UniqueTest" | "AnticipationTest":
            key = "A star marks a significant electrode."
            yield _strongest(plotting.lag_curves, result, -result.p, key)
        case "WordDecoding":
            caption = "Chance is 0.5. Dots mark the significant lags."
            yield _figure(caption, partial(plotting.lag_curves, result))
        case "AttentionDecoding":
            yield Block("Accuracy by the window's length in seconds.", table=result.to_frame())
        case "ControlTests":
            width = np.clip(3.4 + 0.17 * result.significant.any(axis=0).sum(), 5.4, 10.8)
            yield _figure(
                "Which electrodes stay significant under each control.",
                partial(plotting.control_grid, result),
                inches=(width, 1.3 + 0.26 * len(result.controls)),
            )
        case "VariancePartition":
            yield _figure("Unique and shared variance.", partial(plotting.variance_curves, result))
        case "DataSizeCurve":
            yield _figure("Held-out r with fewer words.", partial(plotting.data_size, result))
        case "TRF" | "TRFShiftTest":
            trf = getattr(result, "encoding", result)
            for group in dict.fromkeys(trf.groups.tolist()):
                draw = partial(plotting.trf_weights, trf, group, electrodes=_best(trf.r))
                yield _figure("The weights of the best electrodes.", draw)
        case "ShuffleTest":
            counts = {"Feature": result.features, "Significant": result.significant.sum(axis=1)}
            yield Block("The electrodes that encode each feature.", table=pd.DataFrame(counts))
        case "LayerEncoding":
            draw = partial(plotting.layer_lags, result, _best(result.best_r))
            yield _figure("Each layer's score at each lag, in the best electrodes.", draw)
        case "Decoding":
            yield _figure("Each feature's best layer and lag.", partial(plotting.decoding, result))
        case "RegionCurves" | "RegionComparison":
            yield from _regions(result)
        case _ if isinstance(result, Figure):
            yield _rendered(result, "")


def _best(scores: Any) -> list[int]:
    """Return the columns of the highest few scores; NaN comes last."""
    return np.argsort(-scores, kind="stable")[:_ROW].tolist()


def _strongest(draw: Callable[..., Any], result: Any, scores: Any, key: str) -> Block:
    names = result.names[_best(scores)].tolist()
    caption = f"The strongest {len(names)} of {counted(len(scores), 'electrode')}. {key}"
    return _figure(caption, *(partial(draw, result, name) for name in names))


def _contamination(test: preprocessing.Contamination) -> Iterator[Block]:
    caption = "Acoustic contamination: bleed lifts an electrode above the line."
    yield _figure(caption, partial(plotting.contamination, test))
    if test.significant.any():
        worst = test.names[np.where(test.significant, test.r, -np.inf).argmax()]
        caption = "The most contaminated electrode: bleed shows as a diagonal stripe."
        yield _figure(caption, partial(plotting.contamination, test, electrode=worst))


def _regions(result: Any) -> Iterator[Block]:
    curves = getattr(result, "first", result)
    height = getattr(result, "difference", curves.r)
    order = np.argsort(-np.fmax.reduce(np.abs(height) if curves is not result else height))
    panels = (
        partial(plotting.region_curves, result, name) for name in result.regions[order].tolist()
    )
    yield _figure("Means with their standard errors.", *panels)
    table = {
        "Region": result.regions,
        "Patients": curves.n_patients,
        "Electrodes": curves.n_electrodes,
        "Smallest q": np.fmin.reduce(result.q),
        "Significant lags (s)": [_stretches(result.lags, marks) for marks in result.significant.T],
    }
    is_clustered = result.settings.get("test") == "clusters"
    caption = "A cluster is significant as a whole: its ends are not tested." * is_clustered
    yield Block(caption, table=pd.DataFrame(table).iloc[order])


def _stretches(lags: Any, marks: Any) -> str:
    """Write marked lags as "0.1 to 0.3, 0.5"."""
    edges = np.flatnonzero(np.diff(np.pad(marks[np.argsort(lags)], 1))).reshape(-1, 2) - [0, 1]
    spans = np.sort(lags)[edges.astype(int)].round(6)
    ends = (dict.fromkeys(f"{lag:z.4g}" for lag in pair) for pair in spans)
    return ", ".join(" to ".join(pair) for pair in ends)


def maps(patients: list[Patient]) -> list[Block]:
    """Draw each analysis on one brain for all patients; or, if there is none, the coverage."""
    alike: dict[str, list[tuple[Entry, pd.DataFrame]]] = {}
    for patient in patients:
        for entry, table in patient.tables.items():
            if (
                "x" in table
                and _fields(entry)
                and not isinstance(entry.result, preprocessing.Contamination)
            ):
                named = table.assign(
                    name=[f"{patient.name} {name}".strip() for name in table.index]
                )
                alike.setdefault(entry.label, []).append((entry, named))
    blocks = []
    for label, parts in alike.items():
        table, field = pd.concat([table for _, table in parts]), _fields(parts[0][0])[0]
        verdict = next((column for column in _VERDICTS if column in table), False)
        caption = f"{label}. " + "Only electrodes that survive every control are coloured." * (
            verdict == "survives"
        )
        draw = partial(plotting.glass_brain, table, field, significant=verdict)
        blocks.append(_figure(caption, draw, inches=(5.4, 3.6)))
    placed = [p.electrodes for p in patients if p.electrodes is not None and "x" in p.electrodes]
    if placed and not blocks:
        table = pd.concat(placed).filter(["name", *_PLACE, "space"])
        blocks.append(_figure("The electrodes.", partial(plotting.glass_brain, table)))
    return blocks


def summary(patients: list[Patient]) -> pd.DataFrame:
    """Return a row for each result: its electrodes, and the words or samples that it used."""
    rows = []
    for patient in patients:
        for entry, table in patient.tables.items():
            result, verdicts = entry.result, table.filter(_VERDICTS)
            row = {"Patient": patient.name, "Analysis": entry.label, "Electrodes": len(table)}
            if n_unscored := table.filter(_fields(entry)[:1]).isna().to_numpy().sum():
                row["With no score"] = n_unscored
            if verdicts.size:
                row["Significant"] = verdicts.to_numpy().sum()
            if getattr(result, "fold", None) is not None:
                inputs = entry.settings.get("inputs", {})
                unit = (
                    "word"
                    if "window" in entry.settings
                    else "sample"
                    if "response" in inputs
                    else "row"
                )
                row["Used"] = f"{np.sum(result.fold >= 0):,} of {counted(len(result.fold), unit)}"
                reasons = (result.left_out or {}).items()
                row["Left out"] = "; ".join(f"{reason}: {len(lost):,}" for reason, lost in reasons)
            rows.append(row)
    columns = "Patient,Analysis,Electrodes,With no score,Significant,Used,Left out".split(",")
    return _without_empty(pd.DataFrame(rows, columns=columns).convert_dtypes())


def electrode_table(patients: list[Patient]) -> pd.DataFrame:
    """Return a row for each electrode and name of a result, with each kind's columns."""
    parts = []
    for patient in patients:
        for name in dict.fromkeys(entry.name for entry in patient.tables):
            tables = {e: table for e, table in patient.tables.items() if e.name == name}
            places = pd.concat([table.filter(_PLACE) for table in tables.values()])
            places = places[~places.index.duplicated()].round(1)
            notes = ["contaminated" * patient.is_contaminated(name) for name in places.index]
            whose = {
                "Patient": patient.name,
                "Name": name,
                "Electrode": places.index,
                "Note": notes,
            }
            columns = [pd.DataFrame(whose, places.index), places.rename(columns=_titled)]
            for entry, table in tables.items():
                titles = {
                    f: f"{entry.kind}: {_HEADINGS.get(f, in_words(f))}" for f in _fields(entry)
                }
                columns.append(table[list(titles)].rename(columns=titles))
            parts.append(pd.concat(columns, axis=1))
    return _without_empty(pd.concat(parts)) if parts else pd.DataFrame()


def _titled(column: str) -> str:
    return f"{column} (mm)" if column in "xyz" else column.capitalize()


def _without_empty(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table.notna() & (table.astype(str) != "")).any()]


def cells(table: pd.DataFrame) -> Iterator[list[str]]:
    """Yield each row's text, with numbers to three figures."""
    for row in table.astype(object).itertuples(index=False):
        yield [_cell(value) for value in row]


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return f"{value:z.3g}" if abs(float(value)) < 100 else f"{value:.0f}"
    return without_folders(value)


def _figure(
    caption: str, *panels: Callable[..., Any], inches: tuple[float, float] = (5.4, 3.2)
) -> Block:
    """Draw panels that share their y axis. What cannot be drawn is explained in the caption."""
    n_columns, n_rows = min(len(panels), _ROW), -(-len(panels) // _ROW)
    size = inches if len(panels) == 1 else _PANEL_INCHES * [n_columns, n_rows]
    with (
        matplotlib.style.context(["default", {"font.size": 9}]),
        warnings.catch_warnings(record=True, action="always", category=CortalignWarning) as caught,
    ):
        figure = Figure((size[0], size[1]), layout="constrained", gid=OUR_FIGURE)
        try:
            for i, draw in enumerate(panels):
                first = figure.axes[0] if i else None
                draw(ax=figure.add_subplot(n_rows, n_columns, i + 1, sharey=first))
        except (ImportError, ValueError) as error:
            return Block(f"{caption} Not drawn: {error}")
        notes = [str(item.message) for item in caught if item.category is CortalignWarning]
        return _rendered(figure, " ".join([caption, *dict.fromkeys(notes)]))


def _rendered(figure: Figure, caption: str) -> Block:
    drawn, small = BytesIO(), BytesIO()
    figure.savefig(
        drawn, format="png", dpi=_DPI, transparent=False, pil_kwargs={"compress_level": 0}
    )
    image = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    image.save(small, format="png")
    return Block(caption, image=_encoded(small), width=round(96 * image.width / _DPI))


def _encoded(file: BytesIO) -> str:
    return base64.b64encode(file.getvalue()).decode("ascii")
