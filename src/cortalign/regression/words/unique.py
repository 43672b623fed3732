"""What one set of word features explains that others do not."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.checks import Array, Names, Seed, seed_of, whole_number
from ..._core.devices import Device
from ..._core.memory import check_memory
from ..._core.results import Result, axes, labels_of
from ...stats.pvalues import max_statistic_p, permutation_p
from ..engine.blocks import AddedScores, contiguous_blocks, orthonormal
from ..engine.diagnostics import reachable_level
from ..engine.pca import FeatureRows
from .encoding import WordEncoding, encode
from .epochs import Epochs, map_epochs
from .inputs import FeatureSet, WordOptions, Words, locate_words, named_models
from .predictors import build_predictors

# The sets that are controlled for keep all their directions, up to this share of the words.
_MOST_GIVEN = 0.5
_TARGETS_PER_TASK = 512
# Per word and column: the features, their basis, and a copy of each.
_BYTES_PER_GIVEN = 16

Question = tuple[list[FeatureSet], list[FeatureSet]]  # what is added, and what is given


class VariancePartition(Result):
    """Variance that sets of features explain, from `partition_variance`.

    Shares are unbiased estimates of R², so they keep their signs: one that is truly zero comes out
    below zero half of the time.

    Attributes
    ----------
    models : array, shape (models,)
    lags : array, shape (lags,)
    names : array, shape (electrodes,)
    total : array, shape (lags, electrodes)
        The share that all sets' components explain together.
    unique : array, shape (models, lags, electrodes)
        What each set's components add to the whole of the other sets.
    shared : array, shape (lags, electrodes)
        The rest of `total`.
    p, p_uncorrected, significant : array, shape (models, electrodes)
        The test of each unique part, as in `unique_test`.
    encodings : dict
        The `WordEncoding` of each set alone, of "joint", and with more than two sets, of
        "without <name>". They share their folds, so `compare_models` tests any pair.
    """

    table_axes = ("model", "lag", "electrode")

    models: Array = labels_of("model")
    lags: Array = labels_of("lag")
    names: Array = labels_of("electrode")
    total: Array = axes("lag", "electrode")
    unique: Array = axes("model", "lag", "electrode")
    shared: Array = axes("lag", "electrode")
    p: Array = axes("model", "electrode")
    p_uncorrected: Array = axes("model", "electrode")
    significant: Array = axes("model", "electrode")
    encodings: dict[Any, WordEncoding]

    @property
    def fold(self) -> Array:
        """Each word's fold in the `encodings`, or -1 if it was left out."""
        return self.encodings["joint"].fold

    @property
    def left_out(self) -> dict[str, Array]:
        """For each reason, the positions in `fold` of the words left out for it."""
        return self.encodings["joint"].left_out


def partition_variance(
    models: Mapping[Any, Any],
    signal: Any,
    onsets: Any = None,
    *,
    fs: float | None = None,
    n_flips: int = 1000,
    level: float = 0.05,
    rng: Seed = 0,
    lags: ArrayLike | None = None,
    window: float | None = None,
    n_components: int | None = 50,
    folds: Any = 10,
    gap: float | None = None,
    alphas: ArrayLike = 0.0,
    centre_runs: bool | None = None,
    subset: Any = None,
    nuisance: Any = None,
    nuisance_components: int | None = None,
    names: Names | None = None,
    device: Device = "cpu",
    n_jobs: int = -1,
    progress: bool = True,
) -> VariancePartition:
    """Split the variance that several sets of features explain into unique and shared parts.

    A set's unique part is what its principal components add to the other sets. Those are not
    reduced, so a set that is a linear function of them has no unique part. Only where they have
    more columns than half of the words are they cut to that many components.

    Parameters
    ----------
    models : dict
        Two or more sets of features, each (words, features) or a list with one per run.
    signal, onsets, fs
        As in `encode_words`.
    n_flips, level, rng
        As in `unique_test`.
    lags, window, n_components, folds, gap, alphas, centre_runs, subset
        As in `encode_words`.
    nuisance, nuisance_components, names, device, n_jobs, progress
        As in `encode_words`.

    Returns
    -------
    VariancePartition
    """
    options, labelled = WordOptions.among(locals()), named_models(models, at_least=2)
    seed = seed_of(rng)
    level = reachable_level(level, whole_number(n_flips, "n_flips"))
    combined: dict[Any, list[Any]] = {"joint": list(models)}
    if len(models) > 2:
        combined |= {f"without {name}": [k for k in models if k != name] for name in models}
    if taken := combined.keys() & models.keys():
        raise ValueError(f"models cannot use the name {taken.pop()!r}, which the result needs.")
    words = locate_words(labelled, signal, onsets, options)
    sets_of = dict(zip(models, words.models, strict=True))

    def sets(names: Any) -> list[FeatureSet]:
        return [features for name in names for features in sets_of[name]]

    words = replace(words, models=[*words.models, *map(sets, combined.values())])
    words.check_enough()
    encodings = dict(zip([*models, *combined], encode(words, build_predictors(words)), strict=True))
    questions = [(sets([name]), sets(k for k in models if k != name)) for name in models]
    *parts, total = weigh(words, [*questions, (sets(models), [])], n_flips, seed)
    unique, p = np.array([part.share for part in parts]), np.array([part.p for part in parts])
    return VariancePartition(
        settings={**encodings["joint"].settings, "n_flips": n_flips, "level": level, "seed": seed},
        models=np.array([str(name) for name in models]),
        lags=words.lags,
        names=words.names,
        total=total.share,
        unique=unique,
        shared=total.share - unique.sum(axis=0),
        p=p,
        p_uncorrected=np.array([part.p_uncorrected for part in parts]),
        significant=p <= level,
        encodings=encodings,
    )


@dataclass(frozen=True)
class Answer:
    """What some sets add to others, in every electrode."""

    share: Array  # (lags, electrodes)
    z: Array  # (1 + flips, electrodes) the largest over lags: as observed, and then under the null

    @property
    def p(self) -> Array:
        """Corrected over lags and electrodes."""
        return max_statistic_p(self.z[0], self.z[1:], step_down=True)

    @property
    def p_uncorrected(self) -> Array:
        """Corrected over lags only."""
        return permutation_p(self.z[0], self.z[1:])


def weigh(words: Words, questions: list[Question], n_flips: int, rng: Seed) -> list[Answer]:
    """Answer each question in one pass over the signal. The nuisance is always given."""
    in_time = words.in_time
    block = contiguous_blocks(words.split, in_time, "words")
    rows, block = in_time[np.argsort(block, kind="stable")], np.sort(block)
    key = block * len(words.split.run_group) + words.split.run_group[words.responses.run[rows]]
    cell = np.unique(key, return_inverse=True)[1]
    signs = np.random.default_rng(rng).choice([-1, 1], (n_flips, block[-1] + 1))
    room = int(_MOST_GIVEN * (len(rows) - cell.max() - 1))

    @cache
    def basis(features: FeatureSet, size: int) -> Array:
        reader = FeatureRows(
            features.runs, features.columns, rows, np.array([0, len(rows)]), None, cell
        )
        is_few = size < reader.n_features // 4
        return orthonormal(reader.components(size) if is_few else reader.standardised(), size)

    def joined(sizes: dict[FeatureSet, int]) -> Array:
        check_memory(
            _BYTES_PER_GIVEN * len(rows) * sum(sizes.values()),
            f"Controlling for {sum(sizes.values())} columns in {len(rows)} words",
            "Pool or select the columns of the widest set first.",
        )
        bases = [np.zeros((len(rows), 0), np.float32), *map(basis, sizes, sizes.values())]
        return bases[-1] if len(sizes) < 2 else orthonormal(np.hstack(bases))

    scores = []
    for added, given in questions:
        widths = {features: features.width for features in given}
        widths |= {features: features.size for features in words.nuisance}
        bases = (
            joined({features: features.size for features in added}),
            joined(_fitted(widths, room)),
        )
        scores.append(AddedScores(*bases, block, cell, signs, words.place))
    n_lags = len(words.lags)
    per_task = -(-_TARGETS_PER_TASK // n_lags)
    parts = map_epochs(
        partial(_answers, scores),
        words.responses.runs,
        words.windows(rows, cell, block),
        per_task=per_task,
        task_bytes=16 * len(rows) * n_lags * per_task,
        n_jobs=words.options.n_jobs,
        progress=words.options.progress,
        label="Testing",
    )
    return [
        Answer(np.hstack([part.share for part in of]), np.hstack([part.z for part in of]))
        for of in zip(*parts, strict=True)
    ]


def _fitted(widths: dict[FeatureSet, int], room: int) -> dict[FeatureSet, int]:
    """Cut the widest sets alike until all fit in `room` columns."""
    sizes: dict[FeatureSet, int] = {}
    for features in sorted(widths, key=widths.__getitem__):
        sizes[features] = min(widths[features], room // (len(widths) - len(sizes)))
        room -= sizes[features]
    return sizes


def _answers(scores: list[AddedScores], epochs: Epochs) -> list[Answer]:
    shape, answers = epochs.values.shape[1:], []
    present = epochs.present.mean(axis=0)
    for weigh_targets in scores:
        evidence = weigh_targets(epochs.values.reshape(len(epochs.values), -1))
        # Missing responses count as zero, which dilutes a share in proportion.
        share = evidence.share.reshape(shape) / np.where(present > 0, present, 1)
        z = evidence.z.reshape(-1, *shape).max(axis=1)
        answers.append(Answer(share, np.where(np.isnan(share).all(axis=0), np.nan, z)))
    return answers
