"""Time every public function at two sizes: ``python benchmarks/sweep.py [topic or function ...]``.

The calls come from tests/catalogue, whose _study.py states the sizes. Each goes through plain
arrays, lists of runs, memory maps and data with missing stretches, where it takes them. The table
is sorted by the worst gap: time that grows faster than the input, or a route that is much slower
than plain arrays. Models are tiny and random, so their rows time the code around the model.
"""

import argparse
import importlib.util
import sys
import time
import warnings
from functools import lru_cache, partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from harness import timed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from catalogue import ENTRIES, Audio, Features, Labels, Seconds, Signal, Study, Table, load_topics
from catalogue._entries import unwrapped, wrapped
from catalogue._study import LARGE_FACTOR
from catalogue._trials import TooSlow, close_figures, describe, is_refusal, limits

QUICK_FACTOR = 4
RUNS_IN_SMALL = 4
# An entry that needs more processor time or memory than this is stopped, and fails.
MOST_SECONDS = 120
MOST_BYTES = 8 * 10**9
# A ratio above these is flagged. Times under the floor count as the floor, since they are noise.
MOST_GROWTH = 1.3 * LARGE_FACTOR
MOST_SLOWDOWN = 2.0
FLOOR_SECONDS = 0.02
BEYOND_NOISE = 4  # times either limit
# In each round, a call quicker than this is repeated: a first one may wait long for fresh memory.
REPEAT_BELOW = (0.1, 2.0)


def plain(kind, study, n_runs):
    return kind.value


def as_runs(kind, study, n_runs):
    """Cut at equal times. Arguments with a row per word or phone follow their words."""
    value, starts = kind.value, np.arange(n_runs) * study.seconds / n_runs
    if not isinstance(kind, Audio | Features | Labels | Seconds | Table):
        return value
    words = np.searchsorted(study.onsets, starts)
    if len(value) == study.n_words:
        firsts = words
    elif len(value) == len(study.phone_table):
        firsts = np.searchsorted(study.phone_table.word_index, words)
    elif isinstance(kind, Audio | Features):
        firsts = np.arange(n_runs) * len(value) // n_runs
    else:
        return value
    runs = [value[a:b] for a, b in zip(firsts, [*firsts[1:], None], strict=True)]
    if isinstance(kind, Seconds):
        return [run - start for run, start in zip(runs, starts, strict=True)]
    if isinstance(kind, Table):
        return list(map(counted_from, runs, starts, words))
    return runs


def counted_from(table, start, first_word):
    origins = {"onset": start, "offset": start, "word_index": first_word}
    moved = {name: table[name] - origin for name, origin in origins.items() if name in table}
    return table.assign(**moved).reset_index(drop=True)


def as_memory_map(kind, study, n_runs):
    if not isinstance(kind, Audio | Features):
        return kind.value
    path = study.folder / "mapped.npy"
    np.save(path, kind.value)
    mapped = np.load(path, mmap_mode="r")
    path.unlink()
    mapped.sum()  # so that the file's pages do not count as the function's memory
    return mapped


def with_gaps(kind, study, n_runs):
    """Each electrode loses a second of its own every few minutes, and 1% of words their times."""
    if not isinstance(kind, Signal | Seconds):
        return kind.value
    value = kind.value.astype(np.result_type(kind.value, np.float32))
    if isinstance(kind, Seconds):
        value[50::100] = np.nan
        return value
    rng, second = np.random.default_rng(0), max(1, round(len(value) / study.seconds))
    for column in value.reshape(len(value), -1).T:
        for start in rng.integers(len(value), size=max(1, n_runs // RUNS_IN_SMALL)):
            column[start : start + second] = np.nan
    return value


ROUTES = {"array": plain, "runs": as_runs, "memmap": as_memory_map, "missing": with_gaps}


@lru_cache(2)
def study_of(seconds):
    return Study(seconds)


def tidy(entry, result, given):
    """Undo what a call left behind. Some entries' views remove the files that it wrote."""
    if entry.view:
        entry.view(result, given)
    close_figures()


def measure(entry, given, clock, repeat_below):
    """Return the seconds and the peak gigabytes of a call."""

    def run():
        start = clock()
        result = entry.function(**given)
        seconds = clock() - start
        tidy(entry, result, given)
        return seconds

    first = timed(run)
    return min(first.value, run()) if first.value < repeat_below else first.value, first.peak_gb


def time_routes(entry, seconds, n_runs, timer):
    study = study_of(seconds)
    arguments, timings = entry.arguments(study), {}
    if "progress" in (entry.function.__kwdefaults__ or ()):
        arguments["progress"] = False
    for route, convert in ROUTES.items():
        values = {kind: convert(kind, study, n_runs) for kind in wrapped(arguments)}
        if route != "array" and all(value is kind.value for kind, value in values.items()):
            continue
        try:
            if route == "array" and n_runs == RUNS_IN_SMALL:
                given = unwrapped(arguments)
                tidy(entry, entry.function(**given), given)  # imports, and loads models
            timings[route] = timer(entry, unwrapped(arguments, values.get))
        except (TypeError, ValueError) as error:
            if route == "array" or not is_refusal(error):
                raise
    return timings


def sweep(entry, shrink, clock):
    """Return the entry's row of the table. A gap counts only if a second round confirms it."""
    seconds = entry.small / shrink
    small, large = {}, {}
    for repeat_below in REPEAT_BELOW:
        timer = partial(measure, clock=clock, repeat_below=repeat_below)
        for best, factor in ((small, 1), (large, LARGE_FACTOR)):
            timings = time_routes(entry, seconds * factor, RUNS_IN_SMALL * factor, timer)
            for route, timing in timings.items():
                took, peak = best.get(route, timing)
                best[route] = min(took, timing[0]), max(peak, timing[1])
        row = summary(entry, seconds, small, large)
        if not row["flags"] or row["gap"] > BEYOND_NOISE:
            break
    return row


def summary(entry, seconds, small, large):
    base = max(large["array"][0], FLOOR_SECONDS)
    gaps, row = {}, {"function": entry.label, "input s": seconds, "small s": small["array"][0]}
    for route, (took, _) in large.items():
        row["large s" if route == "array" else route] = took
        if route in small:
            growth = took / max(small[route][0], FLOOR_SECONDS / 4)
            gaps[f"{route} grows {growth:.0f}x"] = growth / MOST_GROWTH
        if route != "array":
            gaps[f"{route} {took / base:.1f}x slower"] = took / base / MOST_SLOWDOWN
    return row | {
        "peak GB": max(peak for _, peak in large.values()),
        "gap": max(gaps.values()),
        "flags": ", ".join(flag for flag, gap in gaps.items() if gap > 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "chosen", nargs="*", help="topics, subpackages or functions; all by default"
    )
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    parser.add_argument("--quick", action="store_true", help=f"inputs {QUICK_FACTOR} times shorter")
    options = parser.parse_args()
    failures = [f"{topic}: {trace}" for topic, trace in load_topics().items()]
    names = [{e.topic, e.name, e.label, *e.name.split(".")} for e in ENTRIES]
    if unknown := set(options.chosen).difference(*names):
        parser.error(f"no such topic or function: {', '.join(unknown)}\n{''.join(failures)}")

    matplotlib.use("Agg")
    warnings.simplefilter("ignore")
    clock = time.process_time if options.cpu else time.perf_counter
    rows, shrink = [], QUICK_FACTOR if options.quick else 1
    for entry, own in sorted(zip(ENTRIES, names, strict=True), key=lambda pair: pair[0].small):
        if options.chosen and own.isdisjoint(options.chosen):
            continue
        if not all(map(importlib.util.find_spec, entry.needs)):
            print(f"{entry.label}: skipped, since it needs {', '.join(entry.needs)}")
            continue
        start = clock()
        try:
            with limits(MOST_SECONDS / shrink, MOST_BYTES):
                rows.append(sweep(entry, shrink, clock))
            outcome = rows[-1]["flags"]
        except (Exception, TooSlow) as error:
            if options.quick and is_refusal(error):
                outcome = f"skipped, since it refuses the quick input: {error!s:.60}"
            else:
                outcome = f"failed: {describe(error)}"
                failures.append(f"{entry.label} {outcome}")
        print(f"{entry.label} ({clock() - start:.1f} s) {outcome}", file=sys.stderr)

    columns = ["function", "input s", "small s", "large s", *list(ROUTES)[1:], "peak GB", "gap"]
    table = pd.DataFrame(rows, columns=[*columns, "flags"]).sort_values("gap", ascending=False)
    print(
        f"Large inputs last {LARGE_FACTOR} times 'input s'. Each route's column is its large call."
    )
    print(table.to_string(index=False, na_rep="-", float_format="{:.3f}".format))
    flagged = set(table["function"][table["gap"] > 1])
    notes = [f"{e.label}: {e.note}" for e in ENTRIES if e.note and e.label in flagged]
    print(*notes, *failures, sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
