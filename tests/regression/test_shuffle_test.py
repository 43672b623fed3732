import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from trf_reference import FS, trials

from cortalign.datasets import slow_noise
from cortalign.regression import fit_trf, shuffle_test

OPTIONS = {"fs": FS, "tmin": -0.02, "tmax": 0.1, "folds": 4}


def recording(runs, drawn):
    """A control that permutes each run in time, and keeps what it drew."""

    def control(rng):
        drawn.append([rng.permutation(run) for run in runs])
        return drawn[-1]

    return control


@pytest.mark.parametrize(
    ("n_features", "n_own", "n_electrodes", "alpha", "tolerance"),
    [(3, 1, 20, 30, 1e-8), (5, 3, 2, 0, 1e-8), (110, 1, 70, 1e3, 1e-5), (110, 5, 3, 1e3, 1e-5)],
)
def test_equals_refitting_with_each_control(rng, n_features, n_own, n_electrodes, alpha, tolerance):
    stimulus, response = trials(rng, n_features=n_features, n_electrodes=n_electrodes)
    response[1][40:80, 1] = np.nan
    own, rest, drawn = (
        [run[:, :n_own] for run in stimulus],
        [run[:, n_own:] for run in stimulus],
        [],
    )
    options = OPTIONS | {"alphas": alpha, "n_jobs": 1}
    test = shuffle_test(
        {"rest": rest, "own": own},
        response,
        {"own": recording(own, drawn)},
        **options,
        n_shuffles=3,
    )
    expected = [
        fit_trf({"own": version, "rest": rest}, response, **options).r
        for version in [own, *drawn[-3:]]
    ]
    assert_allclose([test.r[0], *test.null[:, 0]], expected, atol=tolerance)
    assert_allclose(
        test.gain[0], expected[0] - fit_trf(rest, response, **options).r, atol=tolerance
    )


def test_a_control_that_duplicates_other_features_is_still_solved_exactly(rng):
    stimulus, response = trials(rng, (2500,), n_features=110)
    groups, options = {"rest": stimulus[0], "copy": stimulus[0][:, :2]}, OPTIONS | {"alphas": 1e-4}
    test = shuffle_test(
        groups, response[0], {"copy": lambda rng: groups["copy"]}, **options, n_shuffles=3
    )
    assert_allclose(test.gain, 0, atol=1e-6)
    assert_array_equal(test.p, 1)


def test_the_penalty_is_the_one_chosen_without_the_group(rng):
    stimulus, response = trials(rng, n_electrodes=8)
    groups = {"rest": [run[:, :2] for run in stimulus], "own": [run[:, 2:] for run in stimulus]}
    test = shuffle_test(
        groups, response, {"own": recording(groups["own"], [])}, **OPTIONS, n_shuffles=3
    )
    assert_allclose(
        (test.r - test.gain)[0], fit_trf(groups["rest"], response, **OPTIONS).r, atol=1e-8
    )


def test_each_electrode_is_credited_with_its_own_feature_only(rng):
    sound, word = rng.standard_normal((2, 6000, 1))
    groups = {"sound": sound, "echo": sound + 0.3 * rng.standard_normal((6000, 1)), "word": word}
    response = np.c_[np.roll(sound, 2), np.roll(word, 4), 0 * word] + 2 * rng.standard_normal(
        (6000, 3)
    )
    controls = {
        name: lambda rng, values=values: rng.permutation(values) for name, values in groups.items()
    }
    test = shuffle_test(groups, response, controls, **OPTIONS, n_shuffles=40, level=0.01)
    assert_array_equal(test.significant, [[True, False, False], [False] * 3, [False, True, False]])
    assert_allclose(test.t, test.z * np.sqrt(40))
    assert len(test.to_frame()) == 9
    assert test == shuffle_test(
        groups, response, controls, **OPTIONS, n_shuffles=40, level=0.01, n_jobs=1
    )


def test_a_strong_effect_is_found_though_it_differs_between_folds(rng):
    sound, pitch = rng.standard_normal((2, 10_000, 1))
    pitch *= np.repeat([0.15] * 7 + [2] * 3, 1000)[:, None]
    response = sound + pitch + rng.standard_normal((10_000, 5))
    controls = {"pitch": lambda rng: rng.permutation(pitch)}
    test = shuffle_test(
        {"sound": sound, "pitch": pitch}, response, controls, **OPTIONS | {"folds": 10}
    )
    assert (test.p < 0.001).all()


def test_p_holds_its_level_where_the_feature_adds_nothing(rng):
    sound, word = rng.standard_normal((2, 3000, 1))
    response = sound + 2 * rng.standard_normal((3000, 1500))
    test = shuffle_test(
        {"sound": sound, "word": word},
        response,
        {"word": lambda rng: rng.permutation(word)},
        **OPTIONS,
    )
    for level in (0.05, 0.01):
        assert np.sum(test.p <= level) <= stats.binom.ppf(0.995, 1500, level)
    assert np.mean(test.p <= 0.05) > 0.02
    assert not test.significant.any()


def test_p_holds_its_level_for_a_feature_that_is_slower_than_its_controls(rng):
    sound, pitch = np.hsplit(slow_noise((6000, 2), fs=FS, rng=rng), 2)
    phrases = pitch.reshape(-1, 10)
    controls = {"pitch": lambda rng: rng.permutation(phrases).ravel()}
    noise = slow_noise((6000, 2000), fs=FS, rng=rng)
    test = shuffle_test(
        {"sound": sound, "pitch": pitch}, noise, controls, **OPTIONS | {"folds": 10}, n_shuffles=50
    )
    assert np.mean(test.z > stats.norm.isf(0.005)) > 0.02
    assert np.sum(test.p <= 0.005) <= stats.binom.ppf(0.995, 2000, 0.005)


@pytest.mark.parametrize(
    ("controls", "error", "message"),
    [
        ({"c": np.copy}, ValueError, "must name some of the groups a, b"),
        ({"a": np.ones(900)}, TypeError, "must be a function"),
        ({"a": lambda rng: np.ones(10)}, ValueError, r"shapes, \(900, 1\), but gave \(10, 1\)"),
        ({"a": lambda rng: np.full(900, np.nan)}, ValueError, "NaN where the stimulus has none"),
    ],
)
def test_bad_controls_are_refused(rng, controls, error, message):
    a, b, response = rng.standard_normal((3, 900))
    with pytest.raises(error, match=message):
        shuffle_test({"a": a, "b": b}, response, controls, **OPTIONS)


def test_a_wide_group_under_a_strong_penalty_is_iterated_to_the_same_answer(rng, monkeypatch):
    stimulus, response = trials(rng, (1500, 1400), n_features=130, n_electrodes=4)
    own, rest, drawn = [x[:, :40] for x in stimulus], [x[:, 40:] for x in stimulus], []
    options = OPTIONS | {"alphas": 1e3, "folds": 2, "tmax": 0.12, "n_jobs": 1}
    monkeypatch.setattr("cortalign.regression.trf.schur._STEP_DELAY", 0)
    monkeypatch.setattr("cortalign.regression.trf.schur._solved_r", lambda *_: iter(()))
    groups, controls = {"rest": rest, "own": own}, {"own": recording(own, drawn)}
    test = shuffle_test(groups, response, controls, **options, n_shuffles=3)
    expected = [fit_trf(groups | {"own": x}, response, **options).r for x in (own, drawn[-1])]
    assert_allclose([test.r[0], test.null[-1, 0]], expected, atol=1e-5)
