"""Everything that a run needs to resume exactly, kept in one file that is replaced whole."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
from torch.optim import Optimizer

from .checkpoints import VERSION, holds_model, read_tensors, save_model, write_whole
from .model import Transducer

STATE_FILE, HISTORY_FILE = "training.safetensors", "history.csv"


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

    def resume(self) -> Position:
        """Restore the model and the optimisers if the run has begun, and say where it stopped."""
        if not (self.path / STATE_FILE).exists():
            if holds_model(self.path):
                raise FileExistsError(
                    f"{self.path} holds a model that training would replace. Choose a new folder; "
                    "to start from that model, pass model=load_model(...)."
                )
            return Position()
        tensors, metadata = read_tensors(self.path / STATE_FILE)
        run = json.loads(metadata["run"])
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
                "the same settings, or choose a new folder."
            )
