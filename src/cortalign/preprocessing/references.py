"""Common-average and bipolar references."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Array, Names, item_list, one_of, whole_number
from .._core.described import Signal
from .._core.labels import electrode_labels, in_order_of, label_codes
from .._core.lazy import contact_name, is_auxiliary, is_recording
from .._core.messages import listing, warn
from .._core.runs import as_runs, per_run
from .inputs import Channels, Input, Signals, Survey, survey, untimed_input
from .quality import NOISY_CHANNEL, channel_faults
from .streams import Stream, collect, mapped

Pairs = Sequence[tuple[str | int, str | int]]

NO_GROUP = -1
_LONGEST_SHAFT = 20  # contacts; more under one name are a grid
_CONTACT_NAME = re.compile(r"(?P<shaft>.*?)(?P<number>\d+)(?P<suffix>\D*)")


@per_run
def common_average(
    signal: Any,
    *,
    groups: ArrayLike | None = None,
    exclude: Channels = (),
    detect: bool = True,
    names: Names | None = None,
) -> Signals:
    """Subtract from each electrode the mean of all the good ones, or of those in its group.

    Channels that are kept out of the average come back unchanged.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs. NaN is left out of the average, and its electrode's offset makes no step there.
        An electrode becomes NaN while it is alone in its group.
    groups : array, shape (electrodes,), or a dict or Series by electrode name, optional
        A label for each electrode, such as its amplifier or shaft; None keeps one out.
    exclude : list of str or int
        Channels to keep out, by name or by column.
    detect : bool
        Also keep out, with a warning, what `find_bad_channels` finds in each group: auxiliary
        inputs such as the EKG, and flat or very noisy channels.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.

    Returns
    -------
    Signal, shape (times, electrodes), or a list of them

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> raw = np.random.default_rng(0).standard_normal((20_000, 4))  # 20 s at 1 kHz
    >>> referenced = ca.preprocessing.common_average(raw, groups=["A", "A", "B", "B"])
    >>> np.allclose(referenced[:, 0], (raw[:, 0] - raw[:, 1]) / 2)
    True
    """
    recording = untimed_input(signal, names)
    labels = group_labels(recording, groups, recording.mask(exclude, "exclude"))
    surveys = [survey(run) for run in recording.runs]
    members = average_members(recording, surveys, labels, detect=detect)
    streams = map(averaged, recording.streams(), members, (item.median for item in surveys))
    record = average_record(recording, members)
    return recording.result(collect(list(streams)), "common_average", **record)


@per_run
def bipolar(signal: Any, pairs: Pairs, *, names: Names | None = None) -> Signals:
    """Return the difference within each pair of contacts.

    Parameters
    ----------
    signal : array, shape (times, electrodes), or a list of them
        The runs.
    pairs : list of (first, second)
        Contacts by name or by column, such as `bipolar_pairs` returns.
    names : list of str, optional
        The electrodes' names, unless `signal` carries them.

    Returns
    -------
    Signal, shape (times, pairs), or a list of them
        First minus second. If the contacts have names, the pairs have names like ``LA1-LA2``.
    """
    recording = untimed_input(signal, names)
    columns = pair_columns(recording, pairs, "pairs")
    outputs = collect([paired(run, columns) for run in recording.streams()])
    return named_by_pair(recording, columns).result(outputs, "bipolar")


def bipolar_pairs(names: Any, *, grids: Mapping[str, int] | None = None) -> list[tuple[str, str]]:
    """Pair each contact with the next on its shaft, strip or row: ``LA1`` with ``LA2``, and so on.

    No pair bridges a contact that is absent from `names`, and auxiliary inputs get none. What an
    export puts around a name is ignored, so ``EEG A2-Ref`` is paired with ``POL A3``.

    Parameters
    ----------
    names : list of str, Signal or recording
        The contacts' names, or what carries them.
    grids : dict, optional
        The contacts per row of each grid, by the name before the number, such as ``{"G": 8}``.
        Needed for any name whose numbers pass 20; a smaller grid otherwise counts as one strip.

    Returns
    -------
    list of (str, str)

    Examples
    --------
    >>> import cortalign as ca
    >>> ca.preprocessing.bipolar_pairs(["LA1", "LA2", "G7", "G8", "G9", "EKG1"], grids={"G": 8})
    [('LA1', 'LA2'), ('G7', 'G8')]
    """
    if isinstance(names, Signal) or any(map(is_recording, as_runs(names))):
        names = untimed_input(names).names
    labels = [str(name) for name in item_list(names, "names")]
    bare = {label: contact_name(label) for label in labels if not is_auxiliary(label)}
    # Where only the prefix tells two channels apart, it stays.
    counts = Counter(bare.values())
    contacts = {
        (match["shaft"], match["suffix"], int(match["number"])): label
        for label, name in bare.items()
        if (match := _CONTACT_NAME.fullmatch(name if counts[name] == 1 else label))
    }
    shafts = [(shaft, number) for shaft, _, number in contacts]
    known = {shaft for shaft, _ in shafts}
    rows = {k if k in known else contact_name(str(k)): v for k, v in dict(grids or {}).items()}
    row_ends = _row_ends(shafts, rows)
    pairs = [
        (label, contacts[shaft, suffix, number + 1])
        for (shaft, suffix, number), label in contacts.items()
        if (shaft, suffix, number + 1) in contacts and (shaft, number) not in row_ends
    ]
    if not pairs:
        raise ValueError(
            f"names holds no neighbouring contacts, such as LA1 and LA2, but {listing(labels)}."
        )
    return pairs


def _row_ends(contacts: list[tuple[str, int]], grids: dict[str, int]) -> set[tuple[str, int]]:
    """Return the contacts whose next number lies across the grid, counting from 1 or from 0."""
    shafts = dict.fromkeys(shaft for shaft, _ in contacts)
    for shaft, length in grids.items():
        one_of(shaft, "Each name in grids", shafts)
        whole_number(length, f"grids[{shaft!r}]", minimum=2)
    for shaft, number in contacts:
        if number > _LONGEST_SHAFT and shaft not in grids:
            raise ValueError(
                f"names holds contact {number} of {shaft!r}, which is therefore a grid, and does "
                f"not show where its rows end. Pass its contacts per row: grids={{{shaft!r}: 8}}."
            )
    from_zero = {shaft for shaft, number in contacts if number == 0}
    return {
        (shaft, number)
        for shaft, number in contacts
        if shaft in grids and (number + (shaft in from_zero)) % grids[shaft] == 0
    }


def group_labels(recording: Input, groups: ArrayLike | None, excluded: Array) -> Array:
    """Return each electrode's group as a number, or -1 if it stays out of every average."""
    names = recording.names
    given = np.zeros(len(names)) if groups is None else in_order_of(names, groups, "groups")
    codes, _ = label_codes(electrode_labels(given, "groups", len(names)))
    numbers = np.where(excluded, NO_GROUP, codes)
    if np.bincount(numbers[numbers != NO_GROUP]).max(initial=0) < 2:
        raise ValueError(
            "An average reference needs a group of at least two electrodes, but signal has none."
        )
    return numbers


def average_members(
    recording: Input, surveys: Sequence[Survey], labels: Array, *, detect: bool = True
) -> Array:
    """Return (runs, electrodes, groups) flags for who is in each average, and say who is not."""
    faults = np.full((len(surveys), len(labels)), "")
    if detect:
        faults = np.array(
            [channel_faults(item, recording.names, labels, NOISY_CHANNEL) for item in surveys]
        )
    faults[:, labels == NO_GROUP] = ""
    found = [
        f"{reason}: {recording.describe(faults == reason)}"
        for reason in ("auxiliary", "flat", "noisy")
        if (faults == reason).any()
    ]
    if found:
        warn(f"Kept out of the average reference, and left unreferenced. {'; '.join(found)}.")
    usable = np.isin(faults, ["", "missing"])
    members = usable[..., np.newaxis] & (labels[:, np.newaxis] == np.arange(labels.max() + 1))
    alone = (members & (members.sum(axis=1, keepdims=True) == 1)).any(axis=2)
    if alone.any():
        warn(f"Alone in their groups, so NaN once referenced: {recording.describe(alone)}.")
    return members


def average_record(
    recording: Input, members: Array, blanked: Array | bool = False
) -> dict[str, Any]:
    """Say how many averages there were, and which channels stayed out of them in any run."""
    is_out = ~(members.any(axis=2).all(axis=0) | blanked)
    return {"n_groups": members.any(axis=(0, 1)).sum(), "unreferenced": recording.names[is_out]}


def averaged(stream: Stream, members: Array, offset: Array) -> Stream:
    """Subtract group means. Members are averaged about their `offset`, so gaps leave no step."""
    known = ~np.isnan(offset)
    offset = np.nan_to_num(offset)
    mean_offset = offset @ members / np.maximum(members[known].sum(axis=0), 1)

    def subtract(block: Array) -> Array:
        weights = members.astype(block.dtype)
        centred = block - offset.astype(block.dtype)
        missing = np.isnan(centred)
        centred[missing] = 0
        counts = weights.sum(axis=0) - missing.astype(block.dtype) @ weights
        means = centred @ weights / np.maximum(counts, 1) + mean_offset.astype(block.dtype)
        referenced = block - means @ weights.T
        if (counts < 2).any():
            referenced[(counts < 2) @ weights.T > 0] = np.nan
        return referenced

    return mapped(stream, subtract)


def pair_columns(recording: Input, pairs: Pairs, name: str) -> Array:
    """Return (2, pairs) columns."""
    items = np.array(pairs, dtype=object)
    if items.ndim != 2 or items.shape[1] != 2 or not len(items):
        raise ValueError(
            f"{name} must list pairs of contacts, such as [('LA1', 'LA2')], but has shape "
            f"{items.shape}. bipolar_pairs(names) makes such a list."
        )
    columns = np.array([recording.columns(side, name) for side in items.T])
    if (twice := columns[0] == columns[1]).any():
        raise ValueError(f"{name} pairs a contact with itself: {listing(items[twice, 0])}.")
    return columns


def named_by_pair(recording: Input, columns: Array) -> Input:
    """Name each difference after its two contacts."""
    names = ["-".join(pair) for pair in recording.names[columns.T]]
    return recording.renamed(names, is_named=recording.is_named)


def paired(stream: Stream, columns: Array) -> Stream:
    """Stream the difference within each pair of columns."""
    return mapped(stream, lambda block: block.take(columns[0], 1) - block.take(columns[1], 1))
