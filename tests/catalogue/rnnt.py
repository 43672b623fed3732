"""Tiny transducers: their layers, their files and their training."""

import uuid
from functools import cache

import numpy as np
import pandas as pd
import soundfile

import cortalign as ca

from . import Audio, Numbers, Table, Text, call, entry, exempt


@cache
def transducer():
    sizes = {"encoder_layers": 2, "encoder_units": 16, "prediction_units": 8, "joint_units": 8}
    return ca.rnnt.Transducer(ca.rnnt.TransducerConfig(**sizes))


@cache
def parakeet():
    import transformers

    encoder = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 16,
        "subsampling_conv_channels": 4,
        "num_mel_bins": 16,
    }
    config = transformers.AutoConfig.for_model(
        "parakeet_rnnt",
        encoder_config=encoder,
        vocab_size=6,
        blank_token_id=5,
        decoder_hidden_size=8,
    )
    return ca.embeddings.untrained(transformers.ParakeetForRNNT(config))


def hearing(d, model=transducer, **options):
    return call(Audio(d.audio), fs=d.fs_audio, model=model(), **options)


def losses(d):
    import torch

    logits = torch.from_numpy(d.noise(round(d.seconds), 20, 7, 5))
    sizes = (Numbers(np.full(len(logits), size)) for size in (20, 6))
    return call(logits, Numbers(np.resize([1, 2, 3, 4], (len(logits), 6))), *sizes)


def corpus(d):
    paths = [str(d.folder / f"{clip}.wav") for clip in range(round(d.seconds))]
    for path, clip in zip(paths, np.array_split(d.audio, len(paths)), strict=True):
        soundfile.write(path, clip, d.fs_audio)
    speakers = np.resize(["one", "two"], len(paths))
    return call(Table(pd.DataFrame({"audio": paths, "text": "a word", "speaker": speakers})))


def saved(d):
    ca.rnnt.save_model(folder := d.folder / uuid.uuid4().hex, transducer())
    return call(folder)


def weights(model, _):
    return model.state_dict()


entry("rnnt.activations", hearing, tiny=0.5)
entry("rnnt.pretrained_activations", lambda d: hearing(d, parakeet, layer="T2"), tiny=0.5)
entry("rnnt.transcribe", hearing, tiny=0.5)
entry("rnnt.character_error_rate", lambda d: call(Text(d.words), Text(d.words[::-1])), tiny=3)
entry("rnnt.transducer_loss", losses, tiny=4)
entry("rnnt.read_corpus", corpus, tiny=4)
entry("rnnt.load_model", saved, view=weights)
entry("rnnt.save_model", lambda d: call(d.folder / "model", transducer(), overwrite=True))
exempt("rnnt.train", "Each call trains a model. Its corpus goes through read_corpus.")
