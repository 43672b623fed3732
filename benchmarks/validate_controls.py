"""How much of a response that it fully describes each control recovers, on a real transcript.

The words are the podcast's of Zada et al.; the electrodes are simulated, with no noise.
Needs CORTALIGN_TEST_DATA and NLTK's tagger.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import cortalign as ca

N_ELECTRODES = 20


def recovered(features, responses, **options):
    onsets = np.arange(len(responses)) + 0.5
    signal = np.repeat(responses, 10, axis=0)
    return ca.regression.encode_words(features, signal, onsets, fs=10, lags=[0], **options).r.mean()


def main():
    path = Path(os.environ["CORTALIGN_TEST_DATA"]) / "podcast/stimuli/spectral/transcript.tsv"
    words = pd.read_csv(path, sep="\t", keep_default_na=False).word
    rng = np.random.default_rng(0)

    by_type = ca.linguistics.word_identity(words, n_features=N_ELECTRODES, rng=1)
    for width, n_components in [(50, 50), (384, 50), (384, None)]:
        features = ca.linguistics.word_identity(words, n_features=width)
        r = recovered(features, by_type, n_components=n_components)
        print(f"word_identity, {width} wide, n_components={n_components}: r = {r:.2f}")

    for control in (ca.linguistics.symbolic_speech, ca.linguistics.symbolic_language):
        features = control(words)
        responses = np.nan_to_num(features) @ rng.standard_normal((features.shape[1], N_ELECTRODES))
        for n_components in (50, None):
            r = recovered(features, responses, n_components=n_components)
            print(f"{control.__name__}, n_components={n_components}: r = {r:.2f}")


if __name__ == "__main__":
    main()
