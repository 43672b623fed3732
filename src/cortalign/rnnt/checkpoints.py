"""Models on disk: safetensors weights beside a versioned JSON configuration."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from .._core.messages import listing
from ..io.files import as_path, writing
from .model import Transducer, TransducerConfig

FORMAT, VERSION = "cortalign-transducer", 1
CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"


def save_model(folder: str | Path, model: Transducer, *, overwrite: bool = False) -> None:
    """Write `model` to `folder` as ``config.json`` and ``model.safetensors``.

    Parameters
    ----------
    folder : str or Path
        Made if it is missing.
    model : Transducer
    overwrite : bool
        Replace a model that is already there.
    """
    if not isinstance(model, Transducer):
        raise TypeError(f"model must be a Transducer, but got {model!r:.60}. The folder is first.")
    folder = as_path(folder)
    if holds_model(folder) and not overwrite:
        raise FileExistsError(f"{folder} already holds a model. Pass overwrite=True to replace it.")
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / WEIGHTS_FILE, safetensors.torch.save(model.state_dict()))
    settings = {"format": FORMAT, "version": VERSION, **asdict(model.config)}
    write_whole(folder / CONFIG_FILE, json.dumps(settings, indent=2).encode())


def load_model(folder: str | Path) -> Transducer:
    """Read the model that `train` or `save_model` wrote to `folder`."""
    folder = as_path(folder)
    with torch.device("meta"):  # shapes only, until the file is known to match them
        model = Transducer(_read_config(folder / CONFIG_FILE))
    weights, _ = read_tensors(folder / WEIGHTS_FILE)
    expected = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    found = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    mismatches = [
        f"{name} is {found.get(name, 'absent')} but should be {expected.get(name, 'absent')}"
        for name in expected | found
        if found.get(name) != expected.get(name)
    ]
    if mismatches:
        raise ValueError(
            f"{folder / WEIGHTS_FILE} does not match {CONFIG_FILE}: {listing(mismatches, 3)}. "
            "Keep the two files of one save together, unedited."
        )
    model.to_empty(device="cpu").load_state_dict(weights)
    return model


def holds_model(folder: Path) -> bool:
    """Tell whether saving a model to `folder` would replace a file."""
    return (folder / CONFIG_FILE).exists() or (folder / WEIGHTS_FILE).exists()


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return a safetensors file's tensors and its metadata."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged or is not a safetensors file: {error}") from None


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that a kill leaves either the old one or the new one."""
    with writing(path, overwrite=True) as partial:
        partial.write_bytes(content)


def _read_config(path: Path) -> TransducerConfig:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Give the folder that holds the model.")
    try:
        settings: Any = json.loads(path.read_bytes())
        if not isinstance(settings, dict) or settings.pop("format", None) != FORMAT:
            raise ValueError("for a transformers model, use pretrained_activations")
        if (version := settings.pop("version", None)) != VERSION:
            raise ValueError(f"its version is {version}, not {VERSION}; update cortalign")
        return TransducerConfig(**settings)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a transducer's configuration: {error}") from None
