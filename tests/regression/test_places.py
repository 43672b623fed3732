"""The lagged and layer analyses give the same answers on a torch device and on a cluster."""

from functools import partial
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from trf_reference import FS, trials

from cortalign import regression
from cortalign.regression.trf import shuffle_test

LAGS = {"fs": FS, "tmin": -0.04, "tmax": 0.1, "folds": 3}


def gapped(rng, n_features=3, n_electrodes=3):
    stimulus, response = trials(rng, (700, 623, 600), n_features, n_electrodes)
    response[0][50:70, 0] = response[1][9, 1] = np.nan
    return stimulus, response


def trf(rng, n_features=3, n_electrodes=3, **options):
    return regression.fit_trf(*gapped(rng, n_features, n_electrodes), **LAGS | options)


def backward(rng, **options):
    return regression.fit_backward(*gapped(rng), **LAGS, **options)


def shifts(rng, **options):
    return regression.trf_shift_test(*gapped(rng), **LAGS, n_shifts=19, **options)


def shuffles(rng, n_features=4, n_own=1, n_electrodes=10, **options):
    stimulus, response = gapped(rng, n_features, n_electrodes)
    groups = {"own": [x[:, :n_own] for x in stimulus], "rest": [x[:, n_own:] for x in stimulus]}
    controls = {"own": lambda rng: [rng.permutation(run) for run in groups["own"]]}
    return regression.shuffle_test(groups, response, controls, **LAGS, n_shuffles=5, **options)


def layers(rng, n_components=4, **options):
    stimulus, response = gapped(rng, 6, 30)
    by_name = {name: [np.tanh(x / (1 + name)) for x in stimulus] for name in range(4)}
    options |= {"lags": [0, 0.06, 0.1], "folds": 3, "n_components": n_components}
    return regression.encode_layers(by_name, response, fs=FS, **options)


def decoding(rng, **options):
    layer, rows = rng.standard_normal((2000, 5)), np.arange(20, 1980, 4)
    targets = {"size": layer[rows, 0] + rng.standard_normal(len(rows)), "up": layer[rows, 1] > 0}
    return regression.decode_layers({"T": layer}, targets, rows / FS, fs=FS, lags=[0], **options)


def assert_same(analysis, options, where, tolerance):
    expected, found = (
        analysis(np.random.default_rng(0), **options, **extra) for extra in ({}, where)
    )
    fields = {"fold_r", "weights", "intercept", "null", "gain", "lag_r", "lag_score", "unique"}
    for field in fields & {name for name, value in vars(expected).items() if value is not None}:
        assert_allclose(getattr(found, field), getattr(expected, field), atol=tolerance)


@pytest.mark.parametrize(
    ("analysis", "options", "tolerance"),
    [
        (trf, {}, 1e-8),
        (trf, {"n_electrodes": 200, "tmax": -0.04, "nested": False}, 1e-8),
        (trf, {"n_features": 30, "tmax": 0.4, "alphas": 1e3}, 1e-5),
        (trf, {"n_features": 1, "tmax": 3, "alphas": 1e3}, 1e-8),
        (backward, {}, 1e-8),
        (shifts, {}, 1e-8),
        (shuffles, {}, 1e-8),
        (shuffles, {"n_features": 130, "n_own": 40, "n_electrodes": 3, "alphas": 1e4}, 1e-5),
        (layers, {}, 1e-8),
        (layers, {"nested": False}, 1e-8),
        (layers, {"n_components": None}, 1e-8),
        (decoding, {}, 1e-8),
    ],
)
def test_torch_gives_numpys_answer(strict_torch, analysis, options, tolerance):
    assert_same(analysis, options, {"device": strict_torch, "n_jobs": 1}, tolerance)


@pytest.mark.parametrize("analysis", [trf, shifts, shuffles, layers])
def test_so_it_does_with_float32_products(strict_torch, monkeypatch, analysis):
    monkeypatch.setattr("cortalign.regression.engine.budget._FLOAT64_VALUES", 0)
    options = {"alpha" if analysis is shifts else "alphas": 100}
    assert_same(analysis, options, {"device": strict_torch, "n_jobs": 1}, 1e-5)


@pytest.fixture
def sent_to_mps(monkeypatch):
    """Let the processor stand in for Apple's card, and list the types that are sent there."""
    torch = pytest.importorskip("torch")
    types = []

    def to(tensor, device):
        assert device == "mps"
        types.append(tensor.dtype)
        return tensor.clone()

    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr("cortalign._core.devices.torch_device", torch.device)
    monkeypatch.setattr("cortalign._core.devices._FEWEST_LENT_VALUES", 0)
    monkeypatch.setattr("cortalign.regression.engine.budget._FLOAT64_VALUES", 0)
    return types


def words(rng, analysis="encode_words", **options):
    features, signal = rng.standard_normal((300, 800)), rng.standard_normal((16_000, 3))
    onsets = 2 + np.arange(300) / 2
    options |= {"fs": 100, "lags": [0, 0.1], "n_components": 5, "folds": 3, "progress": False}
    return getattr(regression, analysis)(features, signal, onsets, **options)


@pytest.mark.parametrize(
    ("analysis", "options"),
    [
        (trf, {"alphas": 100}),
        (shifts, {"alpha": 100}),
        (shuffles, {"alphas": 100}),
        (layers, {"alphas": 100}),
        (words, {}),
        (partial(words, analysis="shift_test"), {"n_shifts": 19}),
        (partial(words, analysis="unique_test"), {}),
    ],
)
def test_apples_card_gets_only_float32_and_gives_numpys_answer(sent_to_mps, analysis, options):
    assert_same(analysis, options, {"device": "mps"}, 1e-4)
    assert set(map(str, sent_to_mps)) == {"torch.float32"}


@pytest.mark.parametrize("analysis", [trf, backward, decoding])
def test_apples_card_costs_a_float64_fit_no_accuracy(sent_to_mps, monkeypatch, analysis):
    monkeypatch.setattr("cortalign.regression.engine.budget._FLOAT64_VALUES", np.inf)
    assert_same(analysis, {}, {"device": "mps"}, 1e-10)
    assert not sent_to_mps


@pytest.mark.parametrize("analysis", [trf, backward, shifts, shuffles, layers, decoding])
def test_an_absent_device_is_refused(rng, analysis):
    with pytest.raises(ValueError, match="device='abacus' is not available"):
        analysis(rng, device="abacus")


def test_a_card_that_rounds_products_is_refused(rng, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("cortalign._core.devices.torch_device", torch.device)
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(fp32_precision="tf32"))
    with pytest.raises(ValueError, match="TF32"):
        trf(rng, device="cuda")


@pytest.mark.parametrize(
    ("analysis", "cluster"),
    [(shuffles, "dask_cluster"), (layers, "dask_cluster"), (shuffles, "dying_cluster")],
)
def test_a_cluster_gives_this_processs_answer(request, monkeypatch, analysis, cluster):
    request.getfixturevalue(cluster)
    monkeypatch.setattr(shuffle_test, "_VERSIONS_PER_TASK", 2)

    def spread(rng, backend="threading"):
        with joblib.parallel_config(backend=backend):
            return analysis(rng)

    assert_same(spread, {}, {"backend": "dask"}, 1e-9)


def test_controls_that_are_lambdas_can_be_pickled(tmp_path):
    joblib.dump(shuffle_test._portable(lambda rng: rng + 1), tmp_path / "control")
    assert joblib.load(tmp_path / "control")(1) == 2
