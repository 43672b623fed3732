"""One patient from the raw files to shift tests, beside MNE, transformers and scikit-learn.

The speech is the bundled sample, six times over. The recording is simulated, and a fifth of its
electrodes follow the loudness. Each peer is timed on a sample and scaled. The peers are spared
reading the stimulus, loading the models and the shifts, each of which would be another fit.
"""

import tempfile
from functools import partial
from pathlib import Path

import edfio
import mne
import numpy as np
import pandas as pd
import soundfile
import torch
import transformers
from bench_embeddings import WHISPER
from bench_preprocessing import FS, MNE_CHANNELS, lowest_r, mne_goldstein, simulated_minute
from bench_words import scikit_learn, window_means
from harness import report, timed
from scipy.signal import resample_poly

import cortalign as ca

MINUTES, N_WORDS, N_ELECTRODES, N_DRIVEN = 30, 5000, 100, 20
GPT2, GPT2_LAYER, CONTEXT = "openai-community/gpt2", 8, 512
PEER_WORDS = np.arange(1000, 1600, 100)  # all have a full context
QUIET = {"progress": False}


def write_patient(folder):
    sample, seconds = ca.datasets.load_sample(), 60 * MINUTES
    # Made for 43 kHz and played at 44.1, the sample is just fast enough for so many words.
    made_for, fs = 43_000, 44_100
    audio = np.resize(resample_poly(sample.audio, made_for, sample.fs), seconds * fs)
    soundfile.write(folder / "story.wav", audio, fs)
    repeat, row = np.divmod(np.arange(N_WORDS), len(sample.words))
    words, times = sample.words.take(row), ["onset", "offset"]
    starts = repeat[:, np.newaxis] * len(sample.audio) / sample.fs
    words[times] = (words[times] + starts) * made_for / fs
    words.to_csv(folder / "story.csv", index=False)

    loudness = np.roll(audio.reshape(100 * seconds, -1).std(axis=1), 10)
    gain = np.repeat(30 * loudness / loudness.std(), FS // 100)
    minute, rng = simulated_minute(N_ELECTRODES).T.astype(np.int16), np.random.default_rng(0)
    limits, channels = (-32768, 32767), []
    for channel in range(N_ELECTRODES):
        values = minute[(channel + np.arange(MINUTES)) % N_ELECTRODES].ravel()
        if channel < N_DRIVEN:
            values += (gain * rng.standard_normal(len(gain), np.float32)).astype(np.int16)
        channels.append(
            edfio.EdfSignal.from_digital(
                values, FS, label=f"G{channel + 1}", physical_dimension="uV", physical_range=limits
            )
        )
    edfio.Edf(channels).write(folder / "patient.edf")


def study(folder):
    """Return each step, timed, as a user would write it."""
    steps = {}

    def step(name, function, *arguments, **options):
        steps[name] = timed(partial(function, *arguments, **options))
        return steps[name].value

    def read():
        recording = ca.io.read_recording(folder / "patient.edf")
        audio, fs = ca.io.read_audio(folder / "story.wav")
        return recording, audio, fs, ca.io.read_words(folder / "story.csv")

    recording, audio, fs, words = step("reading", read)
    preprocess, embeddings = ca.preprocessing.preprocess_goldstein, ca.embeddings
    gamma = step("preprocessing", preprocess, recording, line_freq=60, **QUIET)
    step("speech", embeddings.whisper_speech, audio, words, fs=fs, stride=10, **QUIET)
    step("language", embeddings.whisper_language, words, stride=10, **QUIET)
    step("GPT-2", embeddings.causal_lm, words, layer=GPT2_LAYER, stride=64, **QUIET)
    for name in ("speech", "language", "GPT-2"):
        inputs = steps[name].value, gamma, words
        step(f"{name} test", ca.regression.shift_test, *inputs, stride=0.1, **QUIET)
    return steps


def mne_peer(folder):
    def chain():
        raw = mne.io.read_raw_edf(folder / "patient.edf", verbose="error")
        signal = raw.get_data(np.arange(MNE_CHANNELS)).T
        return signal, mne_goldstein(signal)

    mne.set_log_level("error")
    peer = timed(chain)
    signal, theirs = peer.value
    ours = ca.preprocessing.preprocess_goldstein(signal, fs=FS, line_freq=60, **QUIET)
    agreement = f"r of at least {lowest_r(ours, theirs):.3f} on {MNE_CHANNELS} channels"
    return peer.seconds * N_ELECTRODES / MNE_CHANNELS, agreement


def transformers_peers(audio, fs, words):
    """Return, for each embedding, the function from a word's row to its features."""
    whisper, gpt2 = (transformers.AutoModel.from_pretrained(name) for name in (WHISPER, GPT2))
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    tokenizers = {
        name: transformers.AutoTokenizer.from_pretrained(name) for name in (WHISPER, GPT2)
    }
    for block in whisper.decoder.layers:
        block.encoder_attn.out_proj.register_forward_pre_hook(lambda _, heads: 0 * heads[0])

    def ids(name, text):
        return tokenizers[name](" " + " ".join(text), add_special_tokens=False)["input_ids"]

    def speech(row):
        stop = round((words.onset[row] + 0.2325) * fs)
        window = resample_poly(audio[stop - 30 * fs : stop], 16_000, fs)
        mel = extractor(window, sampling_rate=16_000, return_tensors="pt")
        return whisper.encoder(mel.input_features).last_hidden_state[0, -10:].ravel()

    def language(row):
        text = words.word[words.onset.between(words.offset[row] - 30, words.onset[row])]
        opening = ["<|startoftranscript|>", "<|notimestamps|>"]
        window = tokenizers[WHISPER].convert_tokens_to_ids(opening) + ids(WHISPER, text)
        options = {"encoder_hidden_states": torch.zeros(1, 1, 384), "output_hidden_states": True}
        return whisper.decoder(torch.tensor([window]), **options).hidden_states[3][0, -1]

    def causal(row):
        text = ids(GPT2, words.word[row - CONTEXT : row + 1])[1 - CONTEXT :]
        window = torch.tensor([[gpt2.config.bos_token_id, *text]])
        states = gpt2(window, use_cache=False, output_hidden_states=True).hidden_states
        return states[GPT2_LAYER][0, -1]

    return {"speech": speech, "language": language, "GPT-2": causal}


@torch.inference_mode()
def embedding_peer(embed, features):
    embed(PEER_WORDS[0])  # the first pass pays for setting up
    peer = timed(lambda: np.array([embed(row).numpy() for row in PEER_WORDS]))
    mean = np.asarray(features).mean(axis=0)
    r = np.corrcoef(np.ravel(peer.value - mean), np.ravel(features[PEER_WORDS] - mean))[0, 1]
    return peer.seconds * N_WORDS / len(PEER_WORDS), f"r {r:.3f} on {len(PEER_WORDS)} words"


def encoding_peer(features, gamma, words, test):
    """One fit, of which a middle fold is timed. The signal's missing ends are filled with zeros."""
    used, gamma = test.fold >= 0, np.nan_to_num(np.asarray(gamma))
    epochs = timed(partial(window_means, gamma, words.onset.to_numpy()[used]))
    peer = timed(
        partial(scikit_learn, np.array(features[used]), epochs.value, test.fold[used], [5])
    )
    ours, theirs = (
        r.reshape(-1, N_ELECTRODES)[:, :N_DRIVEN].max(axis=0).mean()
        for r in (test.encoding.fold_r[5], peer.value)
    )
    agreement = (
        f"peak r {ours:.3f} against {theirs:.3f}; found {test.significant[:N_DRIVEN].sum()} of "
        f"{N_DRIVEN} driven and {test.significant[N_DRIVEN:].sum()} others"
    )
    return epochs.seconds + 10 * peer.seconds, agreement


def bench_end_to_end():
    with tempfile.TemporaryDirectory() as name:
        write_patient(Path(name))
        whole = timed(partial(study, Path(name)))
        peers = {"preprocessing": mne_peer(Path(name))}
    steps = whole.value
    (_, audio, fs, words), gamma = steps["reading"].value, steps["preprocessing"].value
    for name, embed in transformers_peers(audio, fs, words).items():
        features, test = steps[name].value, steps[f"{name} test"].value
        peers[name] = embedding_peer(embed, features)
        peers[f"{name} test"] = encoding_peer(features, gamma, words, test)
        whole_test = timed(partial(ca.regression.shift_test, features, gamma, words, **QUIET))
        n_changed = np.count_nonzero(whole_test.value.significant != test.significant)
        print(f"{name} test at every lag: {whole_test.seconds:.1f} s; {n_changed} verdicts differ")
    table = pd.DataFrame(peers, index=["peer", "answers"]).T.reindex(steps)
    table.insert(0, "seconds", [step.seconds for step in steps.values()])
    table.insert(1, "percent", 100 * table.seconds / whole.seconds)
    report(
        f"End to end: {MINUTES} min at {FS} Hz, {len(words):,} words, {N_ELECTRODES} electrodes",
        whole,
        "MNE, transformers and scikit-learn, with no test,",
        table.peer.sum(),
        target=None,
        agreement="by step\n" + table.to_string(float_format="{:.1f}".format, na_rep=""),
    )
