# ---
# jupyter:
#   jupytext:
#     formats: py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Speech and language embeddings in conversation
#
# This follows Goldstein et al., *Deep speech-to-text models capture the neural basis of spontaneous
# speech in everyday conversations*, figure by figure.
#
# Run it as a script, or open it in Jupyter with jupytext installed. It takes about a minute,
# needs the `recordings` and `lexicon` extras, and downloads `whisper-tiny.en`. Parts of speech need
# `python -m nltk.downloader averaged_perceptron_tagger_eng universal_tagset`.
#
# ## The data
#
# Four **simulated** patients each speak about half of the bundled story and hear the rest. STG and
# somatomotor cortex (SM) follow each word's sound, and IFG its length, rarity and punctuation. IFG
# leads the others before a spoken word, and trails them after a heard one. No model was used to
# make them.

# %%
import os
import tempfile
from collections import defaultdict
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cortalign as ca

cache = os.environ.get("TUTORIAL_CACHE") or tempfile.mkdtemp(prefix="cortalign-")

sample = ca.datasets.load_sample()
simulated = ca.datasets.simulate_conversations(sample.audio, sample.words)

audio = dict.fromkeys(simulated.words, sample.audio)
words, electrodes = simulated.words, simulated.electrodes
signals = {name: ca.Signal(table, fs=simulated.fs) for name, table in simulated.signals.items()}

# Five minutes are little data. With hours, drop these, for the paper's ±2 s and 50 components.
options = {"lags": np.arange(-40, 41) * 0.025, "n_components": 25}

# %% [markdown]
# **For your own data**, fill the same dicts, with an item per patient, and name a lasting folder as
# `cache`, so that an interrupted extraction resumes. For several conversations, give each call a
# list with one item per conversation.
#
# ```python
# audio["P1"], _ = ca.io.read_audio("P1.wav")
# words["P1"] = ca.io.read_words("P1.TextGrid")  # with the speakers "patient" and "partner"
# signals["P1"] = gamma  # see raw_to_high_gamma.py
# electrodes["P1"] = ca.io.read_electrodes("P1_electrodes.tsv")  # with the region as "label"
# ```
#
# If the recording has its own clock, give the fits below `sync.to_recording(table)`.
#
# ## Figure 1: an embedding of each word's sound, and one of its text
#
# `stride=10` shares Whisper's distant context between words, which is many times faster; leave it
# out for the paper's exact definition. Our patients share one story, so the cache answers for all
# but the first.

# %%
embeddings = {
    patient: {
        "speech": ca.embeddings.whisper_speech(audio[patient], table, stride=10, cache=cache),
        "language": ca.embeddings.whisper_language(table, cache=cache),
    }
    for patient, table in words.items()
}

# %% [markdown]
# ## Figure 2: what the embeddings hold
#
# There is one row per distinct word, so that a classifier cannot pass by remembering words. For
# Supplementary Figure 1, extract with `layer=range(5)` and probe the dict that comes back.

# %%
by_type, types = ca.linguistics.word_types(embeddings["P1"], words["P1"].word)
labels = ca.linguistics.word_labels(types, text=words["P1"].word)
probes = ca.regression.probe_layers(by_type, labels[["phoneme_1", "manner", "part_of_speech"]])
print(probes.round(2))

figure, axes = plt.subplot_mosaic("ABE;CDE", num="Figure 2", figsize=(13, 7), layout="constrained")
for model, top, bottom in [("speech", "A", "C"), ("language", "B", "D")]:
    points = ca.stats.tsne(by_type[model])
    ca.plotting.tsne_map(points, labels.manner, ax=axes[top]).set_title(model)
    ca.plotting.tsne_map(points, labels.part_of_speech, ax=axes[bottom])
ca.plotting.probe_scores(probes, bars=True, ax=axes["E"])

# %% [markdown]
# ## Fit and test every electrode
#
# `shift_tests` gives production and comprehension the same folds and equally many words, and both
# models the same shifts. Each test corrects over one patient's electrodes and lags.

# %%
conditions, models = ["production", "comprehension"], ["speech", "language"]
tests = defaultdict(dict)
for patient, table in words.items():
    condition_of = np.where(table.speaker == "patient", *conditions)
    found = ca.regression.shift_tests(
        embeddings[patient], signals[patient], table, conditions=condition_of, **options
    )
    for condition, model in product(conditions, models):
        tests[condition, model][patient] = found[condition][model]

tables = {key: ca.regression.electrode_table(fits, electrodes) for key, fits in tests.items()}

# %% [markdown]
# ## Figure 3: where each model works
#
# `best_r` is taken at a lag chosen on training data. The paper's `peak_r` is above zero for noise.

# %%
figure, axes = plt.subplots(2, 2, num="Figure 3", figsize=(10, 6), layout="constrained")
for ax, (key, table) in zip(axes.flat, tables.items(), strict=True):
    ca.plotting.surface_brain(table, "best_r", limits=(0, 0.8), ax=ax).set_title(", ".join(key))

for condition in conditions:
    speech, language = tables[condition, "speech"], tables[condition, "language"]
    counts = ca.stats.count_test(speech.significant, language.significant, patients=speech.patient)
    print(f"Significant electrodes in {condition}, speech against language", counts, sep="\n")

# %% [markdown]
# ## Figure 4 and Supplementary Figure 3: speech against language
#
# The map tests each electrode. The curves test each region, with every patient counted once; bars
# mark the stretches in which the models differ.

# %%
regions = {patient: table.set_index("name").label for patient, table in electrodes.items()}
figure, axes = plt.subplots(2, 4, num="Figure 4", figsize=(15, 6), layout="constrained")
by_model = {}
for row, condition in zip(axes, conditions, strict=True):
    speech, language = tests[condition, "speech"], tests[condition, "language"]
    compared = {p: ca.regression.compare_models(speech[p], language[p]) for p in words}
    by_model[condition] = ca.regression.electrode_table(compared, electrodes)
    ca.plotting.surface_brain(by_model[condition], "difference", contrast=models, ax=row[0])
    row[0].set_title(condition)

    by_region = ca.regression.compare_regions(speech, language, regions)
    for ax, region in zip(row[1:], ["IFG", "SM", "STG"], strict=True):
        ca.plotting.region_curves(by_region, region, labels=models, ax=ax)

# %% [markdown]
# ## Figure 5: the order of the regions
#
# As in the paper, IFG's peaks come from the language model and the others' from the speech model.

# %%
figure, axes = plt.subplots(1, 2, num="Figure 5", figsize=(10, 3), layout="constrained")
order = {}
for ax, condition in zip(axes, conditions, strict=True):
    language = tables[condition, "language"].query("significant and label == 'IFG'")
    speech = tables[condition, "speech"].query("significant and label in ['SM', 'STG']")
    peaks = pd.concat([language, speech])
    ca.plotting.peak_lags(peaks, ax=ax).set_title(condition)
    order[condition] = ca.stats.peak_lag_test(
        peaks.peak_lag, peaks.label, patients=peaks.patient, pairs=[("IFG", "SM"), ("IFG", "STG")]
    )
print(pd.concat(order).round(4))

# %% [markdown]
# ## Figure 6: production against comprehension
#
# The two have different words, so this test is unpaired. On the right is one electrode of SM.

# %%
figure, axes = plt.subplots(2, 2, num="Figure 6", figsize=(10, 6), layout="constrained")
example = electrodes["P1"].query("label == 'SM'").name.iloc[0]
by_condition = {}
for (left, right), model in zip(axes, models, strict=True):
    spoken, heard = tests["production", model], tests["comprehension", model]
    compared = {p: ca.regression.compare_conditions(spoken[p], heard[p]) for p in words}
    by_condition[model] = ca.regression.electrode_table(compared, electrodes)
    ca.plotting.surface_brain(by_condition[model], "difference", contrast=conditions, ax=left)
    left.set_title(model)

    curves = {"production": spoken["P1"], "comprehension": heard["P1"]}
    ca.plotting.lag_curves(curves, example, comparison=compared["P1"], ax=right)
plt.show()
