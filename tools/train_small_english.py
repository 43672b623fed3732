"""Train the transducer that ships as "small-english". Its model card describes the method.

    python -m nltk.downloader gutenberg inaugural
    python tools/train_small_english.py LibriSpeech/test-clean work --minutes 80

The model is written to work/small-english after every epoch; run the same line again to resume.
The learning rate follows the clock, so two runs give similar models but not the same weights.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from nltk.corpus import gutenberg, inaugural
from sklearn.decomposition import PCA
from spliced_speech import Recordings, aligned_phones, monologue, phrases_of
from torch import nn
from torch.nn import functional
from transformers import WhisperFeatureExtractor, WhisperModel

import cortalign as ca
from cortalign.embeddings.loading import seeded_torch
from cortalign.rnnt.alphabets import BLANK, encode_text
from cortalign.rnnt.batches import mask_features
from cortalign.rnnt.checkpoints import RunFolder
from cortalign.rnnt.corpus import cache_spectrograms
from cortalign.rnnt.frontend import MEL_RATE, normalised_features, stack_pairs
from cortalign.rnnt.loss import lattice_loss
from cortalign.rnnt.model import padded_batch, round_up
from cortalign.rnnt.recipe import autocast, make_optimizers, update_weights
from cortalign.rnnt.team import Team

DEVELOPMENT_SPEAKERS = ["237", "260", "1580", "2830"]
TEST_SPEAKERS = ["1089", "1995", "2300", "3729"]
AUTHORS = ("austen", "bryant", "burgess", "chesterton", "edgeworth", "melville")
TEACHER, TEACHER_UNITS = "openai/whisper-base", 64

CONFIG = ca.rnnt.TransducerConfig(
    alphabet=" 'abcdefghijklmnopqrstuvwxyz",
    encoder_units=256,
    prediction_units=512,
    joint_units=192,
    residual=True,
)
RECIPE = ca.rnnt.Recipe(learning_rate=4e-3, weight_decay=0.1, precision="bfloat16")
LOSS_WEIGHTS = {"transducer": 1.0, "ctc": 0.3, "next_character": 0.2, "phone": 0.6, "teacher": 1.0}
CPU = torch.device("cpu")

# A step takes one chunk of each stream. The LSTMs' state carries over, so that the model learns to
# listen for longer than any clip lasts. Lengths and delays are in frames of 20 ms.
N_STREAMS, CHUNK, CHUNKS_PER_ROUND, ROUNDS_PER_EPOCH = 32, 192, 6, 25
RESTART_CHANCE = 0.6  # of a stream beginning a round with no state
EARLIEST, LATEST = 4, 17  # how long after its sound a character may be written
TARGET_DELAY = 5  # of the phones and the teacher's features, which depend on what follows
CONTEXT = 12  # characters that P reads before those of the chunk
TYPO_CHANCE = 0.05  # P will have to read the model's own mistakes


class Chunk(NamedTuple):
    inputs: np.ndarray  # (CHUNK, 240)
    labels: np.ndarray  # the characters to write
    label_frames: np.ndarray  # when each was said, from the start of the chunk
    sources: np.ndarray  # for each frame, the frame of the recordings that it should describe
    text: np.ndarray  # what P reads: some context, then the labels and what follows them
    n_context: int


class Pupil(ca.rnnt.Transducer):
    """The transducer, with the outputs and the state that only training needs."""

    def __init__(self, n_phones):
        super().__init__(CONFIG)
        with seeded_torch(1):
            self.next_character = nn.Linear(CONFIG.prediction_units, len(CONFIG.alphabet) + 1)
            # make_optimizers knows the encoder's output layers by this prefix.
            self.ctc_output_phones = nn.Linear(CONFIG.encoder_units, n_phones)
            self.ctc_output_teacher = nn.Linear(CONFIG.encoder_units, TEACHER_UNITS)
        self.heard = torch.zeros(CONFIG.encoder_layers, 2, 1, N_STREAMS, CONFIG.encoder_units)
        self.read = torch.zeros(2, 1, N_STREAMS, CONFIG.prediction_units)

    def listen(self, inputs):
        """Return the last encoder layer, going on from the chunk before."""
        for depth, layer in enumerate(self.encoder):
            inputs, state = layer(inputs, tuple(self.heard[depth].clone()))
            self.heard[depth] = torch.stack(state).detach()
        return inputs

    def read_along(self, chunks, width):
        """Return P before each chunk's first label and after each: (streams, width, units)."""
        length = CONTEXT + width
        text = np.stack([np.pad(chunk.text, (0, length), "wrap")[:length] for chunk in chunks])
        text = torch.from_numpy(text)
        typos = (torch.rand(text.shape) < TYPO_CHANCE) & (text != BLANK)
        # Another stream's state, since this one's has already read what is to be predicted.
        state = self.read.roll(1, 2) * (text[:, :1] != BLANK)
        text = text.where(~typos, text.roll(1, 0).clamp(min=1))
        predicted, state = self.predictor(self.embedding(text), tuple(state))
        self.read = torch.stack(state).detach().float()
        firsts = torch.tensor([length * row + chunk.n_context for row, chunk in enumerate(chunks)])
        places = firsts[:, None] + torch.arange(width)
        return predicted.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)

    def without_extras(self):
        model = ca.rnnt.Transducer(CONFIG)
        model.load_state_dict(self.state_dict(), strict=False)
        return model


@torch.inference_mode()
def teacher_features(paths, lengths):
    """Return principal components of Whisper's encoder for the clips end to end, at 100 Hz."""
    extractor = WhisperFeatureExtractor.from_pretrained(TEACHER)
    encoder = WhisperModel.from_pretrained(TEACHER).encoder
    fs, window = extractor.sampling_rate, extractor.n_samples
    clips = []
    for path, length in zip(paths, lengths, strict=True):
        clips.append(np.resize(ca.io.read_audio(path)[0], length * fs // MEL_RATE))
    audio = np.concatenate(clips, dtype=np.float32)
    windows = []
    for start in range(0, len(audio), window):
        inputs = extractor(audio[start : start + window], sampling_rate=fs, return_tensors="pt")
        with autocast(RECIPE, CPU):
            windows.append(encoder(inputs.input_features).last_hidden_state[0].float().numpy())
    windows = np.stack(windows)
    windows -= windows.mean(0)  # or the place in the window would be among the components
    frames = windows.reshape(-1, windows.shape[-1])
    pca = PCA(TEACHER_UNITS, svd_solver="covariance_eigh").fit(frames[::7])
    # Halfway to white, so that the first few components do not drown the rest.
    spread = pca.explained_variance_**0.5
    return (pca.transform(frames) / (spread * spread.mean()) ** 0.5).repeat(2, axis=0)


def prepare(corpus, work):
    """Return the training speakers' recordings, and the teacher's features for their frames."""
    clips = ca.rnnt.read_corpus(corpus)
    clips = clips[~clips.speaker.isin(TEST_SPEAKERS)].reset_index(drop=True)
    mels = cache_spectrograms(
        list(clips.audio), work / "spectrograms", Team(CPU), n_jobs=1, progress=False
    )
    clips = clips[~clips.speaker.isin(DEVELOPMENT_SPEAKERS)]
    rows = {Path(path).stem: row for row, path in clips.audio.items()}
    phones = aligned_phones(clips, work / "phones")
    recordings = Recordings({name: mels[row] for name, row in rows.items()}, phones)
    if not (work / "teacher.npy").exists():
        used = [rows[name] for name in recordings.clips]
        features = teacher_features(clips.audio[used], [mels.lengths[row] for row in used])
        np.save(work / "teacher.npy", features.astype(np.float16))
    return recordings, np.load(work / "teacher.npy")


def stream_chunks(recordings, phrases, restarts, rng):
    """Yield the chunks of one stream for one round."""
    n_frames = CHUNK * CHUNKS_PER_ROUND
    speech = monologue(recordings, phrases, 2 * n_frames, rng)
    # P reads one character before the first label: the end of some word, or at a restart the blank.
    text = encode_text("e" + speech.text + " a", CONFIG.alphabet, "The text")
    frames = (speech.times / 2).round().astype(int)
    if restarts:
        text, frames = np.append(BLANK, text[2:]), frames[1:]
    features = normalised_features(speech.mel)
    for block in np.split(features, CHUNKS_PER_ROUND):
        mask_features(block, rng)
    inputs, sources = stack_pairs(features), np.pad(speech.sources[::2], (TARGET_DELAY, 0))
    for start in range(0, n_frames, CHUNK):
        first, stop = np.searchsorted(frames + (EARLIEST + LATEST) // 2, [start, start + CHUNK])
        n_context = min(first, CONTEXT)
        yield Chunk(
            inputs=inputs[start : start + CHUNK],
            labels=text[first + 1 : stop + 1],
            label_frames=frames[first:stop] - start,
            sources=sources[start : start + CHUNK],
            text=text[first - n_context :],
            n_context=n_context,
        )


def epoch_batches(model, recordings, phrases, rng):
    """Yield a chunk of every stream, step by step, and clear the state of those that restart."""
    for number in range(ROUNDS_PER_EPOCH):
        restarts = (rng.random(N_STREAMS) < RESTART_CHANCE) | (number == 0)
        model.heard[:, :, :, restarts] = 0
        streams = [stream_chunks(recordings, phrases, each, rng) for each in restarts]
        yield from zip(*streams, strict=True)


def banded_loss(model, encoded, predicted, labels, n_labels, label_frames):
    """Return the transducer loss over the paths that write each label soon after its sound."""
    heard, written = model.acoustic_term(encoded), model.prediction_projection(predicted)
    width = written.shape[1]
    t, u = torch.arange(CHUNK)[:, None], torch.arange(width)
    earliest = functional.pad(label_frames + EARLIEST, (1, 0))
    latest = functional.pad(label_frames + LATEST, (0, 1)).where(u < n_labels[:, None], CHUNK)
    band = (earliest[:, None] <= t) & (t <= latest[:, None]) & (u <= n_labels[:, None, None])
    nodes = band.nonzero()
    stream, frame, place = functional.pad(nodes, (0, 0, 0, round_up(len(nodes), 4) - len(nodes))).T
    logits = model.joint(
        heard.flatten(0, 1).index_select(0, stream * CHUNK + frame),
        written.flatten(0, 1).index_select(0, stream * width + place),
    )
    following = functional.pad(labels, (0, 1))[stream, place]
    outputs = torch.stack([torch.full_like(following, BLANK), following], 1)
    scores = logits.float().log_softmax(-1).gather(1, outputs)[: len(nodes)]
    edges = torch.full((*band.shape, 2), -torch.inf).index_put(tuple(nodes.T), scores)
    n_frames = torch.full_like(n_labels, CHUNK)
    return lattice_loss(edges[:, :, : int(n_labels.max()) + 1], n_frames, n_labels).sum()


def losses(model, chunks, phones, teacher):
    """Return the losses of LOSS_WEIGHTS: the first three per character, the others per frame."""
    labels, n_labels = padded_batch([chunk.labels for chunk in chunks], 4, CPU)
    label_frames, _ = padded_batch([chunk.label_frames for chunk in chunks], 4, CPU)
    encoded = model.listen(torch.from_numpy(np.stack([chunk.inputs for chunk in chunks])))
    predicted = model.read_along(chunks, labels.shape[1] + 1)

    transducer = banded_loss(model, encoded, predicted, labels, n_labels, label_frames)
    log_probs = model.ctc_logits(encoded).float().log_softmax(-1).transpose(0, 1)
    n_frames = torch.full_like(n_labels, CHUNK)
    ctc = functional.ctc_loss(
        log_probs, labels, n_frames, n_labels, BLANK, reduction="sum", zero_infinity=True
    )
    guesses = model.next_character(predicted[:, :-1]).float().flatten(0, 1)
    frames = model.encoder_norm(encoded).flatten(0, 1)
    sources = np.concatenate([chunk.sources for chunk in chunks])
    return {
        "transducer": transducer / n_labels.sum(),
        "ctc": ctc / n_labels.sum(),
        "next_character": functional.cross_entropy(guesses, labels.flatten(), ignore_index=BLANK),
        "phone": functional.cross_entropy(
            model.ctc_output_phones(frames).float(), torch.from_numpy(phones[sources])
        ),
        "teacher": functional.mse_loss(
            model.ctc_output_teacher(frames).float(), torch.from_numpy(teacher[sources]).float()
        ),
    }


def train(recordings, teacher, phrases, work, minutes):
    model = Pupil(len(recordings.number))
    run = RunFolder(
        work / "run", {"audio": recordings.clips}, model, make_optimizers(model, RECIPE)
    )
    position = run.resume(lambda: False)
    spent = position.history[-1]["minutes"] if position.history else 0
    started = time.monotonic() - 60 * spent

    def done():
        return (time.monotonic() - started) / 60 / minutes

    while done() < 1:
        batches = epoch_batches(model, recordings, phrases, np.random.default_rng(position.epoch))
        position.batch, position.sums, cpu_before = 0, {}, time.process_time()
        with seeded_torch(position.epoch):
            for chunks in itertools.takewhile(lambda _: done() < 1, batches):
                model.zero_grad()
                with autocast(RECIPE, CPU):
                    parts = losses(model, chunks, recordings.frame_phone, teacher)
                sum(LOSS_WEIGHTS[name] * part for name, part in parts.items()).backward()
                update_weights(model, run.optimizers, RECIPE, min(done(), 1))
                position.advance(**{name: part.item() for name, part in parts.items()})
        position.epoch += 1
        position.history.append(
            {"minutes": done() * minutes, "cpu_seconds": time.process_time() - cpu_before}
            | {"steps": position.batch}
            | {name: total / position.batch for name, total in position.sums.items()}
        )
        run.save(position)
        ca.rnnt.save_model(
            work / "small-english", model.without_extras(), int8=True, overwrite=True
        )
        print({name: round(value, 3) for name, value in position.history[-1].items()}, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="LibriSpeech's test-clean folder")
    parser.add_argument("work", type=Path, help="for the prepared data, the run and the model")
    parser.add_argument("--minutes", type=float, default=80, help="of training, after preparation")
    arguments = parser.parse_args()
    recordings, teacher = prepare(arguments.corpus, arguments.work)
    books = [name for name in gutenberg.fileids() if name.startswith(AUTHORS)]
    phrases = phrases_of(gutenberg.raw(books) + inaugural.raw())
    train(recordings, teacher, phrases, arguments.work, arguments.minutes)


if __name__ == "__main__":
    main()
