"""Whisper encoding from start to finish, on simulated electrodes: ``python -m cortalign.demo``."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from . import datasets, embeddings, plotting, regression
from .datasets import Simulation
from .regression import ShiftTest

_LEVEL = 0.01


def encode_sample(model: Any, cache: Path | None) -> tuple[Simulation, dict[str, ShiftTest]]:
    """Run the whole job on the bundled sample."""
    sample = datasets.load_sample()
    words = sample.words
    brain = datasets.simulate_electrodes(sample.audio, words)
    print(f"{len(words)} words in {len(sample.audio) / sample.fs:.0f} s of synthetic speech.")
    print(
        f"The {len(brain.names)} electrodes are SIMULATED, from the sound and from word properties."
    )
    options: dict[str, Any] = {"model": model, "cache": cache, "stride": 10}
    features = {
        "speech": embeddings.whisper_speech(sample.audio, words, **options),
        "language": embeddings.whisper_language(words, **options),
    }
    return brain, {
        name: regression.shift_test(values, brain.signal, words, stride=0.1, level=_LEVEL)
        for name, values in features.items()
    }


def summary(brain: Simulation, tests: Mapping[str, ShiftTest]) -> pd.DataFrame:
    """Put what was planted beside what each model found."""
    tables = {"planted": brain.to_frame()[["electrode", "latency"]]}
    for name, test in tests.items():
        tables[name] = test.to_frame()[["electrode", "peak_lag", "best_r", "p", "significant"]]
    return pd.concat({name: table.set_index("electrode") for name, table in tables.items()}, axis=1)


def draw(brain: Simulation, tests: Mapping[str, ShiftTest]) -> Figure:
    """Draw every electrode's curves, a row per kind."""
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    grid = figure.subplots(3, len(brain.names) // 3, sharex=True, sharey=True)
    for ax, name in zip(grid.flat, brain.names, strict=True):
        plotting.lag_curves(tests, name, ax=ax).label_outer()
        if ax is not grid[-1, 0]:
            ax.get_legend().remove()
    figure.suptitle(f"Whisper encoding of simulated electrodes (star: corrected p ≤ {_LEVEL})")
    return figure


def main(arguments: list[str] | None = None) -> None:
    """Run the demo from the command line."""
    parser = argparse.ArgumentParser(prog="python -m cortalign.demo", description=__doc__)
    parser.add_argument(
        "--figure", type=Path, default=Path("cortalign-demo.png"), help="where to save the curves"
    )
    parser.add_argument(
        "--model", default="openai/whisper-tiny.en", help="a Whisper hub name or folder"
    )
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the embeddings")
    options = parser.parse_args(arguments)
    if not options.figure.parent.is_dir():
        parser.error(f"the folder {options.figure.parent} does not exist")

    brain, tests = encode_sample(options.model, options.cache)
    print(f"\n{summary(brain, tests).to_string(float_format='{:.3f}'.format, na_rep='-')}\n")
    print("Times are in seconds. p is corrected over lags and electrodes.")
    draw(brain, tests).savefig(options.figure, dpi=110)
    print(f"Saved the lag curves to {options.figure}")


if __name__ == "__main__":
    main()
