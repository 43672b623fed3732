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
# # From raw files to high gamma
#
# This tutorial starts with what a study leaves on disk: a recording, a sound file and a transcript.
# It ends with clean high gamma and words on one clock, which is where the other tutorials start.
#
# Run it as a script, or open it in Jupyter with jupytext installed. It needs the `recordings`
# extra, and downloads nothing.
#
# ## Make the files
#
# The speech is the bundled sample. The recording is **simulated**, with the usual faults: line
# noise, spikes, a loose electrode, an EKG, and a microphone channel on a clock of its own. High
# gamma follows the speech on G1 to G4.

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import soundfile

import cortalign as ca

folder = Path(tempfile.mkdtemp(prefix="cortalign-"))
sample = ca.datasets.load_sample()
simulated = ca.datasets.simulate_recording(sample.audio)

simulated.to_mne().save(folder / "patient_raw.fif", verbose=False)
soundfile.write(folder / "story.wav", sample.audio, sample.fs)
ca.io.write_textgrid(folder / "story.TextGrid", sample.words, sample.phones)

# %% [markdown]
# ## Read them
#
# **For your own data**, start here and change this cell. The recording may be EDF, BrainVision,
# FIF, BIDS, NWB or MATLAB. If your transcript has no times, `ca.transcripts.force_align` adds them.

# %%
recording = ca.io.read_recording(folder / "patient_raw.fif")
audio, _ = ca.io.read_audio(folder / "story.wav")
words = ca.io.read_words(folder / "story.TextGrid")
microphone, _ = recording.channel("DC1")
line_freq = 60  # 50 in most of the world

print(recording)

# %% [markdown]
# ## Look for faults
#
# The reader has set the EKG and the microphone aside. Review what else looks wrong: both results
# are tables that you can edit. In the picture G32 is loose, and G5 and G6 have spikes.

# %%
bad_channels = ca.preprocessing.find_bad_channels(recording)
bad_stretches = ca.preprocessing.find_bad_stretches(recording)
print(bad_channels, bad_stretches, sep="\n\n")

without_hum = ca.preprocessing.remove_line_noise(recording, line_freq=line_freq)

figure, (left, right) = plt.subplots(1, 2, num="Faults", figsize=(11, 3.8), layout="constrained")
ca.plotting.signal_quality(
    recording, bad_channels=bad_channels, bad_stretches=bad_stretches, ax=left
)
ca.plotting.spectra({"raw": recording, "line noise removed": without_hum}, ax=right)

# %% [markdown]
# ## Extract high gamma
#
# One call masks the bad data and the spikes, removes line noise, subtracts the common average and
# takes the z-scored power at 75 to 200 Hz, at 100 Hz. `preprocess_keshishian` is the other paper's
# chain. A bad channel keeps its column, as NaN, so we leave it out when reading.

# %%
recording = ca.io.read_recording(folder / "patient_raw.fif", drop=bad_channels.electrode)
gamma = ca.preprocessing.preprocess_goldstein(recording, line_freq=line_freq)
print(gamma.shape)

# %% [markdown]
# ## Put the speech on the recording's clock
#
# The amplifier started before the sound file, and its clock runs a little fast. Keep both sets of
# times: a model that reads the audio needs `words`, and a fit to the signal needs `recorded_words`.

# %%
sync = ca.transcripts.synchronize(audio, microphone)
recorded_words = sync.to_recording(words)
recorded_audio = sync.audio_to_recording(audio)

print(sync, f"Planted: offset {simulated.offset} s, drift {simulated.drift} ppm", sep="\n")

# %% [markdown]
# ## Check that the brain heard it
#
# Which electrodes are more active after speech starts than in the pause before it? The sample's
# pauses are short; with trials that follow a second of silence, leave `baseline` as it is. Then a
# temporal response function shows how each electrode follows the loudness of the speech.

# %%
starts = ca.transcripts.find_speech(recorded_audio, margin=0)
responsive = ca.stats.responsive_electrodes(gamma, starts, baseline=(-0.2, 0))

loudness = ca.acoustics.envelope(recorded_audio, n_times=len(gamma))
trf = ca.regression.fit_trf(loudness, gamma, tmin=-0.1, tmax=0.4)

table = responsive.to_frame().assign(r=trf.r, latency=ca.regression.peak_latency(trf))
print(table[table.responsive].round(3), f"Planted latencies: {simulated.latency[:4]}", sep="\n")

figure, (left, right) = plt.subplots(1, 2, num="Checks", figsize=(11, 3.8), layout="constrained")
ca.plotting.sync(sync, ax=left)
ca.plotting.trf_weights(trf, electrodes=responsive.responsive, ax=right)
plt.show()

# %% [markdown]
# `gamma` and `recorded_words` are ready for `goldstein.py`, and `gamma` and `recorded_audio`
# for `keshishian.py`.
