"""Average encoding curves by region, and test them across patients."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..._core.checks import Array, Seed, one_of, seed_of
from ..._core.labels import electrode_labels, in_order_of
from ..._core.results import Result, axes, labels_of
from ...stats.electrodes import warn_untested
from ...stats.means import cluster_p, sign_flip_p, t_p
from ...stats.pvalues import check_level, fdr
from ..engine.moments import R_RESOLUTION
from .scores import (
    Fitted,
    Scores,
    check_fold_counts,
    check_same_folds,
    check_same_lags,
    has_like_sizes,
    lined_up,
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
        The one-sided p of `r` above zero across patients, and its false discovery rate over
        regions. Each lag has its cluster's p, or 1; with ``test="t"``, its own, and `q` is over
        lags too. NaN if electrodes were pooled, or selected for being significant.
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
        Two-sided, and otherwise as in `RegionCurves`. With ``test="flips"``, `q` is over each
        region's lags.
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
        by_region = self._observations(curves).groupby(level=0)
        mean, error, count = by_region.mean(), by_region.sem(), by_region.count()
        return mean.to_numpy().T, error.to_numpy().T, count.to_numpy().T

    def test(
        self, curves: Mapping[Any, Array], test: str, both_signs: bool, seed: int
    ) -> tuple[Array, Array]:
        """Return p and q, (lags, regions), for the patients' means of (lags, electrodes) curves."""
        if test == "t":
            mean, error, count = self.mean(curves)
            t = mean / np.maximum(error, R_RESOLUTION)
            p = t_p(t, count - 1, "two-sided" if both_signs else "greater")
            return p, fdr(p)
        rng, in_order = np.random.default_rng(seed), np.argsort(self.lags)
        p = np.empty((len(self.lags), len(self.regions)))
        for region, table in self._observations(curves).groupby(level=0):
            values = table.fillna(0).to_numpy()[:, in_order]
            p[in_order, region] = cluster_p(
                values, both_signs=both_signs, resolution=R_RESOLUTION, rng=rng
            )
        smallest = p.min(axis=0)
        return p, np.minimum(p * fdr(smallest) / smallest, 1)

    def _observations(self, curves: Mapping[Any, Array]) -> pd.DataFrame:
        """Return a row for each patient or electrode in each region, indexed by the region."""
        tables = []
        for patient, members in self.members.items():
            electrodes, regions = np.nonzero(members)
            table = pd.DataFrame(curves[patient].T[electrodes], index=regions)
            tables.append(table.groupby(level=0).mean() if self.across == "patients" else table)
        return pd.concat(tables)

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
    test: Literal["clusters", "t"] = "clusters",
    level: float = 0.05,
    rng: Seed = 0,
) -> RegionCurves:
    """Average encoding curves over each region's electrodes, and then over patients.

    The test is of r without its `drift_r`, since slow drift raises every patient's r a little.

    Parameters
    ----------
    results : dict
        Patient to a `WordEncoding`, `TRF`, `LayerEncoding` or shift test, all with the same lags.
    regions : dict
        Patient to each electrode's region: in the result's order, or as a dict or Series by
        electrode name. None, NaN or "" leaves an electrode out.
    electrodes : {"all", "significant"}
        "significant" keeps those that a `ShiftTest` found. Their curves are high by selection, so
        they are not tested again.
    across : {"patients", "electrodes"}
        What counts as an observation. "electrodes" pools all patients' electrodes, as Goldstein et
        al. did; that error is too small if patients differ.
    test : {"clusters", "t"}
        "clusters" weighs stretches of lags against random rotations of the patients, so it finds a
        stretch, and not its exact ends. "t" tests each lag, with far less power.
    level : float
        The false discovery rate.
    rng : int or numpy.random.Generator
        Draws the rotations.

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
    one_of(test, "test", ("clusters", "t"))
    scores = {patient: Scores.of(fit, f"results[{patient!r}]") for patient, fit in results.items()}
    group = group_electrodes({"results": scores}, regions, electrodes, across)
    settings = {"electrodes": electrodes, "test": test, "level": level, "seed": seed_of(rng)}
    curves = _curves(group, scores, settings)
    if electrodes == "all" and across == "patients":
        warn_untested(curves.regions, np.fmin.reduce(curves.p))
    return curves


def compare_regions(
    first: Mapping[Any, Fitted],
    second: Mapping[Any, Fitted],
    regions: Mapping[Any, Any],
    *,
    electrodes: Literal["all", "significant"] = "all",
    test: Literal["clusters", "t", "flips"] = "clusters",
    level: float = 0.05,
    rng: Seed = 0,
) -> RegionComparison:
    """Test whether two models, or two conditions, predict each region equally well at each lag.

    Each patient gives one mean difference per region and lag, and the test runs across the patients
    who have the region. It is of held-out r; or, if the two sides have unequal numbers of words, of
    the attainable R², which more words do not raise.

    Parameters
    ----------
    first, second : dict
        Patient to a result, as in `average_regions`: two models on the same folds, or two
        conditions.
    regions : dict
        As in `average_regions`. Do not leave out electrodes for the result of one side alone, which
        favours that side.
    electrodes : {"all", "significant"}
        "significant" keeps those that either `ShiftTest` found, which favours neither.
    test : {"clusters", "t", "flips"}
        The first two are as in `average_regions`. "flips" pools electrodes and flips the sign of
        each electrode's difference in each fold, 10,000 times, as Goldstein et al. did. That takes
        both to be independent.
    level : float
        The false discovery rate.
    rng : int or numpy.random.Generator
        Draws the rotations or flips.

    Returns
    -------
    RegionComparison
    """
    one_of(test, "test", ("clusters", "t", "flips"))
    level, seed = check_level(level), seed_of(rng)
    check_patients(first=first, second=second, regions=regions)
    pairs = {patient: _pair(first[patient], second[patient], patient, test) for patient in first}
    sides = [{patient: pair[side] for patient, pair in pairs.items()} for side in (0, 1)]
    across = "electrodes" if test == "flips" else "patients"
    group = group_electrodes({"first": sides[0], "second": sides[1]}, regions, electrodes, across)

    leads = {patient: one.r - other.r for patient, (one, other) in pairs.items()}
    difference, error, _ = group.mean(leads)
    if test == "flips":
        leads = {patient: one.fold_r - other.fold_r for patient, (one, other) in pairs.items()}
        pooled = (group.pooled(leads, region) for region in range(len(group.regions)))
        generator = np.random.default_rng(seed)
        p = np.column_stack([sign_flip_p(rows, rng=generator) for rows in pooled])
        q = np.apply_along_axis(fdr, 0, p)
    else:
        are_alike = [has_like_sizes(*pair, f"[{patient!r}]") for patient, pair in pairs.items()]
        if not all(are_alike):
            leads = {
                patient: _attainable(one) - _attainable(other)
                for patient, (one, other) in pairs.items()
            }
        p, q = group.test(leads, test, True, seed)
    warn_untested(group.regions, np.fmin.reduce(p))
    settings = {"electrodes": electrodes, "test": test, "level": level, "seed": seed}
    of_curves = settings | ({"test": "clusters"} if test == "flips" else {})
    return RegionComparison(
        settings=settings,
        regions=group.regions,
        lags=group.lags,
        first=_curves(group, sides[0], of_curves),
        second=_curves(group, sides[1], of_curves),
        difference=difference,
        error=error,
        p=p,
        q=q,
        significant=q <= level,
    )


def _attainable(scores: Scores) -> Array:
    """Return R²; a patient who lacks it has as many words on both sides, so r² is fair."""
    return scores.r * np.abs(scores.r) if scores.r2 is None else scores.r2


def _curves(group: Group, scores: Mapping[Any, Scores], settings: dict[str, Any]) -> RegionCurves:
    curves = {patient: fit.r for patient, fit in scores.items()}
    r, error, _ = group.mean(curves)
    p = q = np.full(r.shape, np.nan)
    if settings["electrodes"] == "all" and group.across == "patients":
        steady = {patient: fit.r - fit.drift_r for patient, fit in scores.items()}
        p, q = group.test(steady, settings["test"], False, settings["seed"])
    counts = np.array([members.sum(axis=0) for members in group.members.values()])
    return RegionCurves(
        settings=settings | {"across": group.across},
        regions=group.regions,
        lags=group.lags,
        r=r,
        error=error,
        p=p,
        q=q,
        significant=q <= settings["level"],
        n_electrodes=counts.sum(axis=0),
        n_patients=(counts > 0).sum(axis=0),
    )


def _pair(first: Any, second: Any, patient: Any, test: str) -> tuple[Scores, Scores]:
    """Return one patient's two results: models on the same folds, or conditions."""
    key = f"[{patient!r}]"
    one, other = lined_up(first, second, key)
    if one.fold.shape == other.fold.shape and (one.used & other.used).any():
        check_same_folds(one, other, key)
    if test == "flips":
        check_fold_counts(one, other, key)
    return one, other


def group_electrodes(
    sides: Mapping[str, Mapping[Any, Scores]],
    regions: Mapping[Any, Any],
    electrodes: str,
    across: str,
) -> Group:
    """Keep the electrodes that have a region, and a score in each of the named arguments."""
    one_of(electrodes, "electrodes", ("all", "significant"))
    name, scores = next(iter(sides.items()))
    first_patient, reference = next(iter(scores.items()))
    labels = {}
    for patient, fit in scores.items():
        key = f"[{patient!r}]"
        check_same_lags(reference, fit, f"{name}[{first_patient!r}] and {name}{key}")
        given = in_order_of(fit.names, regions[patient], f"regions{key}")
        given = electrode_labels(given, f"regions{key}", len(fit.names))
        kept = _kept({label + key: side[patient] for label, side in sides.items()}, electrodes)
        labels[patient] = np.where(kept & pd.notna(given), given.astype(str), "")
    found = np.array([x for x in pd.unique(np.concatenate(list(labels.values()))) if x], str)
    if len(found) == 0:
        raise ValueError(
            f"With electrodes={electrodes!r}, no electrode with a score has a label in regions."
        )
    members = {patient: given[:, np.newaxis] == found for patient, given in labels.items()}
    return Group(found, reference.lags, members, across)


def _kept(sides: Mapping[str, Scores], electrodes: str) -> Array:
    kept = ~np.isnan(np.sum([fit.best_r for fit in sides.values()], axis=0))
    if electrodes == "all":
        return kept
    found = np.zeros_like(kept)
    for name, fit in sides.items():
        if fit.significant is None:
            raise ValueError(
                f'electrodes="significant" needs results of shift_test, but {name} is an encoding.'
            )
        found |= fit.significant
    return kept & found
