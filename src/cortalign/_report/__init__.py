"""One offline HTML page about a patient or a study."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._core.messages import listing
from ..io.files import PathLike, as_path, writing
from ..plotting.canvas import in_words
from .methods import Entry, methods, without_folders
from .sections import KINDS, Patient, blocks_of, cells, electrode_table, maps, summary


def report(
    path: PathLike,
    results: Any = None,
    *,
    electrodes: Any = None,
    recordings: Any = None,
    title: str = "cortalign report",
    transcript: Any = None,
    audio: Any = None,
    paths: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write one HTML file about a patient or a study, which opens offline.

    It has a summary, Methods written from the results' own records, maps, each result's figure and
    a sortable table of electrodes. It holds no transcript, audio or file path unless you ask.

    For a study, give `electrodes`, `recordings`, `transcript` and `audio` as dicts by patient.

    Parameters
    ----------
    path : path
    results : a result or matplotlib figure, or lists and dicts of them, nested in any way
        The first key that names a patient says whose a result is. Other keys, such as models and
        conditions, become its name. Results by region belong to the whole study.
    electrodes : DataFrame, optional
        With ``name``. Its ``region``, ``label``, ``hemisphere``, ``x``, ``y`` and ``z`` are shown.
    recordings : BidsSubject, Recording or Signal, or a list of runs, optional
        Raw signals, for channel quality and spectra; and, if a channel is named like a microphone,
        for the test of acoustic contamination. A `BidsSubject` brings its own `electrodes`.
    title : str
    transcript : word table, or a list with one per run, optional
        Print these words.
    audio : Signal, or a list with one per run, optional
        Embed this sound, at about 1.5 MB a minute.
    paths : bool
        List a `BidsSubject`'s files, and show keys that are paths in full.
    overwrite : bool
        Replace an existing file.

    Returns
    -------
    pathlib.Path

    Examples
    --------
    >>> import tempfile, numpy as np, cortalign as ca
    >>> features, noise = np.random.default_rng(0).standard_normal((2, 300, 2))
    >>> test = ca.regression.shift_test(features, noise + features * [1, 0], n_shifts=99)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = ca.report(f"{folder}/report.html", test).read_text(encoding="utf-8")
    >>> "99 circular shifts" in page
    True
    """
    inputs = _by_patient(
        electrodes=electrodes, recordings=recordings, transcript=transcript, audio=audio
    )
    leaves = list(_leaves(results, ()))
    if not leaves and not any(inputs.values()):
        raise ValueError("There is nothing to report. Give results, electrodes or recordings.")
    shown = _shown([*inputs, *(key for keys, _ in leaves for key in keys)], paths)
    entries = _numbered([_entry(keys, leaf, list(inputs), shown) for keys, leaf in leaves])
    with writing(path, overwrite=overwrite) as temporary:
        patients = [Patient(shown[key], entries, **given) for key, given in inputs.items()]
        shared = [e for e in entries if not any(e in patient.entries for patient in patients)]
        sections = {"Maps": maps(patients), "Study": blocks_of(shared)}
        sections |= {patient.heading: patient.blocks(paths) for patient in patients}
        paragraphs, references = methods(entries)
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["cells"] = cells
        template = files(__name__).joinpath("page.html").read_text(encoding="utf-8")
        page = environment.from_string(template).render(
            title=str(title),
            summary=summary(patients),
            cautions=[caution for patient in patients for caution in patient.cautions()],
            methods=paragraphs,
            references=references,
            sections={heading: blocks for heading, blocks in sections.items() if blocks},
            electrodes=electrode_table(patients),
        )
        temporary.write_text(page, encoding="utf-8", errors="replace")
    return as_path(path)


def _by_patient(**arguments: Any) -> dict[str, dict[str, Any]]:
    """Return each patient's arguments. A lone patient has the empty name."""
    given = {name: value for name, value in arguments.items() if value is not None}
    table = given.get("electrodes")
    if isinstance(table, pd.DataFrame) and len(set(table.get("patient", ()))) > 1:
        given["electrodes"] = dict(iter(table.groupby("patient", sort=False, observed=True)))
    single = [name for name, value in given.items() if not isinstance(value, Mapping)]
    if len(single) == len(given):
        return {"": given}
    if single:
        raise TypeError(f"In a study, {listing(single)} must be a dict by patient too.")
    patients: dict[str, dict[str, Any]] = {}
    for name, values in given.items():
        for patient, value in values.items():
            patients.setdefault(str(patient), {}).update({} if value is None else {name: value})
    return patients


def _leaves(nested: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(nested, Mapping):
        for key, item in nested.items():
            parts = key if isinstance(key, tuple) else (key,)
            yield from _leaves(item, (*keys, *map(str, parts)))
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from _leaves(item, keys)
    elif nested is not None:
        yield keys, nested.figure if isinstance(nested, Axes) else nested


def _shown(keys: list[str], paths: bool) -> dict[str, str]:
    """Return how each key is written. Paths that end alike stay apart."""
    shown, seen = {}, Counter[str]()
    for key in dict.fromkeys(keys):
        text = key if paths else without_folders(key)
        seen[text] += 1
        shown[key] = text if seen[text] == 1 else f"{text} ({seen[text]})"
    return shown


def _entry(keys: tuple[str, ...], leaf: Any, patients: list[str], shown: dict[str, str]) -> Entry:
    where, kind = "results" + "".join(f"[{key!r}]" for key in keys), type(leaf).__name__
    if kind not in KINDS and not isinstance(leaf, Figure):
        raise TypeError(
            f"{where} is a {kind}, which a report cannot show. Draw it, and give the figure. The "
            f"results that it takes are {listing(KINDS, len(KINDS))}."
        )
    patient = next((key for key in keys if key in patients), "")
    if patient not in patients and hasattr(leaf, "names"):
        raise ValueError(
            f"{where} has electrodes, but no key that names its patient: one of "
            f"{listing(patients)}. For a patient with no table, give electrodes={{name: None}}."
        )
    others = list(keys)
    if patient:
        others.remove(patient)
    name = ", ".join(in_words(shown[key]) for key in others)
    return Entry(shown.get(patient, ""), name, KINDS[kind][0] if kind in KINDS else "", leaf)


def _numbered(entries: list[Entry]) -> list[Entry]:
    """Tell apart results that would have one heading, such as a `Sync` for each run."""
    totals, seen = Counter((e.patient, e.label) for e in entries), Counter[tuple[str, str]]()
    numbered = []
    for entry in entries:
        seen[key := (entry.patient, entry.label)] += 1
        is_repeated = totals[key] > 1 and entry.kind
        numbered.append(replace(entry, kind=f"{entry.kind} {seen[key]}") if is_repeated else entry)
    return numbered
