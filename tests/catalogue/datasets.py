"""The bundled sample and the simulators."""

import shutil

from . import Audio, Table, call, entry, exempt


def speech(d, *others, **options):
    return call(Audio(d.audio), Table(d.word_table), *others, fs=d.fs_audio, **options)


def cleared(study, arguments):
    shutil.rmtree(arguments["root"])
    return study


exempt("datasets.load_sample", "It takes no arguments.")
entry("datasets.slow_noise", lambda d: call((d.n_times, d.n_electrodes), fs=d.fs), tiny=3)
entry("datasets.simulate_recording", lambda d: call(Audio(d.audio), fs=d.fs_audio), tiny=1)
entry("datasets.simulate_electrodes", speech, tiny=4)
entry("datasets.simulate_conversations", lambda d: speech(d, **d.if_tiny(n_patients=1)), tiny=4)
entry(
    "datasets.simulate_listeners",
    lambda d: speech(d, Table(d.phone_table), **d.if_tiny(n_patients=1)),
    tiny=4,
)
entry(
    "datasets.write_bids",
    lambda d: call(d.folder / "study", n_patients=1, n_runs=1, duration=2.0),
    view=cleared,
    tiny=1,
)
