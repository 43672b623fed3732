"""The main jobs on real recordings, with default settings."""

import numpy as np
import pytest
import real_brains
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cortalign as ca

pytestmark = [pytest.mark.pretrained, pytest.mark.usefixtures("real_data")]
STORY = {"lags": real_brains.STORY_LAGS, "progress": False}


def test_a_language_model_predicts_every_region_of_a_story_and_reversed_words_none():
    words, bold, features = real_brains.story()
    test = ca.regression.shift_test(features, bold, words, **STORY)
    assert test.significant.all()
    is_late = np.isin(test.lags, [4, 6])
    assert np.isin(test.peak_lag[test.names != "LPreM"], [4, 6]).all()
    # The premotor curve is level from 2 to 4 s.
    assert (test.r[is_late].max(axis=0) > 0.9 * test.peak_r).all()
    backwards = ca.regression.shift_test(np.asarray(features)[::-1], bold, words, **STORY)
    assert not backwards.significant.any()


def test_a_storys_words_are_decoded():
    words, bold, features = real_brains.story()
    decoding = ca.regression.decode_words(features, bold, words, **STORY)
    assert decoding.significant[decoding.auc.argmax()]
    assert 2 <= decoding.lags[decoding.auc.argmax()] <= 6


@pytest.mark.filterwarnings("ignore:.*edge:cortalign.CortalignWarning")
def test_deep_layers_beat_the_spectrogram_on_short_trials_as_in_scikit_learn():
    audio, gamma, kind = real_brains.sounds()
    layers = ca.embeddings.speech_layers(audio, layer=[0, 3], n_times=300, progress=False)
    baseline = ca.acoustics.spectrogram_baseline(audio, n_times=300)
    mapping = ca.regression.encode_layers(layers, gamma, baseline=baseline, progress=False)
    assert np.mean(mapping.best_layer == "L3") > 0.9
    assert np.mean(mapping.improvement > 0) > 0.9
    assert np.median(mapping.improvement[kind == "speech"]) > 0.2

    fixed = ca.regression.encode_layers(layers, gamma, lags=[0.1], alphas=1e4, progress=False)
    x, y = np.vstack(layers["L3"]), np.roll(np.vstack(gamma), -10, axis=0)
    train, test = fixed.fold > 0, fixed.fold == 0
    model = make_pipeline(StandardScaler(), PCA(256), Ridge(1e4)).fit(x[train], y[train])
    r = [np.corrcoef(pair)[0, 1] for pair in zip(model.predict(x[test]).T, y[test].T, strict=True)]
    np.testing.assert_allclose(fixed.fold_r[0, 1], r, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*edge:cortalign.CortalignWarning")
def test_training_is_what_lets_the_small_transducer_predict_speech_electrodes():
    audio, gamma, kind = real_brains.sounds()
    model, options = ca.rnnt.load_model("small-english"), {"n_times": 300, "progress": False}
    layers = {
        name: ca.rnnt.activations(audio, model=each, layer="T6", **options)["T6"]
        for name, each in {"trained": model, "untrained": ca.rnnt.Transducer(model.config)}.items()
    }
    baseline = ca.acoustics.spectrogram_baseline(audio, n_times=300)
    mapping = ca.regression.encode_layers(layers, gamma, baseline=baseline, progress=False)
    trained, untrained = mapping.r[:, kind == "speech"]
    assert np.median(trained - untrained) > 0.15
    assert np.median(trained - mapping.baseline_r[kind == "speech"]) > 0.15
