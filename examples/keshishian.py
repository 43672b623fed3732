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
# # A speech recogniser's layers, mapped onto auditory cortex
#
# This follows Keshishian et al., *Parallel hierarchical encoding of linguistic representations in
# the human auditory cortex and recurrent automatic speech recognition systems*, figure by figure.
#
# Run it as a script, or open it in Jupyter with jupytext installed. It needs the `recordings`,
# `atlas`, `pitch` and `lexicon` extras, and downloads GPT-2. Nothing is trained: the paper's model
# is not public, so we use `small-english`, a smaller one of the same kind that comes with
# cortalign. To finish in about a minute we take a lower rate and fewer lags, folds, shuffles and
# units than a study should; the comments say what to restore.
#
# ## The data
#
# Eight **simulated** patients hear the bundled story. Near primary cortex their electrodes follow
# the sound, further out the phonemes, and furthest the rarity of words, each later than the last.
# No model was used to make them, so the analysis has to find which layers fit them. What the
# figures say of the brain was planted; what they say of the model is measured.

# %%
import string

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from nilearn.datasets import fetch_surf_fsaverage
from sklearn.metrics.pairwise import cosine_similarity
from transformers import AutoModel, AutoTokenizer

import cortalign as ca

sample = ca.datasets.load_sample()
audio, words, phones = sample.audio, sample.words, sample.phones
# The paper had 100 Hz and six times as much speech, for which strong responses make up here.
patients = ca.datasets.simulate_listeners(audio, words, phones, fs_out=25, snr=2)

electrodes = patients.to_frame()
signal = ca.Signal(np.hstack([*patients.signals.values()]), fs=patients.fs, names=electrodes.name)

# %% [markdown]
# **For your own data**, replace that cell. Everyone heard the same speech, so `signal` has all
# patients' electrodes side by side, on the audio's clock, and `electrodes` has a row for each, in
# the same order. The library's functions also take a list with an item per trial; the few lines
# here that index an array then need a loop.
#
# ```python
# audio, _ = ca.io.read_audio("story.wav")
# words, phones = ca.io.read_words("story.TextGrid"), ca.io.read_phones("story.TextGrid")
# signal = ...  # high gamma: see raw_to_high_gamma.py
# electrodes = ca.io.read_electrodes("electrodes.tsv")  # with a column "patient"
# electrodes["label"] = ca.anatomy.label_electrodes(electrodes).subregion
# ```
#
# ## Figure 1A: the regions
#
# Heschl's gyrus (HG) and the planum temporale (PT) lie inside the Sylvian fissure, behind the
# superior temporal gyrus (STG) as seen from the side. So we inflate the cortex, and zoom in.

# %%
REGIONS = ["pmHG", "alHG", "PT", "mSTG", "pSTG", "aSTG", "IFG"]
fsaverage = fetch_surf_fsaverage("fsaverage5")  # comes with nilearn
sides = ["left", "right"]
cortex = pd.concat([ca.anatomy.read_surface(fsaverage[f"pial_{side}"]) for side in sides])
cortex["label"] = ca.anatomy.label_electrodes(cortex, space="fsaverage").subregion
cortex = cortex[cortex.label.isin(REGIONS)].astype({"label": pd.CategoricalDtype(REGIONS)})
heschl = cortex[cortex.label.isin(["pmHG", "alHG"])]


def sylvian_maps(table, values, axes, title, **style):
    """Draw the table on each hemisphere, with Heschl's gyrus in white beneath it."""
    for ax, side, limits in zip(axes, sides, [(-76, 42), (-42, 76)], strict=True):
        view = {"views": side, "inflated": True, "ax": ax}
        ca.plotting.surface_brain(heschl, size=90, legend=False, **view)
        ax.collections[-1].set(color="white")
        ca.plotting.surface_brain(table, values, size=36, legend=side == "right", **view, **style)
        ax.set(xlim=limits, ylim=(-56, 22), title=f"{title}, {side}")
        for letter in list(ax.texts):
            letter.remove()


figure = plt.figure("Figure 1", figsize=(14, 9), layout="constrained")
maps, plots = figure.subfigures(1, 2, width_ratios=[2, 1])
first = dict(zip("ABF", maps.subplots(3, 2), strict=True))
first["E"], first["G"] = plots.subplots(2)
sylvian_maps(cortex, "label", first["A"], "A  Regions")

# %% [markdown]
# ## Figure 1B: electrodes that respond to speech
#
# The sample's pauses are short. With trials that follow a second of silence, pass their onsets and
# leave `baseline` as it is. As in the paper, we go on with the responsive electrodes of auditory
# cortex and IFG. Each moves to the nearest cortex of its own region, or a millimetre could put it
# on the wrong bank of the fissure.

# %%
starts = ca.transcripts.find_speech(audio, margin=0).onset[1:]
speech_test = ca.stats.responsive_electrodes(signal, starts, baseline=(-0.2, 0))
electrodes["responsive"] = speech_test.responsive
electrodes = pd.concat(
    ca.anatomy.project_electrodes(rows, cortex[cortex.label == region], max_distance=20)
    for region, rows in electrodes[electrodes.label.isin(REGIONS)].groupby("label")
).astype({"label": cortex.label.dtype})
sylvian_maps(electrodes, "label", first["B"], "B  Responsive", significant="responsive")

electrodes = electrodes[electrodes.responsive]
signal = signal[:, list(electrodes.name)]

# %% [markdown]
# ## Figure 1C to G: each electrode's best layer
#
# The model has six LSTMs that hear the audio, T1 to T6, and one, P, that reads what the model has
# written so far. All are causal. It spells as it hears, and often wrongly.

# %%
model = ca.rnnt.load_model("small-english")
print(ca.rnnt.transcribe(audio[: 12 * sample.fs], model=model))

timing = {"fs_out": signal.fs, "n_times": len(signal)}
layers = ca.rnnt.activations(audio, model=model, **timing)
baseline = ca.acoustics.spectrogram_baseline(audio, **timing)

lags = np.arange(-4, 10) * 0.04  # by default -0.2 to 0.6 s in steps of 0.02, and ten folds
mapping = ca.regression.encode_layers(layers, signal, baseline=baseline, lags=lags, folds=3)
electrodes = ca.regression.electrode_table(mapping, electrodes)
fractions = ca.regression.layer_fractions(mapping, electrodes.label, normalize="max")

ca.plotting.scatter(electrodes, "baseline_r", "best_r", "best_layer", diagonal=True, ax=first["E"])
sylvian_maps(electrodes, "best_layer", first["F"], "F  Best layer")
ca.plotting.heat_map(fractions, label="Fraction of electrodes / row maximum", ax=first["G"])
first["E"].set_title("E  Best layer against the spectrogram")
first["G"].set_title("G  Layers by region")
figure  # noqa: B018

# %% [markdown]
# ## Do deeper layers lie further downstream?
#
# Each patient counts once in these tests, and electrodes are compared at equal strength. An
# electrode's latency is the peak of its response to the spectrogram.
#
# The features are those of Figure 2. The paper's semantic density comes from the English Lexicon
# Project, which we may not bundle: with its table, use `density = ca.io.read_elp("elp.csv")`. Our
# stand-in is a word's mean similarity to its 20 nearest neighbours in GPT-2's vocabulary.

# %%
GPT2 = "openai-community/gpt2"
tokens = AutoTokenizer.from_pretrained(GPT2).get_vocab()
vectors = AutoModel.from_pretrained(GPT2).wte.weight.detach().numpy()
spelled = words.word.str.lower().str.strip(string.punctuation).unique()
known = [word for word in spelled if f"Ġ{word}" in tokens]  # Ġ is the space before a word
similarity = cosine_similarity(vectors[[tokens[f"Ġ{word}"] for word in known]], vectors)
density = dict(zip(known, np.sort(similarity)[:, -21:-1].mean(axis=1), strict=True))

features = ca.linguistics.speech_features(
    audio, words, phones, semantic_density=density, n_mels=8, **timing
)

# %%
window = {"tmin": -0.08, "tmax": 0.48, "folds": 5}
to_sound = ca.regression.fit_trf(features.groups["spectrogram"], signal, **window)

electrodes["latency"] = ca.regression.peak_latency(to_sound)
electrodes["distance"] = ca.anatomy.distance_from(electrodes, cortex, "pmHG")
measures = electrodes[["improvement", "latency", "distance"]]
downstream = ca.stats.depth_correlations(mapping, measures, patients=electrodes.patient)
hemispheres = ca.stats.hemisphere_test(
    mapping, electrodes.hemisphere, regions=electrodes.label, patients=electrodes.patient
)
print(downstream.round(4), hemispheres.round(3), sep="\n\n")

figure, (left, right) = plt.subplots(1, 2, num="Depth", figsize=(9, 3.5), layout="constrained")
ca.plotting.scatter(electrodes, "depth", "distance", "hemisphere", ax=left)
ca.plotting.scatter(electrodes, "depth", "latency", "hemisphere", ax=right)

# %% [markdown]
# ## Figure 2: which features do units and electrodes encode, and when?
#
# Each linguistic feature is replaced in turn by shuffled controls. The paper used 100 shuffles,
# every unit and half an hour of speech, and so had the power to find far weaker effects.

# %%
units = np.hstack([layer[:, :16] for layer in layers.values()])
systems = {"model": (units, np.repeat(list(layers), 16)), "brain": (signal, electrodes.label)}

figure, axes = plt.subplots(1, 3, num="Figure 2", figsize=(14, 3.5), layout="constrained")
encoded, mean_t, latencies = {}, {}, {}
for ax, panel, (name, (response, groups)) in zip(axes, "BC", systems.items(), strict=False):
    trf = ca.regression.fit_trf(features.groups, response, **window)
    test = ca.regression.shuffle_test(
        features.groups, response, features.controls, n_shuffles=20, **window
    )
    encoded[name] = ca.stats.group_means(test.significant, groups, rows=test.features)
    mean_t[name] = ca.stats.group_means(test.t, groups, rows=test.features)
    latencies[name] = ca.regression.feature_latencies(trf, test)
    ca.plotting.heat_map(encoded[name], limits=(0, 1), label="Fraction significant", ax=ax)
    ax.set_title(f"{panel}  The {name}")
ca.plotting.latencies(latencies, ax=axes[-1]).set_title("D  Order", loc="left")

# %% [markdown]
# ## Figure S1: the same with no threshold
#
# The paper divides each row of mean t by its sum. But t is signed, and for a feature that nothing
# encodes the sum is near zero, which turns noise into large shares. We show the means themselves.
# The colours stop at t = 13: with 20 shuffles, about three standard deviations of the controls.

# %%
figure, axes = plt.subplots(1, 2, num="Figure S1", figsize=(11, 3.5), layout="constrained")
for ax, (name, means) in zip(axes, mean_t.items(), strict=True):
    ca.plotting.heat_map(means, limits=(-13, 13), label="Mean t", ax=ax).set_title(f"The {name}")

# %% [markdown]
# ## Figure 3: what can be read from each layer, and when?
#
# Features are read at lags from the centres of phones and of words. Because the tables name each
# word, no word is both trained and tested on, and a layer cannot score by telling words apart. A
# row is grey if no layer beats the spectrogram.

# %%
gpt2 = ca.embeddings.causal_lm(words, model=GPT2, stride=64)  # the paper used all of GPT-2 XL
of_phones = features.phones[["pitch", "phoneme", "phonotactics", "surprisal", "entropy"]]
of_words = {**features.words[["frequency", "semantic"]], "GPT-2": gpt2[:, :64]}


def decode(layers):
    lags = [0, 0.04, 0.08, 0.12, 0.16, 0.24, 0.36, 0.48]  # by default 15, and ten folds
    options = {"baseline": baseline, "lags": lags, "folds": 3}
    return [
        ca.regression.decode_layers(layers, of_phones, features.phones, **options),
        ca.regression.decode_layers(layers, of_words, features.words, **options),
    ]


trained = decode(layers)
relative = pd.concat(map(ca.regression.relative_scores, trained))

scale = {"limits": (-1, 1), "label": "Baseline 0, best layer 1"}
figure, (left, right) = plt.subplots(1, 2, num="Figure 3", figsize=(12, 4), layout="constrained")
ca.plotting.heat_map(relative, **scale, ax=left).set_title("B  Decoding by layer")
ca.plotting.decoding(trained, ax=right).set_title("C  Best layer and lag")

# %% [markdown]
# ## Figure 4: does it take training?
#
# The control is the same network with random weights. As in the paper it has no P: it cannot
# transcribe, and a P that read the trained model's text would be no blank control. The paper's
# models here are bidirectional, and it also compares one trained on French (B and E).

# %%
encoder = [name for name in layers if name != "P"]
control = ca.rnnt.activations(
    audio, model=ca.rnnt.Transducer(model.config), layer=encoder, **timing
)
compared = pd.concat(
    ca.regression.relative_scores({"trained": one, "untrained": other})
    for one, other in zip(trained, decode(control), strict=True)
)
similarities = {"D  Trained": ca.stats.cka(layers), "F  Untrained": ca.stats.cka(layers, control)}

figure, fourth = plt.subplot_mosaic("AA;DF", num="Figure 4", figsize=(10, 8), layout="constrained")
ca.plotting.heat_map(compared, **scale, ax=fourth["A"]).set_title("A, C  Decoding")
for title, alignment in similarities.items():
    ca.plotting.heat_map(alignment, ax=fourth[title[0]]).set(title=title, ylabel="Trained")
plt.show()
