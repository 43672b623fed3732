import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, confusion_matrix
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cortalign import io
from cortalign.regression import probe, probe_layers
from cortalign.regression.engine import pca
from cortalign.regression.layers import probes


def planted(rng, n_rows=400, n_features=30, n_classes=4, strength=0.5):
    labels = rng.integers(n_classes, size=n_rows)
    latent = rng.standard_normal((n_rows, n_features))
    latent += strength * rng.standard_normal((n_classes, n_features))[labels]
    latent /= np.arange(1, n_features + 1) ** 0.5
    return latent @ rng.standard_normal((n_features, n_features)), labels


def scikit_learn(features, labels, n_components, n_folds):
    pca = [PCA(n_components, whiten=True, svd_solver="full")] if n_components else []
    model = make_pipeline(StandardScaler(), *pca, LogisticRegression(max_iter=2000))
    return cross_val_predict(model, features, labels, cv=KFold(n_folds))


@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_classes", "n_components"),
    [(303, 30, 4, 10), (303, 30, 2, 30), (303, 8, 3, None), (450, 800, 5, 8), (150, 800, 3, 8)],
)
def test_matches_scikit_learn(rng, n_rows, n_features, n_classes, n_components):
    features, labels = planted(rng, n_rows, n_features, n_classes, strength=0.3)
    result = probe(features, labels, n_components=n_components, folds=4)
    predicted = scikit_learn(features, labels, n_components, 4)
    np.testing.assert_array_equal(result.confusion, confusion_matrix(labels, predicted))
    assert result.score == pytest.approx(balanced_accuracy_score(labels, predicted))
    per_fold = [balanced_accuracy_score(labels[t], predicted[t]) for _, t in KFold(4).split(labels)]
    np.testing.assert_allclose(result.fold_score, per_fold)
    assert result.chance == 1 / n_classes and result.chance + 0.05 < result.score < 0.95


def test_units_offsets_and_useless_columns_change_nothing(rng):
    features, labels = planted(rng, n_features=6)
    changed = np.column_stack([features * 1e-6 + 1e3, np.ones(400), features[:, 0]])
    changed.flags.writeable = False
    assert probe(changed, labels, folds=3).score == probe(features, labels, folds=3).score


def test_components_beyond_the_rank_are_not_whitened_into_signal(rng):
    features, labels = planted(rng, 60, 5, 2)
    narrow = probe(features, labels, folds=2).confusion
    for width in (200, 1000):
        wide = probe(np.tile(features, width // 5), labels, folds=2)
        np.testing.assert_array_equal(wide.confusion, narrow)


def test_noise_is_at_chance_when_folds_lack_classes(rng):
    labels = rng.permutation(np.repeat(np.arange(6), [250, 10, 10, 10, 10, 10]))
    results = [probe(rng.standard_normal((300, 3)), labels) for _ in range(3)]
    assert np.mean([result.score for result in results]) == pytest.approx(1 / 6, abs=0.01)
    assert results[0].fold_score.mean() > 0.2


@pytest.mark.parametrize("n_classes", [2, 3])
def test_noise_is_at_chance_when_labels_come_in_blocks(rng, n_classes):
    labels = np.repeat(np.arange(n_classes), 600)
    noise = rng.standard_normal((4, len(labels), 5))
    scores = [probe(features, labels).score for features in noise]
    assert np.mean(scores) == pytest.approx(1 / n_classes, abs=0.03)
    assert probe(noise[0], labels, correct_priors=False).score < 1 / n_classes - 0.15


def test_the_error_describes_the_spread_of_scores(rng):
    counts = rng.multinomial(200, [0.6, 0.3, 0.1], size=(400, 10))
    hits = rng.binomial(counts, [0.9, 0.6, 0.3])
    scores = (hits.sum(axis=1) / counts.sum(axis=1)).mean(axis=1)
    errors = list(map(probes.standard_error, hits, counts))
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(scores.std(), rel=0.1)


def test_groups_keep_a_classifier_from_remembering_words(rng):
    words = rng.integers(40, size=800)
    features, labels = rng.standard_normal((40, 40))[words], words % 2
    assert probe(features, labels, folds=5).score == 1
    result = probe(features, labels, folds=5, groups=[f"w{word}" for word in words])
    assert result.score < 0.7
    assert (
        pd.Series(result.fold)[result.fold >= 0].groupby(words[result.fold >= 0]).nunique() == 1
    ).all()


def test_rows_left_out_are_reported_and_change_nothing(rng):
    features, codes = planted(rng, n_features=5)
    labels = np.array(list("abcd"), object)[codes]
    labels[:9], labels[20:24] = "rare", [None, np.nan, "", pd.NA]
    features[30, 2] = np.nan
    result = probe(features, labels, folds=3)
    assert {reason: rows.tolist() for reason, rows in result.left_out.items()} == {
        "without a label": [20, 21, 22, 23],
        "with missing features": [30],
        "of a rare class": list(range(9)),
    }
    used = result.fold >= 0
    assert result.classes.tolist() == list("abcd") and result.count.sum() == used.sum() == 386
    assert result.score == probe(features[used], labels[used], folds=3).score
    assert len(probe(features, labels, folds=3, min_count=100).classes) < 4


@pytest.mark.parametrize(
    ("sizes", "min_count"),
    [([150] * 2, 10), ([1834, 1833], 37), ([13_000, 347], 100), ([24] * 100, 12)],
)
def test_the_rare_class_rule(rng, sizes, min_count):
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    result = probe(rng.standard_normal(len(labels)), labels, folds=2)
    assert result.settings["min_count"] == min_count and len(result.classes) == len(sizes)


def test_runs_and_fold_labels(rng):
    features, labels = planted(rng, n_features=5)
    runs = np.split(features, 4), np.split(labels, 4)
    whole = probe(*runs, folds=4)
    np.testing.assert_array_equal(whole.fold, np.repeat(range(4), 100))
    assert probe(features, labels, folds=whole.fold) == whole
    assert probe(*runs, folds=["a", "b", "a", "b"]).fold[::100].tolist() == [0, 1, 0, 1]
    assert probe(runs[0], labels, folds=4) == whole
    assert probe(runs[0], list("aabb"), folds=[0, 1, 0, 1]).count.tolist() == [200, 200]
    repeated = probe([features, features], [labels, labels], folds=2)
    np.testing.assert_array_equal(*np.split(repeated.fold, 2))


def test_layers_equal_single_probes_and_share_components(rng, monkeypatch):
    features, labels = planted(rng, n_features=8)
    layers = {0: rng.standard_normal((400, 3)), 4: features}
    layers[0][5] = np.nan
    table = pd.DataFrame({"a": labels, "b": np.where(labels > 0, labels, np.nan), "c": labels > 1})
    calls, fold_bases = [], pca.fold_bases
    monkeypatch.setattr(
        pca, "fold_bases", lambda *args, **kw: calls.append(1) or fold_bases(*args, **kw)
    )
    scores = probe_layers(layers, table, folds=2).set_index(["layer", "label"])
    assert len(calls) == 4
    for name in table:
        alone = probe(np.delete(features, 5, 0), table[name].drop(5), folds=2, n_jobs=1)
        expected = alone.score, alone.error, alone.chance, len(alone.classes), alone.count.sum()
        assert tuple(scores.loc[4, name]) == expected
    in_runs = probe_layers({4: np.split(features, 2)}, [table[:200], table[200:]], folds=[0, 1])
    joined = probe_layers({4: features}, table, folds=np.arange(400) // 200)
    pd.testing.assert_frame_equal(in_runs, joined)


def test_the_result_is_a_table_and_a_file(rng, tmp_path):
    features, labels = planted(rng, n_features=3)
    result = probe(features, pd.Categorical.from_codes(labels, list("abcd")), folds=2)
    assert list(result.to_frame()) == ["class", "count", "recall"]
    assert "4 classes, 400 of 400 rows" in repr(result)
    io.save_result(tmp_path / "probe.h5", result)
    assert io.load_result(tmp_path / "probe.h5") == result


@settings(max_examples=8)
@given(seed=st.integers(0, 2**16), n_classes=st.integers(2, 4), n_features=st.integers(1, 90))
def test_any_small_problem_matches_scikit_learn(seed, n_classes, n_features):
    features, labels = planted(np.random.default_rng(seed), 120, n_features, n_classes)
    result = probe(features, labels, n_components=12, folds=2, correct_priors=False)
    predicted = scikit_learn(features, labels, min(12, n_features), 2)
    assert np.abs(result.confusion - confusion_matrix(labels, predicted)).sum() <= 2


X, Y = np.random.default_rng(0).standard_normal((100, 3)), np.arange(100) % 2


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"features": X.T}, ValueError, "transpose"),
        ({"features": X * 0}, ValueError, "features is constant"),
        ({"features": X * np.inf}, ValueError, "infinite"),
        ({"features": X * np.nan}, ValueError, "needs two classes"),
        ({"features": X[:0], "labels": []}, ValueError, "needs two classes"),
        ({"labels": Y[:-1]}, ValueError, "100 rows.*labels has 99"),
        ({"labels": X[:, 0]}, ValueError, "not measured values"),
        ({"labels": [None] * 100}, ValueError, "needs two classes"),
        ({"labels": pd.DataFrame({"a": Y, "b": Y})}, ValueError, "use probe_layers"),
        ({"labels": np.arange(100) // 10}, ValueError, "sorted by label"),
        ({"folds": 50}, ValueError, "Too few rows"),
        ({"folds": np.where(Y, np.arange(100) // 50, -1)}, ValueError, "only one class"),
        ({"groups": Y}, ValueError, "min_count=10 usable groups"),
        ({"groups": np.arange(100) % 4, "min_count": 2}, ValueError, "too few for folds=10"),
        ({"min_count": 0.01}, TypeError, "min_count must be a whole number"),
        ({"n_components": 0}, ValueError, "n_components must be at least 1"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        probe(**{"features": X, "labels": Y, **changes})


@pytest.mark.parametrize(
    ("layers", "labels", "error", "message"),
    [
        (X, {"a": Y}, TypeError, "layers must be a dict"),
        ({0: X}, Y, TypeError, "labels must be a DataFrame"),
        ({0: X, 1: X[1:]}, {"a": Y}, ValueError, r"layers\[1\] has 99 rows"),
        ({0: X}, {"a": Y, "b": Y * 0}, ValueError, r"labels\['b'\] needs two classes"),
    ],
)
def test_bad_layers(layers, labels, error, message):
    with pytest.raises(error, match=message):
        probe_layers(layers, labels)
