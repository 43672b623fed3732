"""Run the analysis of Goldstein et al. on the Podcast ECoG data set of Zada et al.

    python examples/podcast.py ds005574 results

The first folder is a local copy of OpenNeuro ds005574: nine patients hear a 30-minute story. The
second gets a table of electrodes, brain maps, each patient's tests, and the embeddings, so that a
second run resumes. Nobody speaks and the electrodes have no region labels, so this compares speech
with language in comprehension, by electrode. It needs the `recordings` extra.

This has NOT been run on the real recordings or audio. It is tested on the data set's real
transcript, channel tables and electrode positions, with simulated signals.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import cortalign as ca

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("dataset", type=Path, help="the copy of ds005574")
parser.add_argument("results", type=Path, help="where to write; earlier results there are replaced")
parser.add_argument("--patients", nargs="+", metavar="sub-01", help="by default, all")
parser.add_argument("--words", type=int, help="use only the first so many, for a quick look")
arguments = parser.parse_args()
dataset, results = arguments.dataset, arguments.results

participants = ca.io.read_table(dataset / "participants.tsv", text=["participant_id"])
patients = arguments.patients or participants.participant_id
folders = {patient: dataset / patient / "ieeg" for patient in patients}
recordings = {
    patient: ca.io.read_recording(folder / f"{patient}_task-podcast_ieeg.edf")
    for patient, folder in folders.items()
}
electrodes = {
    patient: ca.io.read_electrodes(folder / f"{patient}_space-MNI152NLin2009aSym_electrodes.tsv")
    for patient, folder in folders.items()
}
audio, _ = ca.io.read_audio(dataset / "stimuli" / "podcast.wav", lazy=True)
words = ca.io.read_words(dataset / "stimuli" / "podcast_transcript.csv")[: arguments.words]

results.mkdir(exist_ok=True)
cache = results / "embeddings"
models = {
    "speech": ca.embeddings.whisper_speech(audio, words, stride=10, cache=cache),
    "language": ca.embeddings.whisper_language(words, cache=cache),
}

tests = {model: {} for model in models}
for patient, recording in recordings.items():
    print(patient, recording)
    gamma = ca.preprocessing.preprocess_goldstein(recording, line_freq=60)
    for model, test in ca.regression.shift_tests(models, gamma, words).items():
        ca.io.save_result(results / f"{patient}_{model}.h5", test, overwrite=True)
        tests[model][patient] = test

tables = {model: ca.regression.electrode_table(fits, electrodes) for model, fits in tests.items()}
speech, language = tables.values()
print(ca.stats.count_test(speech.significant, language.significant, patients=speech.patient))

compared = {
    p: ca.regression.compare_models(tests["speech"][p], tests["language"][p]) for p in patients
}
tables["contrast"] = ca.regression.electrode_table(compared, electrodes)
joined = pd.concat(tables, names=["analysis"]).droplevel(1)
ca.io.write_table(results / "electrodes.csv", joined, overwrite=True)

figure, axes = plt.subplots(3, figsize=(8, 10), layout="constrained")
for ax, model in zip(axes, models, strict=False):
    ca.plotting.glass_brain(tables[model], "best_r", ax=ax).set_title(model)
ca.plotting.glass_brain(tables["contrast"], "difference", contrast=list(models), ax=axes[-1])
axes[-1].set_title("speech against language")
figure.savefig(results / "maps.png", dpi=150)
print(f"Saved the results in {results}")
