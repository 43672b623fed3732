"""Models and unfinished training runs on disk, as safetensors with a versioned configuration."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors
import safetensors.torch
import torch
from torch import Tensor
from torch.optim import Optimizer

from .._core.checks import one_of
from .._core.messages import listing
from ..io.files import as_path, writing
from .model import Transducer, TransducerConfig

FORMAT, VERSION = "cortalign-transducer", 1
# Version 2 adds matrices of 8-bit integers, each with a scale per row. Only such a model is marked
# as version 2, so that older releases still open all others.
_INT8_VERSION, _SCALE = 2, ".scale"
CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
SHIPPED = Path(__file__).with_name("small-english")

STATE_FILE, HISTORY_FILE = "training.safetensors", "history.csv"


def save_model(
    folder: str | Path, model: Transducer, *, int8: bool = False, overwrite: bool = False
) -> None:
    """Write `model` to `folder` as ``config.json`` and ``model.safetensors``.

    Parameters
    ----------
    folder : str or Path
        Made if it is missing.
    model : Transducer
    int8 : bool
        Round each row of the weight matrices to 255 levels, for a file a quarter of the size. The
        model still loads and runs in float32.
    overwrite : bool
        Replace a model that is already there.
    """
    if not isinstance(model, Transducer):
        raise TypeError(f"model must be a Transducer, but got {model!r:.60}. The folder is first.")
    one_of(int8, "int8", (False, True))
    folder = as_path(folder)
    if holds_model(folder) and not overwrite:
        raise FileExistsError(f"{folder} already holds a model. Pass overwrite=True to replace it.")
    weights = _to_int8(model.state_dict()) if int8 else model.state_dict()
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / WEIGHTS_FILE, safetensors.torch.save(weights))
    version = _INT8_VERSION if int8 else VERSION
    settings = {"format": FORMAT, "version": version, **asdict(model.config)}
    write_whole(folder / CONFIG_FILE, json.dumps(settings, indent=2).encode())


def load_model(folder: str | Path) -> Transducer:
    """Read the trained model that comes with cortalign, or one that `train` or `save_model` wrote.

    Parameters
    ----------
    folder : str or Path
        A folder, or the name ``"small-english"``: a causal model of read English, trained on
        LibriSpeech. A folder of your own with that name is ``"./small-english"``, or a Path.

    Returns
    -------
    Transducer
        On the CPU, in float32.

    Examples
    --------
    >>> import cortalign as ca
    >>> model = ca.rnnt.load_model("small-english")
    >>> model.config.encoder_layers, model.config.bidirectional
    (6, False)
    """
    folder = _model_folder(folder)
    with torch.device("meta"):  # shapes only, until the file is known to match them
        model = Transducer(_read_config(folder / CONFIG_FILE))
    weights, _ = read_tensors(folder / WEIGHTS_FILE)
    in_int8 = [name for name, tensor in weights.items() if tensor.dtype == torch.int8]
    expected = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    expected |= {name + _SCALE: (*weights[name].shape[:1], 1) for name in in_int8}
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
    for name in in_int8:
        weights[name] = weights[name] * weights.pop(name + _SCALE)
    model.to_empty(device="cpu").load_state_dict(weights)
    return model


def _model_folder(given: str | Path) -> Path:
    folder = as_path(given)
    if given != SHIPPED.name:
        return folder
    if holds_model(folder):
        raise ValueError(
            f"{given!r} names both the model that comes with cortalign and the one in "
            f"{folder.resolve()}. For the latter, write './{given}'; for the former, rename that "
            "folder."
        )
    return SHIPPED


def _to_int8(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    stored = dict(weights)
    for name, matrix in weights.items():
        if matrix.ndim == 2:
            scale = matrix.float().abs().amax(1, keepdim=True) / 127
            stored[name] = (matrix / scale).nan_to_num().round().to(torch.int8)
            stored[name + _SCALE] = scale
    return stored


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
        raise FileNotFoundError(
            f"{path} does not exist. Give the folder that holds the model, or the name "
            f"{SHIPPED.name!r}."
        )
    try:
        settings: Any = json.loads(path.read_bytes())
        if not isinstance(settings, dict) or settings.pop("format", None) != FORMAT:
            raise ValueError("for a transformers model, use pretrained_activations")
        if (version := settings.pop("version", None)) not in (VERSION, _INT8_VERSION):
            raise ValueError(f"its version is {version}, not 1 or 2; update cortalign")
        return TransducerConfig(**settings)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a transducer's configuration: {error}") from None


@dataclass
class Position:
    """The next batch, the sums over this epoch's batches so far, and the finished epochs."""

    epoch: int = 0
    batch: int = 0
    sums: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)

    def advance(self, **amounts: float) -> None:
        """Count one more batch, and add its `amounts` to the sums."""
        self.batch += 1
        self.sums = {name: self.sums.get(name, 0) + amount for name, amount in amounts.items()}


@dataclass(frozen=True)
class RunFolder:
    """The folder of one training run, which `settings` identify."""

    path: Path
    settings: dict[str, Any]
    model: Transducer
    optimizers: list[Optimizer]

    def save(self, position: Position) -> None:
        """Write the state to resume from, then the model and its history for the user."""
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for number, optimizer in enumerate(self.optimizers):
            for parameter, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}/{parameter}/{key}": value for key, value in state.items()}
        run = {"settings": self._settings(), "position": asdict(position)}
        content = safetensors.torch.save(tensors, {"run": json.dumps(run)})
        self.path.mkdir(parents=True, exist_ok=True)
        write_whole(self.path / STATE_FILE, content)
        save_model(self.path, self.model, overwrite=True)
        if position.history:
            table = pd.DataFrame(position.history).to_csv(index=False)
            write_whole(self.path / HISTORY_FILE, table.encode())

    def resume(self, audio_has_changed: Callable[[], bool]) -> Position:
        """Restore the model and the optimisers if the run has begun, and say where it stopped.

        `audio_has_changed` is asked about a run of cortalign 0.1, which has no digest of its audio.
        """
        if not (self.path / STATE_FILE).exists():
            if holds_model(self.path):
                raise FileExistsError(
                    f"{self.path} holds a model that training would replace. Choose a new folder; "
                    "to start from that model, pass model=load_model(...)."
                )
            return Position()
        tensors, metadata = read_tensors(self.path / STATE_FILE)
        run = json.loads(metadata["run"])
        if "audio" not in run["settings"]:
            run["settings"]["audio"] = "other" if audio_has_changed() else self.settings["audio"]
        self._check_same_run(run["settings"])
        self.model.load_state_dict({k: tensors[f"model/{k}"] for k in self.model.state_dict()})
        for number, optimizer in enumerate(self.optimizers):
            state: dict[int, dict[str, Any]] = {}
            for name in (name for name in tensors if name.startswith(f"{number}/")):
                _, parameter, key = name.split("/")
                state.setdefault(int(parameter), {})[key] = tensors[name]
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return Position(**run["position"])

    def _settings(self) -> dict[str, Any]:
        settings = {"version": VERSION, **asdict(self.model.config), **self.settings}
        return json.loads(json.dumps(settings, default=lambda scalar: scalar.item()))

    def _check_same_run(self, saved: dict[str, Any]) -> None:
        changes = [
            f"{name} was {saved.get(name)!r} and is now {value!r}"
            for name, value in self._settings().items()
            if saved.get(name) != value
        ]
        if changes:
            raise ValueError(
                f"{self.path} holds a different training run: {'; '.join(changes)}. Resume with "
                "the same settings and clips, or choose a new folder."
            )
