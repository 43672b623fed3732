"""What some sets of word features add to others, for every electrode and lag.

The arithmetic is in `engine.blocks`. This module reduces the features and streams the responses.
"""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ..._core.checks import Array
from ..._core.memory import check_memory
from ...stats.pvalues import max_statistic_p, permutation_p
from ..engine.blocks import FEWEST_BLOCKS, AddedScores, contiguous_blocks, orthonormal
from ..engine.folds import too_few_rows
from ..engine.pca import FeatureRows
from .encoding import WordEncoding, encode
from .epochs import Epochs, map_epochs
from .inputs import FeatureSet, Words
from .predictors import build_predictors

# The sets that are controlled for keep all their directions, up to this share of the words.
_MOST_GIVEN = 0.5
_TARGETS_PER_TASK = 512
# Per word and column: the features, their basis, and a copy of each.
_BYTES_PER_GIVEN = 16

Question = tuple[list[FeatureSet], list[FeatureSet]]  # what is added, and what is given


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


def in_blocks(words: Words) -> tuple[Array, Array]:
    """Return the words in use ordered by contiguous block, and each one's block."""
    block = contiguous_blocks(words.split, words.in_time)
    if block.max() + 1 < FEWEST_BLOCKS:
        raise too_few_rows(len(block), words.split.left_out, "words", f"{FEWEST_BLOCKS} blocks")
    return words.in_time[np.argsort(block, kind="stable")], np.sort(block)


def cells_of(block: Array, run_group: Array) -> Array:
    """Return a number for each row's block and group of runs, which are centred together."""
    return np.unique(block * (run_group.max() + 1) + run_group, return_inverse=True)[1]


def random_signs(n_flips: int, block: Array, seed: int) -> Array:
    """Return (flips, blocks) signs, which all lags and electrodes share."""
    return np.random.default_rng(seed).choice([-1, 1], (n_flips, block.max() + 1))


def weigh(words: Words, questions: list[Question], n_flips: int, seed: int) -> list[Answer]:
    """Answer each question in one pass over the signal. The nuisance is always given."""
    rows, block = in_blocks(words)
    cell = cells_of(block, words.split.run_group[words.responses.run[rows]])
    signs = random_signs(n_flips, block, seed)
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
            joined(fitted_widths(widths, room)),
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


def plain_encoding(words: Words) -> WordEncoding:
    """Return the first model's encoding, with nothing controlled for."""
    alone = replace(words, models=words.models[:1], nuisance=[])
    return encode(alone, build_predictors(alone))[0]


def fitted_widths(widths: dict[FeatureSet, int], room: int) -> dict[FeatureSet, int]:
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
