"""Train a transducer on transcribed clips."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.torch
import torch

from .._core.checks import Array, Seed
from .._core.parallel import progress_bar
from ..embeddings.loading import seeded_torch
from ..io.files import as_path
from .alphabets import encode_text
from .batches import SPEEDS, augmented_inputs, batch_errors, batch_losses, length_buckets
from .checkpoints import Position, RunFolder
from .corpus import (
    Spectrograms,
    audio_digest,
    cache_spectrograms,
    contradicts_spectrograms,
    held_out_rows,
    read_corpus,
    short_digest,
)
from .frontend import MEL_RATE, count_inputs, model_inputs
from .model import Transducer, TransducerConfig
from .recipe import Recipe, autocast, make_optimizers, update_weights
from .team import Team, join_team

_SECONDS_BETWEEN_SAVES = 300.0
# Each draw is seeded by its purpose and its place in the run, so no generator needs saving.
_EPOCH, _CLIP, _DROPOUT = 1, 2, 3


def train(
    corpus: str | Path | pd.DataFrame,
    folder: str | Path,
    *,
    model: TransducerConfig | Transducer | None = None,
    recipe: Recipe | None = None,
    held_out: float | Sequence[str | int] = 0.1,
    rng: Seed = 0,
    device: str | torch.device = "auto",
    n_jobs: int = -1,
    progress: bool = True,
) -> Transducer:
    """Train a transducer, scoring it on held-out speakers after every epoch.

    The same call resumes an interrupted run, and ends with the weights that the run would have
    reached. Other settings, text or audio in the same folder are refused. Under ``torchrun``, the
    processes split every batch between them.

    Parameters
    ----------
    corpus : path or DataFrame
        A LibriSpeech folder, or a table of clips of up to 60 s: see `read_corpus`.
    folder : str or Path
        Receives the model, ``history.csv`` (a row per epoch), the state to resume from, and cached
        spectrograms (29 MB per hour of audio).
    model : TransducerConfig or Transducer, optional
        An architecture, by default that of Keshishian et al., or a model to copy and train further.
    recipe : Recipe, optional
    held_out : float or list of speakers
        The speakers to score and never train on, or the fraction of them to draw. A corpus with one
        speaker, or no speaker column, has that fraction of its clips held out.
    rng : int or numpy.random.Generator
        Seeds the weights, the split, the batches and the augmentation.
    device : str
        Where to train; ``"auto"`` takes a CUDA card if there is one.
    n_jobs : int
        Threads that compute the spectrograms.
    progress : bool
        Show a progress bar, with the latest held-out character error rate.

    Returns
    -------
    Transducer
        The model after the last epoch, on the CPU. The held-out score plays no part in choosing it.
    """
    recipe = Recipe() if recipe is None else recipe
    if not isinstance(recipe, Recipe):
        raise TypeError(f"recipe must be a Recipe, but got {recipe!r:.60}.")
    continues = isinstance(model, Transducer)
    model = copy.deepcopy(model) if isinstance(model, Transducer) else Transducer(model, rng=rng)
    folder, table = as_path(folder), read_corpus(corpus)
    labels = [
        encode_text(text, model.config.alphabet, f"The transcript of {path}")
        for path, text in zip(table["audio"], table["text"], strict=True)
    ]
    with join_team(device) as team, torch.enable_grad():
        show = progress and team.leads
        drawn = torch.tensor(np.random.default_rng(rng).integers(2**32), device=team.device)
        team.follow_leader([drawn, *model.to(team.device).train().parameters()])
        seed = int(drawn)
        is_held_out = held_out_rows(table, held_out, seed)
        paths, spectrograms = list(table["audio"]), folder / "spectrograms"
        # Without their folders, so that a corpus can be moved in the middle of a run.
        clips = [Path(path).name for path in paths], list(table["text"])
        weights = safetensors.torch.save(model.state_dict()) if continues else None
        settings = asdict(recipe) | {
            "rng": seed,
            "corpus or held_out": short_digest(repr((*clips, is_held_out.tolist())).encode()),
            "audio": audio_digest(paths, n_jobs=n_jobs, progress=show),
            "model": weights and short_digest(weights),
        }
        run = RunFolder(folder, settings, model, make_optimizers(model, recipe))
        position = run.resume(partial(contradicts_spectrograms, paths, spectrograms))
        team.wait()  # no process may add spectrograms while another is looking at them
        mels = cache_spectrograms(paths, spectrograms, team, n_jobs=n_jobs, progress=show)
        _Trainer(run, recipe, team, mels, labels, is_held_out, seed).finish(position, show)
    model.zero_grad()
    return model.cpu()


@dataclass(frozen=True)
class _Trainer:
    run: RunFolder
    recipe: Recipe
    team: Team
    mels: Spectrograms
    labels: list[Array]
    is_held_out: Array
    seed: int

    def finish(self, position: Position, show: bool) -> None:
        """Train from `position` to the last epoch."""
        epochs = self.recipe.epochs
        with progress_bar(show=show, label="Training", total=100) as bar:
            bar.n = bar.last_print_n = bar.initial = 100 * position.epoch / epochs
            # Saving first also mends a run that was killed between its last two files.
            saved_at = self._save(position)
            for epoch in range(position.epoch, epochs):
                speeds, batches = self._plan(epoch)
                while position.batch < len(batches):
                    done = (epoch + position.batch / len(batches)) / epochs
                    self._step(position, batches[position.batch], speeds, done)
                    bar.update(100 * done - bar.n)
                    if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                        saved_at = self._save(position)
                row = self._epoch_summary(position)
                position = Position(epoch + 1, history=[*position.history, row])
                saved_at = self._save(position)
                error_rate = row["ctc_cer" if self._ctc_only(epoch) else "cer"]
                bar.set_postfix_str(f"epoch {epoch + 1}: held-out CER {error_rate:.1%}", False)
            bar.update(100 - bar.n)
        self.team.wait()

    def _ctc_only(self, epoch: int) -> bool:
        return epoch < int(self.recipe.ctc_only * self.recipe.epochs)

    def _plan(self, epoch: int) -> tuple[Array, list[Array]]:
        """Draw every clip's speed, then batch the training clips by their lengths at that speed."""
        rng = np.random.default_rng([self.seed, _EPOCH, epoch])
        lengths = self.mels.lengths
        slowest, fastest = SPEEDS if self.recipe.augment else (1.0, 1.0)
        speeds = rng.uniform(slowest, fastest, len(lengths))
        clips = rng.permutation(np.flatnonzero(~self.is_held_out))
        buckets = length_buckets(count_inputs(lengths, speeds)[clips], self.recipe.batch_seconds)
        return speeds, [clips[buckets[index]] for index in rng.permutation(len(buckets))]

    def _step(self, position: Position, batch: Array, speeds: Array, done: float) -> None:
        model, recipe, team, started = self.run.model, self.recipe, self.team, time.process_time()
        ctc_only = self._ctc_only(position.epoch)
        n_characters = max(1, sum(len(self.labels[clip]) for clip in batch))
        losses = torch.zeros(2)
        model.zero_grad()
        if len(clips := team.share(batch)):
            inputs = [self._inputs(clip, speeds[clip], position.epoch) for clip in clips]
            labels = [self.labels[clip] for clip in clips]
            with (
                seeded_torch([self.seed, _DROPOUT, position.epoch, position.batch, team.rank]),
                autocast(recipe, team.device),
            ):
                losses = batch_losses(
                    model, inputs, labels, dropout=recipe.dropout, ctc_only=ctc_only
                )
            objective = losses[0] if ctc_only else recipe.ctc_weight * losses[0] + losses[1]
            (objective / n_characters).backward()
        team.add_gradients(model.encoder_parameters() if ctc_only else model.parameters())
        update_weights(model, self.run.optimizers, recipe, done)
        ctc, transducer = team.total(losses.detach()).tolist()
        position.advance(
            ctc=ctc,
            transducer=transducer,
            characters=n_characters,
            audio=float(self.mels.lengths[batch].sum() / MEL_RATE),
            cpu=time.process_time() - started,
        )

    def _inputs(self, clip: int, speed: float, epoch: int) -> Array:
        if not self.recipe.augment:
            return model_inputs(self.mels[clip])
        rng = np.random.default_rng([self.seed, _CLIP, epoch, clip])
        return augmented_inputs(self.mels[clip], speed, rng)

    def _epoch_summary(self, position: Position) -> dict[str, float]:
        ctc_only, sums = self._ctc_only(position.epoch), position.sums
        ctc_cer, cer = self._held_out_error_rates(ctc_only)
        return {
            "epoch": position.epoch + 1,
            "ctc_loss": sums["ctc"] / sums["characters"],
            "loss": math.nan if ctc_only else sums["transducer"] / sums["characters"],
            "ctc_cer": ctc_cer,
            "cer": math.nan if ctc_only else cer,
            "audio_seconds": sums["audio"],
            "cpu_seconds": sums["cpu"],
        }

    def _held_out_error_rates(self, ctc_only: bool) -> list[float]:
        held_out = np.flatnonzero(self.is_held_out)
        mine = self.team.share(held_out)
        errors = torch.zeros(2, dtype=torch.int64)
        for bucket in length_buckets(
            count_inputs(self.mels.lengths[mine]), self.recipe.batch_seconds
        ):
            inputs = [model_inputs(self.mels[clip]) for clip in mine[bucket]]
            labels = [self.labels[clip] for clip in mine[bucket]]
            errors += batch_errors(self.run.model, inputs, labels, ctc_only=ctc_only)
        n_characters = max(1, sum(len(self.labels[clip]) for clip in held_out))
        return [count / n_characters for count in self.team.total(errors).tolist()]

    def _save(self, position: Position) -> float:
        if self.team.leads:
            self.run.save(position)
        return time.monotonic()
