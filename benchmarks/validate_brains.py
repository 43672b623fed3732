"""Run the main jobs on real recordings, with default settings, for docs/real-data.md.

    python benchmarks/validate_brains.py [story | sounds] ...

Needs CORTALIGN_TEST_DATA. The story is Brennan et al.'s fMRI, and the sounds are Norman-Haignere et
al.'s ECoG. The tests in tests/test_real_brains.py hold the same jobs to these findings.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import cortalign as ca

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import real_brains

QUIET = {"progress": False}


def show(title, table):
    print(title, table.round(3).to_string(), "", sep="\n", flush=True)


def story():
    words, bold, features = real_brains.story()
    options = {"lags": real_brains.STORY_LAGS, **QUIET}
    columns = ["electrode", "best_r", "peak_r", "peak_lag", "p"]
    show("Story", ca.regression.shift_test(features, bold, words, **options).to_frame()[columns])
    backwards = ca.regression.shift_test(np.asarray(features)[::-1], bold, words, **options)
    show("Reversed", backwards.to_frame()[columns])
    frequency = {"frequency": ca.linguistics.log_frequency(words, ca.linguistics.english_lexicon())}
    tests = ca.regression.control_tests(features, bold, words, controls=frequency, **options)
    show("Controls, p", pd.DataFrame(tests.p, tests.controls, tests.names))
    show("Controls, unique R²", pd.DataFrame(tests.peak_unique, tests.controls, tests.names))
    subjects = real_brains.story_subjects()
    for name, signal in {"mean": bold, "all subjects": subjects}.items():
        for zero_shot in (False, True):
            decoding = ca.regression.decode_words(
                features, signal, words, zero_shot=zero_shot, **options
            )
            table = decoding.to_frame().assign(top_10=decoding.accuracy[-1])
            show(f"Decoding {name}, {zero_shot=}, top-10 chance {decoding.chance[-1]:.3f}", table)


def sound_models(audio, **timing):
    """Return a function for each model that gives its layers. The untrained twin has no P."""
    trained = ca.rnnt.load_model("small-english")
    transducer = partial(ca.rnnt.activations, audio, **timing, **QUIET)
    encoder = [f"T{depth + 1}" for depth in range(trained.config.encoder_layers)]
    return {
        "small-english": partial(transducer, model=trained),
        "Untrained": partial(transducer, model=ca.rnnt.Transducer(trained.config), layer=encoder),
        "Whisper, past only": partial(ca.embeddings.speech_layers, audio, **timing, **QUIET),
    }


def sounds():
    audio, gamma, kind = real_brains.sounds()
    timing = {"fs_out": gamma[0].fs, "n_times": len(gamma[0])}
    baseline = ca.acoustics.spectrogram_baseline(audio, **timing)
    options = {"baseline": baseline, "folds": np.arange(len(audio)) % 10, **QUIET}  # alike for all
    best = {}
    for name, extract in sound_models(audio, **timing).items():
        mapping = ca.regression.encode_layers(extract(), gamma, **options)
        table = pd.DataFrame(mapping.r.T, columns=mapping.layers)
        best[name], best["Spectrogram"] = mapping.best_r, mapping.baseline_r
        table = table.assign(best=mapping.best_r, baseline=mapping.baseline_r)
        table["lag"] = mapping.lag[mapping.depth.astype(int), np.arange(len(kind))]
        show(name, pd.concat([table.groupby(kind).median(), table.median().to_frame("all").T]))
        show("Best layers", pd.crosstab(kind, mapping.best_layer))
    best = pd.DataFrame(best)
    wins = {name: best.lt(best[name], axis=0).sum() for name in best}
    show(f"Of {len(kind)} electrodes, those on which the column beats the row", pd.DataFrame(wins))


if __name__ == "__main__":
    for job in sys.argv[1:] or ["story", "sounds"]:
        {"story": story, "sounds": sounds}[job]()
