import numpy as np
import pytest
from scipy.spatial import KDTree

from cortalign.stats import tsne

LABELS = np.arange(45) % 3
X = np.random.default_rng(0).standard_normal((45, 12)) + 6 * np.eye(3, 12)[LABELS]


@pytest.mark.parametrize("features", [X, X * 1e-30, X + 1e9])
def test_clusters_stay_together_in_any_unit(features):
    plane = tsne(features, perplexity=8)
    nearest = KDTree(plane).query(plane, k=2)[1][:, 1]
    np.testing.assert_array_equal(LABELS[nearest], LABELS)


def test_missing_rows_and_runs_keep_their_places():
    gapped = np.insert(X, 3, np.nan, axis=0)
    first, second = tsne([gapped[:10], gapped[10:]], perplexity=8)
    assert np.isnan(first[3]).all() and np.isnan(gapped).sum() == 12
    np.testing.assert_array_equal(np.delete([*first, *second], 3, axis=0), tsne(X, perplexity=8))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (X[:8], "Lower the perplexity"),
        (X[:, 0], "2 columns"),
        (X * 0, "constant"),
        (X * np.inf, "inf"),
    ],
)
def test_bad_input(features, message):
    with pytest.raises(ValueError, match=message):
        tsne(features, perplexity=8)
