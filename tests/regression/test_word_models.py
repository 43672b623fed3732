from dataclasses import asdict

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from word_reference import FS, LAGS, correlation, epochs, fold_r, model, run_of, study

from cortalign.regression import (
    anticipation_test,
    data_size_curve,
    encode_conditions,
    encode_models,
    encode_words,
    partition_variance,
    shift_test,
    shift_tests,
    transfer,
    unique_test,
)
from cortalign.regression.words import gather
from cortalign.regression.words.inputs import WordOptions

OPTIONS = {"fs": FS, "lags": LAGS, "n_components": 5, "folds": 4}


def components(features, train, n_components=5):
    return model(n_components)[:-1].fit(features[train]).transform(features)


def splits(fold):
    return [((fold >= 0) & (fold != k), fold == k) for k in range(fold.max() + 1)]


def predicted(x, y, train):
    return LinearRegression().fit(x[train], y[train]).predict(x)


def answering(rng, onsets, *drives, delay=0.0):
    """One electrode per drive, which it follows for 0.2 s."""
    signal = rng.standard_normal((int((onsets[-1] + 1) * FS), len(drives)))
    for sample in range(10):
        signal[np.rint((onsets + delay) * FS).astype(int) + sample] += np.transpose(drives)
    return signal


@pytest.mark.parametrize("width", [9, 3])
def test_a_joint_model_reduces_each_set_on_its_own(rng, width):
    first, signal, onsets = study(rng)
    second = 1000 * rng.standard_normal((400, width))
    result = encode_words({"a": first, "b": second}, signal, onsets, **OPTIONS)
    y = epochs(signal, onsets).reshape(400, -1)
    for k, (train, test) in enumerate(splits(result.fold)):
        x = np.hstack([components(first, train), components(second, train, min(width, 5))])
        expected = correlation(predicted(x, y, train)[test], y[test])
        assert_allclose(result.fold_r[k].ravel(), expected, atol=1e-5)


def test_a_joint_models_weights_follow_the_order_of_its_sets(rng):
    features, signal, onsets = study(rng, n_features=4)
    options = OPTIONS | {"weights": True}
    joint = encode_words({"a": features[:, :3], "b": features[:, 3]}, signal, onsets, **options)
    whole = encode_words(features, signal, onsets, **options)
    assert_allclose(joint.weights, whole.weights, atol=1e-6)
    assert_allclose(joint.intercept, whole.intercept, atol=1e-6)


@pytest.mark.parametrize("n_features", [12, 900])
def test_a_set_joined_with_its_copy_scores_as_it_does_alone(rng, n_features):
    features, signal, onsets = study(rng, n_features=n_features)
    models = {"one": features, "two": {"a": features, "b": 3 * features[:, ::-1] + 1}}
    result = encode_models(models, signal, onsets, **OPTIONS)
    assert_allclose(result["two"].r, result["one"].r, atol=1e-3)


def test_a_sweep_equals_separate_fits_on_the_words_that_all_models_have(rng):
    first, signal, onsets = study(rng)
    second = rng.standard_normal((400, 3))
    first[5], second[200:210] = np.nan, np.nan
    signal[2000:2300, 1] = np.nan
    models = {0: first, "narrow": second, "joint": {"a": first, "b": second}}
    sweep = encode_models(models, signal, onsets, **OPTIONS)
    assert list(sweep) == list(models)
    assert_array_equal(sweep[0].left_out["with missing features"], [5, *range(200, 210)])
    for name, features in models.items():
        alone = encode_words(features, signal, onsets, **OPTIONS | {"folds": sweep[0].fold})
        assert_array_equal(sweep[name].fold, alone.fold)
        assert_allclose(sweep[name].fold_r, alone.fold_r, atol=1e-5)


@pytest.mark.parametrize(
    "analysis",
    [
        encode_words,
        encode_models,
        encode_conditions,
        data_size_curve,
        partition_variance,
        transfer,
        shift_test,
        shift_tests,
    ],
)
def test_every_analysis_has_the_defaults_that_encode_words_documents(analysis):
    shared, defaults = asdict(WordOptions()), analysis.__kwdefaults__
    if analysis in (transfer, shift_test, shift_tests):
        del shared["alphas"], shared["banded"], shared["nuisance"], shared["nuisance_components"]
    assert shared.items() <= defaults.items()
    with pytest.raises(TypeError, match=f"{analysis.__name__}.*n_folds"):
        analysis({}, None, n_folds=3)


def test_a_sweep_reads_the_signal_no_more_than_one_model_does(rng):
    features, signal, onsets = study(rng)

    class Counted:
        shape, dtype, reads = signal.shape, signal.dtype, 0

        def __getitem__(self, index):
            self.reads += 1
            return signal[index]

    one, many = Counted(), Counted()
    encode_words(features, one, onsets, **OPTIONS, n_jobs=1)
    encode_models({k: features + k for k in range(5)}, many, onsets, **OPTIONS, n_jobs=1)
    assert many.reads == one.reads


def test_a_stimulus_that_only_one_model_sees_again_is_still_cut_by_time(rng):
    text, signal, onsets = study(rng, 100)
    models = {"sound": list(rng.standard_normal((4, 100, 12))), "text": [text] * 4}
    fold = encode_models(models, [signal] * 4, [onsets] * 4, **OPTIONS)["text"].fold.reshape(4, -1)
    assert (fold == fold[0]).all()


@pytest.mark.parametrize("n_sets", [2, 3])
def test_the_partition_finds_planted_shares(rng, n_sets):
    onsets = 1 + np.arange(2000) * 0.5
    a, b, c, common = rng.standard_normal((4, 2000))
    signal = answering(rng, onsets, a, common, a + b + common, 0 * a)
    models = {"a": np.c_[a, common], "b": np.c_[b, common], "c": c}
    models = dict(list(models.items())[:n_sets])
    result = partition_variance(models, signal, onsets, **OPTIONS)
    # The noise of a window's mean has a variance of 0.1.
    assert_allclose(result.unique[0, 5], [1 / 1.1, 0, 1 / 3.1, 0], atol=0.04)
    assert_allclose(result.unique[1, 5], [0, 0, 1 / 3.1, 0], atol=0.04)
    assert_allclose(result.shared[5], [0, 1 / 1.1, 1 / 3.1, 0], atol=0.04)
    assert_allclose(result.unique.sum(axis=0) + result.shared, result.total)
    assert result.unique.min() < 0
    assert len(result.to_frame()) == n_sets * len(LAGS) * 4


@pytest.mark.parametrize("width", [30, 400])
def test_a_linear_function_of_another_set_has_no_unique_part(rng, width):
    onsets = 1 + np.arange(2000) * 0.5
    wide = rng.standard_normal((2000, width)) @ rng.standard_normal((width, width))
    narrow = wide @ rng.standard_normal((width, 4))
    signal = answering(rng, onsets, *(narrow / narrow.std(0) / 4).T)
    others = {name: rng.standard_normal((2000, 20)) for name in "cd"}
    result = partition_variance(
        {"wide": wide, "narrow": narrow} | others, signal, onsets, **OPTIONS
    )
    assert_array_equal(result.unique[1], 0)
    assert_allclose(result.unique.mean(axis=(1, 2)), 0, atol=0.001)
    assert_allclose(result.shared[5], result.total[5], atol=0.012)
    assert_allclose(result.total[5], 0.0625 / 0.1625, atol=0.05)
    assert result.p.min() > 0.01


@pytest.mark.parametrize(
    ("n_components", "width", "kept"), [(5, 7, None), (5, 7, 3), (None, 7, None), (5, 90, None)]
)
def test_a_nuisance_is_regressed_out_in_training_and_in_the_test_fold(
    rng, n_components, width, kept
):
    features, signal, onsets = study(rng)
    nuisance = np.tile(features, 8)[:, :width] + rng.standard_normal((400, width))
    options = OPTIONS | {"n_components": n_components, "nuisance_components": kept}
    result = encode_words(features, signal, onsets, nuisance=nuisance, **options)
    y = epochs(signal, onsets).reshape(400, -1)
    for k, (train, test) in enumerate(splits(result.fold)):
        x, z = components(features, train, n_components), components(nuisance, train, kept)
        x_left, y_left = x - predicted(z, x, train), y - predicted(z, y, train)
        pair = predicted(x_left, y_left, train), y
        if width < 50:  # else the fold has too few words to fit the nuisance
            pair = [values - predicted(z, values, test) for values in pair]
        expected = correlation(pair[0][test], pair[1][test])
        assert_allclose(result.fold_r[k].ravel(), expected, atol=2e-5)


@pytest.mark.parametrize("alphas", [0, [1, 100, 1e4]])
def test_a_confound_explains_nothing_once_it_is_regressed_out(rng, alphas):
    onsets = 1 + np.arange(1500) * 0.5
    confound, own = rng.standard_normal((2, 1500))
    signal = answering(rng, onsets, confound, confound + own)
    features = np.c_[confound + rng.standard_normal(1500), own]
    plain = encode_words(features, signal, onsets, **OPTIONS)
    partial = encode_words(features, signal, onsets, nuisance=confound, alphas=alphas, **OPTIONS)
    assert plain.r[5, 0] > 0.6
    assert abs(partial.r[5, 0]) < 0.1
    assert partial.r[5, 1] > 0.9


def test_features_that_the_nuisance_holds_score_zero(rng):
    features, signal, onsets = study(rng)
    result = encode_words(features, signal, onsets, nuisance=features, **OPTIONS)
    assert_allclose(result.r, 0, atol=1e-3)


@pytest.mark.parametrize("match", [True, False])
def test_conditions_share_folds_and_equal_their_subsets(rng, match):
    features, signal, onsets = zip(*(study(rng, 150) for _ in range(4)), strict=True)
    labels = rng.choice(np.array(["spoken", "heard", None]), (4, 150), p=[0.3, 0.6, 0.1])
    result = encode_conditions(features, signal, onsets, list(labels), **OPTIONS, match=match)
    n_spoken, n_heard = ((labels == label).sum() for label in ("spoken", "heard"))
    assert result["spoken"].used.sum() == n_spoken
    assert result["heard"].used.sum() == (n_spoken if match else n_heard)
    for label, own in result.items():
        assert (labels.ravel()[own.used] == label).all()
        assert_array_equal(own.fold[own.used], np.repeat(range(4), 150)[own.used])
        assert own.used.sum() + sum(map(len, own.left_out.values())) == 600
        alone = encode_words(features, signal, onsets, **OPTIONS | {"folds": own.fold})
        assert_allclose(own.fold_r, alone.fold_r, atol=1e-5)


def test_conditions_may_be_whole_runs(rng):
    features, signal, onsets = zip(study(rng), study(rng), strict=True)
    result = encode_conditions(features, signal, onsets, ["spoken", "heard"], **OPTIONS)
    for own in result.values():
        assert np.count_nonzero(own.fold_n[:, 0]) == 2
        assert own.best_r[0] > 0.8


@pytest.mark.parametrize("contiguous", [False, True])
def test_more_words_predict_better(rng, contiguous):
    features, signal, onsets = study(rng, 2000, 20, noise=10)
    options = OPTIONS | {"n_components": None}
    whole = encode_words(features, signal, onsets, **options)
    curve = data_size_curve(
        features, signal, onsets, fractions=[1, 0.04], contiguous=contiguous, **options
    )
    assert_allclose(curve.n_words, np.array([0.04, 1]) * whole.used.sum(), atol=2)
    assert_allclose(curve.r[1], whole.r, atol=1e-6)
    assert curve.best_r[0, 0] < curve.best_r[1, 0] - 0.05
    assert list(curve.to_frame()["size"].unique()) == list(curve.n_words)


@pytest.mark.parametrize("train_lag", ["best", "same"])
def test_transfer_equals_a_plain_fit_on_the_other_folds_training_words(rng, train_lag):
    features, signal, onsets = study(rng, 600)
    spoken = rng.random(600) < 0.5
    result = transfer(features, signal, onsets, spoken, ~spoken, **OPTIONS, train_lag=train_lag)
    y = epochs(signal, onsets).reshape(600, -1)
    fold = encode_words(features, signal, onsets, **OPTIONS).fold
    assert_array_equal(result.fold, np.where(spoken, -1, fold))
    for k, (train, test) in enumerate(splits(fold)):
        train, test = train & spoken, test & ~spoken
        guess = predicted(components(features, train), y, train)
        best = correlation(guess[train], y[train]).reshape(-1, 3).argmax(axis=0)
        if train_lag == "best":
            guess = np.tile(guess.reshape(600, -1, 3)[:, best, range(3)], len(LAGS))
        assert_allclose(result.fold_r[k].ravel(), correlation(guess[test], y[test]), atol=1e-5)
        assert_array_equal(result.train_lag[k], LAGS[best])


def test_a_code_that_precedes_speaking_and_follows_hearing_transfers_between_runs(rng):
    onsets = 1 + np.arange(600) * 1.0
    features = list(rng.standard_normal((2, 600, 4)))
    signal = [
        answering(rng, onsets, own[:, 0], own[:, code], 0 * onsets, delay=delay)
        for own, code, delay in zip(features, (1, 2), (-0.4, 0.2), strict=True)
    ]
    result = transfer(features, signal, [onsets] * 2, [True, False], [False, True], **OPTIONS)
    assert np.nanmedian(result.train_lag[:, 0]) == pytest.approx(-0.3)
    assert result.peak_lag[0] == pytest.approx(0.3)
    assert result.best_r[0] > 0.9
    assert (np.abs(result.best_r[1:]) < 0.15).all()


def messy_study(rng):
    """Several stretches per run, each electrode with gaps of its own, and a drifting level."""
    features, signal, onsets = zip(*(study(rng, n, 12, 5) for n in (1900, 300, 200)), strict=True)
    for run in signal:
        run += np.linspace(0, 3, len(run))[:, np.newaxis] + rng.normal(0, 50, 5)
    signal[0][15_000:34_000, 1] = signal[0][500:900, 2] = signal[1][:, 3] = np.nan
    return list(features), list(signal), list(onsets)


def test_streamed_sums_equal_epochs_that_are_centred_per_run(rng, monkeypatch):
    features, signal, onsets = messy_study(rng)
    monkeypatch.setattr("cortalign.regression.engine.budget._STEP_BYTES", 25_000)
    monkeypatch.setattr(gather, "_PRODUCT_WORDS", 100)
    fold = np.arange(2400) // 300 % 3
    result = encode_words(features, signal, onsets, **OPTIONS | {"folds": fold})
    runs = [epochs(*run) for run in zip(signal, onsets, strict=True)]
    for electrode in range(5):
        responses = np.concatenate(runs)[..., electrode]
        present = ~np.isnan(responses).any(axis=1)
        expected = fold_r(
            np.vstack(features), responses, fold, 5, present=present, run=run_of(onsets)
        )
        assert_allclose(result.fold_r[..., electrode], expected, atol=1e-5)


def analyses(features, signal, onsets, **options):
    odd = [np.arange(len(run)) % 2 == 1 for run in onsets]
    confound = [run[:, 0] ** 2 for run in features]
    ridge = {"n_components": None, "alphas": [0.1, 10, 1e5], "weights": True, "predictions": True}
    wide = encode_words(features, signal, onsets, **OPTIONS | ridge | options)
    options = OPTIONS | options
    models = {"a": features, "b": [np.sin(run) for run in features]}
    return [
        wide.r,
        wide.weights,
        wide.predictions,
        encode_words(features, signal, onsets, nuisance=confound, **options).r,
        partition_variance(models, signal, onsets, **options).unique,
        transfer(features, signal, onsets, odd, [~run for run in odd], **options).r,
        shift_test(features, signal, onsets, n_shifts=50, **options).null,
        shift_test(features, signal, onsets, n_shifts=50, alphas=[1, 1e3], **options).null,
        encode_words(models, signal, onsets, banded=True, **options).r,
        encode_conditions(features, signal, onsets, odd, **options)[True].r,
        data_size_curve(features, signal, onsets, fractions=[0.5, 1], **options).r,
        unique_test(features, signal, onsets, given=confound, n_flips=50, **options).p,
        anticipation_test(features, signal, onsets, n_flips=50, **options).p,
    ]


def test_torch_tensors_give_what_numpy_does(rng, strict_torch):
    data = messy_study(rng)
    on_torch = analyses(*data, device=strict_torch, n_jobs=1)
    for result, plain in zip(on_torch, analyses(*data), strict=True):
        assert_allclose(result, plain, atol=1e-4)


def test_a_cluster_that_loses_a_worker_gives_what_one_process_does(rng, dying_cluster):
    features, signal, onsets = messy_study(rng)
    options = OPTIONS | {"lags": np.arange(-25, 26) / 50}

    def run():
        layers = {k: [np.sin(k * own) for own in features] for k in (1, 2)}
        sweep = encode_models(layers, signal, onsets, **options)
        test = shift_test(features, signal, onsets, n_shifts=50, **options)
        return sweep[1].fold_r, sweep[2].fold_r, test.null, test.p

    with joblib.parallel_config(backend="dask"):
        spread = run()
    for result, plain in zip(spread, run(), strict=True):
        assert_allclose(result, plain, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, *a, **o: encode_models(f, *a, **o), "must be a dict"),
        (lambda f, *a, **o: encode_models({"x": f, "y": f[1:]}, *a, **o), r"models\['y'\] has 399"),
        (lambda f, *a, **o: encode_words({}, *a, **o), "empty dict"),
        (lambda f, *a, **o: partition_variance({"x": f}, *a, **o), "at least 2"),
        (lambda f, *a, **o: partition_variance({"x": f, "joint": f}, *a, **o), "name 'joint'"),
        (lambda f, *a, **o: encode_words(f, *a, nuisance=f[1:], **o), "nuisance has 399"),
        (lambda f, *a, **o: encode_words(f, *a, nuisance=f, weights=True, **o), "joint model"),
        (lambda f, *a, **o: shift_test(f, *a, alphas=[1], alpha=2, **o), "not both"),
        (lambda f, *a, **o: shift_test(f, *a, n_folds=3, **o), "n_folds"),
        (lambda f, *a, **o: encode_words(f, *a, device="card", **o), "not available"),
        (lambda f, *a, **o: encode_conditions(f, *a, ["x"] * 400, **o), "two labels"),
        (lambda f, *a, **o: encode_conditions(f, *a, ["x", "y"], **o), "one label per run"),
        (lambda f, *a, **o: encode_conditions(f, *a, [*"x" * 398, *"yy"], **o), "condition 'y'"),
        (lambda f, *a, **o: data_size_curve(f, *a, fractions=[10, 50], **o), "at most at 1"),
        (lambda f, *a, **o: data_size_curve(f, *a, fractions=0.01, **o), "fraction 0.01"),
        (lambda f, *a, **o: transfer(f, *a, f[:, 0] > 0, f[:, 0] > 99, **o), "Too few test"),
        (lambda f, *a, **o: transfer(f, *a, f[:, 0], f[:, 0] > 0, **o), "train must hold True"),
    ],
)
def test_bad_input_is_refused(rng, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*study(rng), **OPTIONS)
