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
# `pitch` and `lexicon` extras, and downloads `whisper-tiny.en`. To finish in about a minute it uses
# a lower rate and fewer lags, folds, shuffles and units than a study should; the comments say what
# to restore.
#
# ## The data
#
# Eight **simulated** patients hear the bundled story. Near primary cortex their electrodes follow
# the sound, further out the phonemes, and furthest the rarity of words, each later than the last.
# No model was used to make them, so the analysis has to find which layers fit them.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import cortalign as ca

fs = 25  # the paper used 100 Hz
sample = ca.datasets.load_sample()
audio, audio_fs, words, phones = sample.audio, sample.fs, sample.words, sample.phones
patients = ca.datasets.simulate_listeners(audio, words, phones, fs=audio_fs, fs_out=fs)

signal = pd.concat(patients.signals.values(), axis=1)
electrodes = patients.to_frame()

# %% [markdown]
# **For your own data**, replace that cell. Everyone heard the same speech, so `signal` has all
# patients' electrodes side by side, on the audio's clock, and `electrodes` has a row for each, in
# the same order. The library's functions also take a list with an item per trial; the few lines
# here that index an array then need a loop.
#
# ```python
# audio, audio_fs = ca.io.read_audio("story.wav")
# words, phones = ca.io.read_words("story.TextGrid"), ca.io.read_phones("story.TextGrid")
# signal = pd.DataFrame(gamma, columns=names)  # see raw_to_high_gamma.py
# electrodes = ca.io.read_electrodes("electrodes.tsv")  # with a column "patient"
# ```
#
# ## Figure 1B: electrodes that respond to speech
#
# The sample's pauses are short. With trials that follow a second of silence, pass their onsets and
# leave `baseline` as it is. As in the paper, we go on with the responsive electrodes of auditory
# cortex and IFG.

# %%
starts = ca.transcripts.find_speech(audio, fs=audio_fs, margin=0).onset[1:]
responsive = ca.stats.responsive_electrodes(signal, starts, fs=fs, baseline=(-0.2, 0)).responsive

figure, first = plt.subplot_mosaic(
    "BF;EG", num="Figure 1", figsize=(11, 6), height_ratios=[2, 3], layout="constrained"
)
ca.plotting.glass_brain(electrodes.assign(significant=responsive), "label", ax=first["B"])

electrodes = electrodes[responsive & (electrodes.label != "occipital")]
signal = signal[electrodes.name]

# %% [markdown]
# ## Figure 1E to G: each electrode's best layer
#
# The paper's RNN-Transducer is not public, so we use Whisper's encoder. Unlike the paper's model it
# hears ahead, so its lags say nothing about who leads whom. For a causal transducer, train one with
# `train_rnnt.py` and change the first line:
#
# ```python
# layers = ca.rnnt.activations(audio, model=ca.rnnt.load_model("english"), **timing)
# ```

# %%
timing = {"fs": audio_fs, "fs_out": fs, "n_times": len(signal)}
layers = ca.embeddings.speech_layers(audio, **timing)
baseline = ca.acoustics.spectrogram_baseline(audio, **timing)

lags = np.arange(-2, 12) * 0.04  # by default -0.2 to 0.6 s in steps of 0.02, and ten folds
mapping = ca.regression.encode_layers(layers, signal, fs=fs, baseline=baseline, lags=lags, folds=5)
electrodes = electrodes.merge(mapping.to_frame(), left_on="name", right_on="electrode")
fractions = ca.regression.layer_fractions(mapping, electrodes.label, normalize="max")

ca.plotting.scatter(electrodes, "baseline_r", "best_r", "best_layer", diagonal=True, ax=first["E"])
ca.plotting.glass_brain(electrodes, "best_layer", ax=first["F"])
ca.plotting.heat_map(fractions, label="Fraction of electrodes / row maximum", ax=first["G"])
figure  # noqa: B018

# %% [markdown]
# ## Do deeper layers lie further downstream?
#
# Each patient counts once in these tests. An electrode's latency is the peak of its response to the
# spectrogram. With a FreeSurfer cortex at hand, pass it to `distance_from` as the second argument.

# %%
features = ca.linguistics.speech_features(audio, words, phones, n_mels=8, **timing)
window = {"fs": fs, "tmin": -0.08, "tmax": 0.48, "folds": 5}
to_sound = ca.regression.fit_trf(features.groups["spectrogram"], signal, **window)

electrodes["latency"] = ca.regression.peak_latency(to_sound)
electrodes["distance"] = ca.anatomy.distance_from(electrodes, electrodes, "pmHG")
measures = electrodes[["improvement", "latency", "distance"]]
downstream = ca.stats.depth_correlations(electrodes, measures, patients=electrodes.patient)
sides = ca.stats.hemisphere_test(
    electrodes, electrodes.hemisphere, regions=electrodes.label, patients=electrodes.patient
)
print(downstream.round(4), sides.round(3), sep="\n\n")

figure, (left, right) = plt.subplots(1, 2, num="Depth", figsize=(9, 3.5), layout="constrained")
ca.plotting.scatter(electrodes, "depth", "distance", "hemisphere", ax=left)
ca.plotting.scatter(electrodes, "depth", "latency", "hemisphere", ax=right)

# %% [markdown]
# ## Figure 2: which features do electrodes and units encode, and when?
#
# Each linguistic feature is replaced in turn by shuffled controls. The paper used 100 shuffles,
# every unit, and semantic density too: pass `semantic_density=ca.io.read_elp("elp.csv")` above.

# %%
units = np.hstack([layer[:, :16] for layer in layers.values()])
systems = {"brain": (signal, electrodes.label), "model": (units, np.repeat(list(layers), 16))}

figure, axes = plt.subplots(1, 3, num="Figure 2", figsize=(13, 3.5), layout="constrained")
encoded, mean_t, latencies = {}, {}, {}
for ax, (name, (response, groups)) in zip(axes, systems.items(), strict=False):
    trf = ca.regression.fit_trf(features.groups, response, **window)
    test = ca.regression.shuffle_test(
        features.groups, response, features.controls, n_shuffles=20, **window
    )
    encoded[name] = ca.stats.group_means(test.significant, groups, rows=test.features)
    mean_t[name] = ca.stats.group_means(test.t, groups, rows=test.features, normalize="sum")
    latencies[name] = ca.regression.feature_latencies(trf, test)
    ca.plotting.heat_map(encoded[name], label="Fraction significant", ax=ax).set_title(name)
ca.plotting.latencies(latencies, ax=axes[-1])

# %% [markdown]
# ## Figure S1: the same with no threshold
#
# Each row of mean t is divided by the sum of its sizes, since t is signed and a plain sum can come
# near zero. A feature that is nowhere clearly above its controls is left blank.

# %%
figure, axes = plt.subplots(1, 2, num="Figure S1", figsize=(10, 3.5), layout="constrained")
for ax, (name, shares) in zip(axes, mean_t.items(), strict=True):
    ca.plotting.heat_map(shares, limits=(-1, 1), label="Share of mean t", ax=ax).set_title(name)

# %% [markdown]
# ## Figures 3 and 4: what can be read from each layer, and does it take training?
#
# Features are read at the centres of phones and of words. The control is the same network with
# random weights. Whisper hears ahead, so every feature is read best at once; a causal model takes
# longer for words. The paper also decodes GPT-2's embeddings, and compares a model of French.

# %%
untrained = ca.embeddings.untrained("openai/whisper-tiny.en")
control = ca.embeddings.speech_layers(audio, model=untrained, **timing)
models = {"trained": layers, "untrained": control}

options = {"fs": fs, "baseline": baseline, "lags": [0, 0.08], "folds": 5}  # by default 15 lags
decodings = [
    {
        name: ca.regression.decode_layers(own, table[targets], table.centre, **options)
        for name, own in models.items()
    }
    for table, targets in [
        (features.phones, ["pitch", "phoneme", "phonotactics", "surprisal", "entropy"]),
        (features.words, ["frequency"]),
    ]
]
relative = pd.concat(map(ca.regression.relative_scores, decodings))

figure, axes = plt.subplots(2, 2, num="Figures 3 and 4", figsize=(12, 7), layout="constrained")
ca.plotting.heat_map(relative, limits=(-1, 1), label="Baseline 0, best layer 1", ax=axes[0, 0])
ca.plotting.decoding([by_model["trained"] for by_model in decodings], ax=axes[0, 1])
for ax, (name, own) in zip(axes[1], models.items(), strict=True):
    ca.plotting.heat_map(ca.stats.cka(layers, own), ax=ax).set(xlabel=name, ylabel="trained")
plt.show()
