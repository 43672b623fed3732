from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cortalign.regression.engine.crossval import cross_validate, cross_validate_in_bases
from cortalign.regression.engine.folds import split_rows
from cortalign.regression.engine.linalg import Cholesky, quadratic_form
from cortalign.regression.engine.moments import StoredMoments, TargetSums
from cortalign.regression.engine.pca import leading_eigenvectors
from cortalign.regression.engine.ridge import Ridge, _PredictionVariances, score_path, solvers


def stored(x, y, n_folds, convert=np.asarray):
    x, y = (values.reshape(n_folds, -1, values.shape[1]) for values in (x, y))
    xt = x.transpose(0, 2, 1)
    targets = TargetSums(*map(convert, (y.sum(1), (y * y).sum(1), xt @ y)))
    return StoredMoments(np.full(n_folds, x.shape[1]), convert(x.sum(1)), convert(xt @ x), targets)


def split(sizes, folds, gap=None, stimuli=None):
    stimuli = stimuli or [np.full((n, 1), float(run)) for run, n in enumerate(sizes)]
    times = [np.arange(n, dtype=float) for n in sizes]
    return split_rows(times, {}, [stimuli], folds=folds, gap=gap, reach=3, unit="rows")


@given(size=st.integers(1, 400))
def test_blocked_algebra_equals_numpy(size):
    rng = np.random.default_rng(size)
    x, right, ridge = (
        rng.standard_normal((300, size)),
        rng.standard_normal((size, 3)),
        rng.uniform(1, 2, size),
    )
    gram = x.T @ x
    assert_allclose(
        Cholesky(gram, ridge).solve(right),
        np.linalg.solve(gram + np.diag(ridge), right),
        atol=1e-10,
    )
    assert_allclose(quadratic_form(gram, right), ((x @ right) ** 2).sum(0))


@pytest.mark.parametrize("decay", [0.05, 0.5, 1, 2])
def test_leading_eigenvectors_are_those_of_a_full_decomposition(rng, decay):
    values = np.arange(1, 801) ** -float(decay)
    rotation = np.linalg.qr(rng.standard_normal((800, 800)))[0]
    matrix = ((rotation * values) @ rotation.T).astype(np.float32)
    found, vectors = leading_eigenvectors(matrix, 10)
    assert_allclose(found, values[:10], rtol=1e-4)
    assert np.abs(rotation[:, 10:].T @ vectors).max() < 1e-3


@pytest.mark.parametrize("values", [[], [5, 2], [3] * 6 + [1] * 100])
def test_leading_eigenvectors_cope_with_low_rank_and_ties(rng, values):
    basis = np.linalg.qr(rng.standard_normal((800, 800)))[0][:, : len(values)]
    found, _ = leading_eigenvectors(((basis * values) @ basis.T).astype(np.float32), 10)
    assert_allclose(found, [*values, *[0] * 10][:10], atol=1e-4)


def test_float32_is_used_only_where_it_is_accurate(rng):
    x = rng.standard_normal((1200, 20)) @ rng.standard_normal((20, 700))
    moments, ridge = stored(x, x[:, :2], 3), Ridge(np.array([[1e-3], [1e4]]))
    used = {s.candidate: s.train.xx.dtype for s in solvers(moments, ridge, [0, 1], train=[0, 1])}
    assert used == {0: np.float64, 1: np.float32}


@pytest.mark.parametrize("nested", [True, False])
def test_the_core_runs_on_torch_tensors(rng, nested):
    torch = pytest.importorskip("torch")
    x = rng.standard_normal((600, 150))
    y = x[:, :6] * np.logspace(-2, 1, 6) + rng.standard_normal((600, 6))
    ridge = Ridge(np.logspace(0, 4, 5)[:, None], nested=nested)
    ours, theirs = (
        cross_validate([stored(x, y, 5, convert)] * 5, ridge, keep_fits=True, n_jobs=1)
        for convert in (np.asarray, torch.asarray)
    )
    assert_allclose(theirs.fold_r, ours.fold_r, atol=1e-10)
    assert_allclose(theirs.fits[2].weights, ours.fits[2].weights, atol=1e-10)


@given(sizes=st.lists(st.integers(60, 3000), min_size=1, max_size=30), n_folds=st.integers(2, 10))
def test_folds_balance_and_keep_their_distance(sizes, n_folds):
    result = split(sizes, n_folds)
    share = sum(sizes) / n_folds
    assert 0.4 * share - 2 * len(sizes) <= result.counts.min() <= result.counts.max() <= 2 * share
    for run in result.per_run(result.fold):
        rows = np.flatnonzero(run >= 0)
        assert (np.diff(rows)[np.diff(run[rows]) != 0] >= 3).all()


def test_enough_similar_runs_are_never_cut():
    result = split([100, 120, 90, 110, 95, 105] * 2, 10)
    assert all(len(set(run)) == 1 for run in result.per_run(result.fold))
    assert not result.left_out


def test_repeats_of_a_stimulus_are_split_by_time(rng):
    stimulus = rng.standard_normal((100, 2))
    result = split([100] * 10, 5, stimuli=[stimulus.copy() for _ in range(10)])
    first, *others = result.per_run(result.fold)
    assert set(first) == {-1, 0, 1, 2, 3, 4}
    assert_array_equal(others, [first] * 9)


@pytest.mark.parametrize("rounding", [0, 1e-5, 1e-2])
def test_repeats_that_differ_in_length_or_by_rounding_are_split_alike(rng, rounding):
    stimulus, lengths = rng.standard_normal((130, 2)), [129, 130, 127, 128, 60, 0] * 2
    stimulus[3] = np.nan
    repeats = [stimulus[:n] + rounding * rng.standard_normal((n, 2)) for n in lengths]
    result = split(lengths, 5, stimuli=repeats)
    runs = result.per_run(result.fold)
    assert set(runs[1]) == {-1, 0, 1, 2, 3, 4}
    for own in runs:
        assert_array_equal(own, runs[1][: len(own)])


def test_runs_that_share_an_offset_or_only_some_features_are_no_repeats(rng):
    ramp = 1e6 * np.arange(100)
    stimuli = [1e9 + np.column_stack([ramp, rng.standard_normal(100)]) for _ in range(5)]
    assert_array_equal(split([100] * 5, 5, stimuli=stimuli).fold, np.repeat(range(5), 100))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["b", "a"], [1] * 6 + [0] * 6),
        ([[7, 7, 7, 3, 3, 3], [3, 3, 3, 7, 7, -1]], [1, 1, 1, 0, 0, 0, 0, 0, 0, 1, 1, -1]),
        (np.arange(12) % 2, np.arange(12) % 2),
    ],
)
def test_given_labels_are_taken_as_they_are(labels, expected):
    assert_array_equal(split([6, 6], labels).fold, expected)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("size", "rank", "tolerance"), [(12, 5, 1e-6), (340, 340, 1e-4)])
def test_the_eigenbasis_scores_as_the_solves_do(rng, standardize, size, rank, tolerance):
    x = np.tile(rng.standard_normal((1500, rank)), 3)[:, :size] * rng.uniform(1, 3, size)
    x[:, 0] = 2
    y = x[:, 1:2] + rng.standard_normal((1500, 8 * size))
    ridge = Ridge(np.array([[0], [10], [1e4]]), standardize=standardize)
    many, few = (
        score_path(stored(x, targets, 3), ridge, [0, 1], [[2]]) for targets in (y, y[:, :3])
    )
    assert_allclose(many[..., :3], few, rtol=10 * tolerance, atol=tolerance)


@pytest.mark.parametrize("ties", [1, 4])
def test_all_penalties_variances_come_from_one_product_unless_eigenvalues_tie(rng, ties):
    x, rotated = rng.standard_normal((200, 40)), rng.standard_normal((40, 7))
    penalised = np.repeat(np.logspace(0, 3, 40 // ties), ties) + np.logspace(0, 7, 8)[:, None]
    spread = _PredictionVariances(x.T @ x, penalised)
    assert spread._is_joint == (ties == 1)
    assert_allclose(spread(rotated), ((x @ (rotated / penalised[..., None])) ** 2).sum(1), 1e-9)


@pytest.mark.parametrize("counts", [[1] * 6, [1, 0, 1, 1, 0, 0]])
def test_projecting_each_inner_group_once_changes_nothing(rng, counts):
    x, bases = rng.standard_normal((600, 8)), rng.standard_normal((6, 8, 5))
    y = x[:, :6] * np.logspace(-2, 1, 6) + rng.standard_normal((600, 6))
    kept = np.repeat(counts, 100)[:, None]
    moments = replace(stored(x * kept, y * kept, 6), counts=100 * np.array(counts))
    ridge = Ridge(np.logspace(0, 4, 5)[:, None], standardize=False)
    plain = cross_validate([moments.in_basis(basis) for basis in bases], ridge, n_jobs=1)
    ours = cross_validate_in_bases(moments, bases, ridge, n_jobs=1)
    assert_allclose([ours.fold_r, ours.training_r], [plain.fold_r, plain.training_r])
    assert_allclose(ours.selection.merit, plain.selection.merit)
