"""The moments of a lagged model for one version of one group of its features."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._core.parallel import parallel_map
from .families import Family
from .lagged import FeatureSpectra, LaggedMoments, feature_spectra, first_block_row
from .linalg import Tensor, cast, namespace, on_demand, precision
from .moments import Moments, TargetSums, add_folds
from .series import Blocks, Series
from .toeplitz import LaggedColumns, LaggedGram, centred_products, join_features


@dataclass(frozen=True)
class Version:
    """One version of the swapped features: its own moments, and its products with the others."""

    own: LaggedMoments
    first_row: Tensor  # (folds, other features, own predictors)
    first_column: Tensor  # (folds, own features, other predictors)
    gap_samples: Tensor | None


class Reduced:
    """The model without the group. It keeps the spectra that each version is correlated with."""

    def __init__(
        self, others: Series, targets: Series, family: Family, dtype: str, n_jobs: int
    ) -> None:
        def gather(blocks: Blocks) -> tuple[FeatureSpectra, Tensor]:
            return feature_spectra(others, blocks), blocks.spectra(blocks.rows(targets, 0, dtype))

        self.family, self.gap_samples = family, family.gap_samples(others)
        self.moments = family.shared_moments(others, targets, dtype, n_jobs)
        self._spectra = list(parallel_map(gather, family.blocks, n_jobs=n_jobs))

    def version(self, features: Series) -> Version:
        """Return the sums of one version."""
        design, xy, rows, columns = [], [], [], []
        for blocks, (others, targets) in zip(self.family.blocks, self._spectra, strict=True):
            own = feature_spectra(features, blocks)
            design.append(own.sums)
            products = blocks.correlate(cast(own.lagged, precision(targets)), targets)
            xy.append(products.reshape(-1, targets.shape[2]))
            rows.append(first_block_row(blocks, others.at_first_lag, own.lagged))
            columns.append(first_block_row(blocks, own.at_first_lag, others.lagged))
        xp, shared = namespace(xy[0]), self.moments.targets
        moments = LaggedMoments(
            self.moments.counts, design, TargetSums(shared.y, shared.yy, xp.stack(xy))
        )
        return Version(
            moments, xp.stack(rows), xp.stack(columns), self.family.gap_samples(features)
        )

    def with_gaps(self, shared: Moments, folds: Sequence[int], own: Tensor = None) -> Moments:
        """Leave each target's gaps out of moments; `own` has a joined version's `gap_samples`."""
        if self.family.gaps is None:
            return shared
        samples = self.gap_samples
        if own is not None:
            samples = namespace(own).concat([samples, own], axis=1)
        return self.family.gaps.leave_out(shared, folds, samples, self.moments.targets)


class Added:
    """A version's moments over some folds, beside those of the `others` over the same."""

    def __init__(
        self, version: Version, reduced: Reduced, others: Moments, folds: Sequence[int]
    ) -> None:
        self.own = version.own.of(folds, precision(others.xy))
        self._version, self._reduced, self._others, self._folds = version, reduced, others, folds

    @on_demand
    def cross(self) -> Tensor:
        """Return the centred products of the other predictors with the version's."""
        return centred_products(*self._parts(), self.own.n, precision(self.own.xy))

    @on_demand
    def joined(self) -> Moments:
        """Return the moments of all predictors, in the order of `interleave`, without the gaps."""
        own, others = self.own, self._others
        n_lags = own.xx.sums.shape[0]
        shared = Moments(
            own.n,
            interleave(others.x_mean, own.x_mean, n_lags),
            own.y_mean,
            LaggedGram(join_features(*self._parts()), own.n, precision(own.xy)),
            interleave(others.xy, own.xy, n_lags),
            own.yy,
        )
        return self._reduced.with_gaps(shared, self._folds, self._version.gap_samples)

    def _parts(self) -> tuple[LaggedColumns, LaggedColumns, Tensor, Tensor]:
        version = self._version
        row, column = (
            add_folds(part, self._folds) for part in (version.first_row, version.first_column)
        )
        return self._others.xx.sums, self.own.xx.sums, row, column


def interleave(others: Tensor, own: Tensor, n_lags: int) -> Tensor:
    """Join two sets of predictors along the first axis, so that they stay ordered by lag."""
    by_lag = [part.reshape(n_lags, -1) for part in (others, own)]
    return namespace(own).concat(by_lag, axis=1).reshape(-1, *own.shape[1:])


def separate(joined: Tensor, n_others: int, n_lags: int) -> tuple[Tensor, Tensor]:
    """Undo `interleave` for (predictors, targets), of which `n_others` are the others."""
    by_lag, width = joined.reshape(n_lags, -1, joined.shape[1]), n_others // n_lags
    return by_lag[:, :width].reshape(n_others, -1), by_lag[:, width:].reshape(-1, joined.shape[1])
