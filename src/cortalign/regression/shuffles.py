"""Test whether a feature helps a temporal response function more than its shuffled controls do."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Array, Names, Seed, whole_number
from .._core.devices import Device
from .._core.messages import listing
from .._core.results import Result, axes, labels_of
from ..stats.pvalues import check_level, fdr, fitted_tail_p
from .cautions import warn_unscored
from .crossval import check_nesting
from .moments import R_RESOLUTION, mean_over_folds
from .ridge import DEFAULT_ALPHAS, Ridge, check_alphas
from .shuffle_fits import Control, score_controls
from .trf_design import plan_design

_MOST_SHUFFLES = 100_000


class ShuffleTest(Result):
    """Evidence that each electrode encodes each feature group, from `shuffle_test`.

    Every array but `null` has the shape (features, electrodes).

    Attributes
    ----------
    features, names : array
        The tested groups, and the electrodes.
    r : array
        Held-out correlation of the full model, at the penalty chosen without the group.
    drop : array
        `r` minus the mean r with a control in the group's place.
    gain : array
        `r` minus the r of the model without the group.
    z : array
        `drop` in standard deviations of the controls.
    p, q : array
        One-sided p, and its false discovery rate over electrodes, per group. It is the larger of
        two from tails fitted to the controls: for `drop`, and for its consistency over folds.
    significant : array
        Whether `q` is at most the level and `gain` is above zero.
    t : array
        z × √shuffles, which Keshishian et al. threshold at 19. It grows with the shuffles.
    null : array, shape (shuffles, features, electrodes)
        Held-out r with each control.
    """

    table_axes = ("feature", "electrode")

    features: Array = labels_of("feature")
    names: Array = labels_of("electrode")
    r: Array = axes("feature", "electrode")
    drop: Array = axes("feature", "electrode")
    gain: Array = axes("feature", "electrode")
    z: Array = axes("feature", "electrode")
    p: Array = axes("feature", "electrode")
    q: Array = axes("feature", "electrode")
    significant: Array = axes("feature", "electrode")
    t: Array = axes("feature", "electrode")
    null: Array = axes("shuffle", "feature", "electrode")


def shuffle_test(
    stimulus: Mapping[str, Any],
    response: Any,
    controls: Mapping[str, Control],
    *,
    fs: float,
    tmin: float,
    tmax: float,
    n_shuffles: int = 100,
    alphas: ArrayLike = DEFAULT_ALPHAS,
    folds: Any = 10,
    gap: float | None = None,
    names: Names | None = None,
    level: float = 0.05,
    rng: Seed = 0,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> ShuffleTest:
    """Replace one group of features at a time with shuffled controls, and compare held-out r [1]_.

    The result equals refitting `fit_trf` for every control. Each fold's penalty is chosen inside
    its training folds on the model without the group, so it favours neither the true feature nor
    a control. A shuffle also breaks a feature's correlation with the other features, so the true
    one can beat its controls while adding nothing: `significant` also asks for a gain.

    Parameters
    ----------
    stimulus : dict
        Group name to an array of shape (times, features), or to a list with one per run. At least
        two groups.
    response : array, shape (times, electrodes), or a list with one per run
        Electrodes, or a model's units.
    controls : dict
        For each group to test, a function that takes a `numpy.random.Generator` and returns a
        control in the group's shape. `cortalign.linguistics.speech_features` gives these.
    fs, tmin, tmax, alphas, folds, gap, names, device, n_jobs, progress
        As in `fit_trf`.
    n_shuffles : int
        Controls per group.
    level : float
        The false discovery rate that `significant` allows.
    rng : int or numpy.random.Generator
        Seeds the controls.

    Returns
    -------
    ShuffleTest

    References
    ----------
    .. [1] Keshishian et al., "Parallel hierarchical encoding of linguistic representations in the
       human auditory cortex and recurrent automatic speech recognition systems".

    Examples
    --------
    >>> import numpy as np
    >>> import cortalign as ca
    >>> rng = np.random.default_rng(0)
    >>> sound, pitch = rng.standard_normal((2, 3000))
    >>> response = np.c_[sound + pitch, sound] + rng.standard_normal((3000, 2))
    >>> groups = {"sound": sound, "pitch": pitch}
    >>> controls = {"pitch": lambda rng: rng.permutation(pitch)}
    >>> options = {"fs": 100, "tmin": 0, "tmax": 0.05, "n_shuffles": 10}
    >>> ca.regression.shuffle_test(groups, response, controls, **options).significant
    array([[ True, False]])
    """
    n_shuffles = whole_number(n_shuffles, "n_shuffles", minimum=3, maximum=_MOST_SHUFFLES)
    level = check_level(level)
    _check_controls(stimulus, controls)
    design = plan_design(
        stimulus,
        response,
        fs=fs,
        tmin=tmin,
        tmax=tmax,
        folds=folds,
        gap=gap,
        names=names,
        device=device,
        n_jobs=n_jobs,
    )
    ridge = Ridge(check_alphas(alphas)[:, np.newaxis])
    check_nesting(ridge, design.split.n_folds)
    seeds = np.random.default_rng(rng).integers(2**63, size=(len(controls), n_shuffles))
    fold_r, fold_n = score_controls(design, ridge, controls, seeds, n_jobs, progress)
    mean_r = mean_over_folds(fold_r, fold_n)
    without, r, null = mean_r[0], mean_r[1], mean_r[2:]
    warn_unscored(r[0], design.electrodes, design.outputs.gain == 0)
    z, p = fitted_tail_p(r, null, resolution=R_RESOLUTION)
    consistency = _consistency(fold_r[:, 1:], fold_n)
    p = np.maximum(p, fitted_tail_p(consistency[0], consistency[1:])[1])
    q = np.array([fdr(row) for row in p])
    return ShuffleTest(
        settings={
            **design.settings,
            "alphas": ridge.penalties[:, 0],
            "n_shuffles": n_shuffles,
            "level": level,
        },
        features=np.array(list(controls), str),
        names=design.electrodes,
        r=r,
        drop=r - null.mean(axis=0),
        gain=r - without,
        z=z,
        p=p,
        q=q,
        significant=(q <= level) & (r > without),
        t=z * np.sqrt(n_shuffles),
        null=null,
    )


def _consistency(fold_r: Array, fold_n: Array) -> Array:
    """Return each version's lead over the controls, in units of that lead's spread over folds.

    A true feature is often slower than its shuffles, so under slow noise its r varies more than
    theirs, and would stand out too often. This statistic judges each by its own variation.
    """
    controls = fold_r[:, 1:]
    scale = np.hypot(controls.std(axis=1, keepdims=True), R_RESOLUTION)
    # Compressed, or a strong effect that differs between speakers would look uncertain.
    lead = np.arcsinh((fold_r - controls.mean(axis=1, keepdims=True)) / scale)
    mean = mean_over_folds(lead, fold_n)
    return mean / np.hypot(np.sqrt(mean_over_folds((lead - mean) ** 2, fold_n)), R_RESOLUTION)


def _check_controls(stimulus: Any, controls: Any) -> None:
    if not isinstance(stimulus, Mapping) or not isinstance(controls, Mapping):
        raise TypeError(
            "stimulus and controls must both be dicts, keyed by the names of feature groups."
        )
    if len(stimulus) < 2:
        raise ValueError(
            "stimulus needs at least two groups, since a feature is tested against the others. "
            "To test a whole model, use trf_shift_test."
        )
    if not controls or not set(controls) <= set(stimulus):
        raise ValueError(
            f"controls must name some of the groups {listing(stimulus, 20)}, but names "
            f"{listing(controls, 20) or 'none'}."
        )
    if not all(map(callable, controls.values())):
        raise TypeError(
            "Each control must be a function that takes a Generator and returns features."
        )
