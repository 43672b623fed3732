"""Average encoding curves by region, and test them across patients."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..._core.checks import Array, Seed, one_of
from ..._core.labels import electrode_labels, in_order_of
from ..._core.results import Result, axes, labels_of
from ...stats.electrodes import warn_untested
from ...stats.means import sign_flip_p, t_p
from ...stats.pvalues import check_level, fdr
from ..engine.moments import R_RESOLUTION
from ..words.encoding import WordEncoding
from ..words.shift_test import ShiftTest
from .electrodes import (
    Fitted,
    FoldMean,
    beyond,
    check_fold_counts,
    check_same_folds,
    check_same_lags,
    encoding_of,
    lined_up,
    size_advantage,
)
from .tables import check_patients


class RegionCurves(Result):
    """Each region's mean encoding curve, from `average_regions`.

    Attributes
    ----------
    regions : array, shape (regions,)
        In order of first appearance.
    lags : array, shape (lags,)
    r, error : array, shape (lags, regions)
        The mean and its standard error, which is NaN for a region with one patient.
    p, q, significant : array, shape (lags, regions)
        A one-sided t-test across patients of `r` above zero, and its false discovery rate over
        lags and regions. NaN if electrodes were pooled, or selected for being significant.
    n_electrodes, n_patients : array, shape (regions,)
    """

    table_axes = ("lag", "region")

    regions: Array = labels_of("region")
    lags: Array = labels_of("lag")
    r: Array = axes("lag", "region")
    error: Array = axes("lag", "region")
    p: Array = axes("lag", "region")
    q: Array = axes("lag", "region")
    significant: Array = axes("lag", "region")
    n_electrodes: Array = axes("region")
    n_patients: Array = axes("region")


class RegionComparison(Result):
    """Where and when two encodings differ across patients, from `compare_regions`.

    Attributes
    ----------
    regions : array, shape (regions,)
    lags : array, shape (lags,)
    first, second : RegionCurves
        Over the same electrodes.
    difference, error : array, shape (lags, regions)
        The first's r minus the second's, and the standard error of that difference.
    p, q, significant : array, shape (lags, regions)
        The two-sided p-value, and its false discovery rate over lags and regions; with
        ``test="flips"``, over each region's lags.
    """

    table_axes = ("lag", "region")

    regions: Array = labels_of("region")
    lags: Array = labels_of("lag")
    first: RegionCurves
    second: RegionCurves
    difference: Array = axes("lag", "region")
    error: Array = axes("lag", "region")
    p: Array = axes("lag", "region")
    q: Array = axes("lag", "region")
    significant: Array = axes("lag", "region")


@dataclass(frozen=True)
class Group:
    """The electrodes of several patients, by region."""

    regions: Array
    lags: Array
    members: dict[Any, Array]  # patient -> (electrodes, regions), True where one belongs
    across: str  # the observations: "patients" or "electrodes"

    def mean(self, curves: Mapping[Any, Array]) -> tuple[Array, Array, Array]:
        """Return the mean, standard error and count, (lags, regions), of (lags, electrodes)."""
        tables = []
        for patient, members in self.members.items():
            electrodes, regions = np.nonzero(members)
            table = pd.DataFrame(curves[patient].T[electrodes], index=regions)
            tables.append(table.groupby(level=0).mean() if self.across == "patients" else table)
        by_region = pd.concat(tables).groupby(level=0)
        mean, error, count = by_region.mean(), by_region.sem(), by_region.count()
        return mean.to_numpy().T, error.to_numpy().T, count.to_numpy().T

    def pooled(self, fold_curves: Mapping[Any, Array], region: int) -> Array:
        """Stack a region's (folds, lags, electrodes) curves as (folds × electrodes, lags)."""
        parts = [fold_curves[k][..., members[:, region]] for k, members in self.members.items()]
        return np.vstack([part.swapaxes(1, 2).reshape(-1, len(self.lags)) for part in parts])


def average_regions(
    results: Mapping[Any, Fitted],
    regions: Mapping[Any, Any],
    *,
    electrodes: Literal["all", "significant"] = "all",
    across: Literal["patients", "electrodes"] = "patients",
    level: float = 0.05,
) -> RegionCurves:
    """Average encoding curves over each region's electrodes, and then over patients.

    Parameters
    ----------
    results : dict
        Patient to a `WordEncoding` or `ShiftTest`, all with the same lags.
    regions : dict
        Patient to each electrode's region: in the result's order, or as a dict or Series by
        electrode name. None, NaN or "" leaves an electrode out.
    electrodes : {"all", "significant"}
        "significant" keeps those that a `ShiftTest` found. Their curves are high by selection, so
        they are not tested again.
    across : {"patients", "electrodes"}
        What counts as an observation. "electrodes" pools all patients' electrodes, as Goldstein et
        al. did; that error is too small if patients differ.
    level : float
        The false discovery rate.

    Returns
    -------
    RegionCurves

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng, onsets, results = np.random.default_rng(0), np.arange(300) + 0.5, {}
    >>> for patient in "abcd":
    ...     x, noise = rng.standard_normal((2, 300, 2))
    ...     signal = noise + x * [1, 0]
    ...     results[patient] = ca.regression.encode_words(x, signal, onsets, fs=1, lags=0, window=1)
    >>> ca.regression.average_regions(results, dict.fromkeys("abcd", ["STG", "IFG"])).significant
    array([[ True, False]])
    """
    one_of(across, "across", ("patients", "electrodes"))
    level = check_level(level)
    check_patients(results=results, regions=regions)
    group = group_electrodes({"results": results}, regions, electrodes, across)
    curves = _curves(group, results, electrodes, level)
    if electrodes == "all" and across == "patients":
        warn_untested(curves.regions, np.fmin.reduce(curves.p))
    return curves


def compare_regions(
    first: Mapping[Any, Fitted],
    second: Mapping[Any, Fitted],
    regions: Mapping[Any, Any],
    *,
    electrodes: Literal["all", "significant"] = "all",
    test: Literal["t", "flips"] = "t",
    level: float = 0.05,
    rng: Seed = 0,
) -> RegionComparison:
    """Test whether two models, or two conditions, predict each region equally well at each lag.

    Each patient gives one mean difference per region and lag, and a t-test runs across the patients
    who have the region. As in `compare_conditions`, a lead that more words would explain does not
    count towards p.

    Parameters
    ----------
    first, second : dict
        Patient to a `WordEncoding` or `ShiftTest`: two models from `encode_models`, or two
        conditions from `encode_conditions`.
    regions : dict
        As in `average_regions`. Do not leave out electrodes for the result of one side alone, which
        favours that side.
    electrodes : {"all", "significant"}
        "significant" keeps those that either `ShiftTest` found, which favours neither.
    test : {"t", "flips"}
        "flips" pools electrodes and flips the sign of each electrode's difference in each fold,
        10,000 times, as Goldstein et al. did. That takes both to be independent.
    level : float
        The false discovery rate.
    rng : int or numpy.random.Generator
        Draws the flips.

    Returns
    -------
    RegionComparison
    """
    one_of(test, "test", ("t", "flips"))
    level, generator = check_level(level), np.random.default_rng(rng)
    check_patients(first=first, second=second, regions=regions)
    pairs = {patient: _pair(first[patient], second[patient], patient, test) for patient in first}
    across = "patients" if test == "t" else "electrodes"
    group = group_electrodes({"first": first, "second": second}, regions, electrodes, across)

    difference, error, count = group.mean({k: one.r - other.r for k, (one, other) in pairs.items()})
    if test == "t":
        advantage, _, _ = group.mean(
            {k: _advantage(*pair) - _advantage(*pair[::-1]) for k, pair in pairs.items()}
        )
        p = t_p(beyond(difference, advantage) / np.maximum(error, R_RESOLUTION), count - 1)
        q = fdr(p)
    else:
        leads = {k: one.fold_r - other.fold_r for k, (one, other) in pairs.items()}
        pooled = (group.pooled(leads, region) for region in range(len(group.regions)))
        p = np.column_stack([sign_flip_p(rows, rng=generator) for rows in pooled])
        q = np.apply_along_axis(fdr, 0, p)
    warn_untested(group.regions, np.fmin.reduce(p))
    return RegionComparison(
        settings={"electrodes": electrodes, "test": test, "level": level},
        regions=group.regions,
        lags=group.lags,
        first=_curves(group, first, electrodes, level),
        second=_curves(group, second, electrodes, level),
        difference=difference,
        error=error,
        p=p,
        q=q,
        significant=q <= level,
    )


def _curves(
    group: Group, results: Mapping[Any, Fitted], electrodes: str, level: float
) -> RegionCurves:
    r, error, count = group.mean({k: encoding_of(v, "results").r for k, v in results.items()})
    p = t_p(r / np.maximum(error, R_RESOLUTION), count - 1, "greater")
    if electrodes != "all" or group.across != "patients":
        p = np.full(r.shape, np.nan)
    q = fdr(p)
    counts = np.array([members.sum(axis=0) for members in group.members.values()])
    return RegionCurves(
        settings={"electrodes": electrodes, "across": group.across, "level": level},
        regions=group.regions,
        lags=group.lags,
        r=r,
        error=error,
        p=p,
        q=q,
        significant=q <= level,
        n_electrodes=counts.sum(axis=0),
        n_patients=(counts > 0).sum(axis=0),
    )


def _pair(first: Any, second: Any, patient: Any, test: str) -> tuple[WordEncoding, WordEncoding]:
    """Return one patient's two encodings: models on the same folds, or conditions."""
    key = f"[{patient!r}]"
    one, other = lined_up(first, second, key)
    if one.fold.shape == other.fold.shape and (one.used & other.used).any():
        check_same_folds(one, other, key)
    if test == "flips":
        check_fold_counts(one, other, key)
    return one, other


def _advantage(encoding: WordEncoding, other: WordEncoding) -> Array:
    return size_advantage(encoding, FoldMean.of(encoding.fold_r, encoding.fold_n), other)


def group_electrodes(
    sides: Mapping[str, Mapping[Any, Any]], regions: Mapping[Any, Any], electrodes: str, across: str
) -> Group:
    """Keep the electrodes that have a region, and a score in each of the named arguments."""
    one_of(electrodes, "electrodes", ("all", "significant"))
    name, results = next(iter(sides.items()))
    encodings = {k: encoding_of(result, f"{name}[{k!r}]") for k, result in results.items()}
    first_patient, reference = next(iter(encodings.items()))
    labels = {}
    for patient, encoding in encodings.items():
        key = f"[{patient!r}]"
        check_same_lags(reference, encoding, f"{name}[{first_patient!r}] and {name}{key}")
        labelled = in_order_of(encoding.names, regions[patient], f"regions{key}")
        labelled = electrode_labels(labelled, f"regions{key}", len(encoding.names))
        kept = _kept({label + key: side[patient] for label, side in sides.items()}, electrodes)
        labels[patient] = np.where(kept & pd.notna(labelled), labelled.astype(str), "")
    found = np.array([x for x in pd.unique(np.concatenate(list(labels.values()))) if x], str)
    if len(found) == 0:
        raise ValueError(
            f"With electrodes={electrodes!r}, no electrode with a score has a label in regions."
        )
    members = {patient: labelled[:, np.newaxis] == found for patient, labelled in labels.items()}
    return Group(found, reference.lags, members, across)


def _kept(results: Mapping[str, Any], electrodes: str) -> Array:
    scored = ~np.isnan([encoding_of(result, name).peak_r for name, result in results.items()])
    kept: Array = np.logical_and.reduce(scored)
    if electrodes == "all":
        return kept
    for name, result in results.items():
        if not isinstance(result, ShiftTest):
            raise ValueError(
                f'electrodes="significant" needs results of shift_test, but {name} is an encoding.'
            )
    return kept & np.any([test.significant for test in results.values()], axis=0)
