"""Readers and writers. tests/io/test_fuzz.py damages their files in more ways."""

import numpy as np
import pandas as pd
import soundfile

import cortalign as ca

from . import File, Labels, Signal, Table, Text, call, entry

SHORT = {"tiny": 3}
ANY_TABLE = {"table *": "Any table can be written, and is written as it is."}


def written(d, name, table):
    table.to_csv(d.folder / name, index=False)
    return File(d.folder / name)


def textgrid(d):
    ca.io.write_textgrid(d.folder / "a.TextGrid", d.word_table, d.phone_table, overwrite=True)
    return call(File(d.folder / "a.TextGrid"))


def norms(d):
    words = [f"{word}{number}" for number, word in enumerate(d.words)]
    table = pd.DataFrame({"Word": words, "FREQcount": 7, "Semantic_Neighborhood_Density": 0.5})
    return written(d, "norms.csv", table)


def dictionary(d):
    lines = [f"w{number} {phone}\n" for number, phone in enumerate(d.phones)]
    (d.folder / "a.dict").write_text("".join(lines))
    return call(File(d.folder / "a.dict"))


def electrodes(d):
    table = pd.DataFrame(20 * d.noise(d.n_electrodes, 3), columns=list("xyz"))
    return call(written(d, "electrodes.csv", table.assign(name=d.names)))


def sound(d):
    soundfile.write(d.folder / "a.wav", d.audio, d.fs_audio)
    return call(File(d.folder / "a.wav"))


def raw(d):
    import mne

    return mne.io.RawArray(d.raw.T, mne.create_info(d.names, d.fs_raw, "ecog"), verbose="error")


def edf(d):
    import edfio

    columns = zip(d.names, d.raw.T.astype(float), strict=True)
    signals = [edfio.EdfSignal(values, d.fs_raw, label=name) for name, values in columns]
    edfio.Edf(signals).write(d.folder / "a.edf")
    return call(File(d.folder / "a.edf"))


def bids(d):
    path = d.folder / "sub-01/ieeg/sub-01_task-story_ieeg.edf"
    path.parent.mkdir(parents=True, exist_ok=True)
    edf(d)[0][0].value.replace(path)
    return call(d.folder, "01", "story")


def contacts(d):
    table = pd.DataFrame(20 * d.noise(d.n_electrodes, 3), columns=list("xyz")).assign(name=d.names)
    return call(table, Labels([*d.names[1:], "-".join(d.names[:2])]))


def results(d):
    return {"words": d.word_table, "weights": d.signal}


def saved(d):
    ca.io.save_result(d.folder / "a.h5", results(d), overwrite=True)
    return call(File(d.folder / "a.h5"))


def samples(recording, arguments):
    return recording.signal[:]


def content(_, arguments):
    return np.frombuffer(arguments["path"].read_bytes(), np.uint8)


entry("io.read_words", textgrid, **SHORT)
entry("io.read_words", lambda d: call(written(d, "a.csv", d.word_table)), variant="table", **SHORT)
entry("io.read_utterances", textgrid, **SHORT)
entry("io.read_phones", textgrid, **SHORT)
entry("io.read_table", lambda d: call(norms(d), text=["word"], numbers=["FREQcount"]), **SHORT)
entry("io.read_subtlex", lambda d: call(norms(d)), **SHORT)
entry("io.read_elp", lambda d: call(norms(d)), **SHORT)
entry("io.read_cmudict", dictionary, **SHORT)
entry("io.read_electrodes", electrodes, **SHORT)
entry("io.read_audio", sound, **SHORT)
entry("io.read_recording", edf, view=samples, needs=("mne", "edfio"), **SHORT)
entry("io.from_mne", lambda d: call(raw(d)), view=samples, needs="mne", **SHORT)
entry(
    "io.join_phones",
    lambda d: call(Table(d.phone_table), Table(d.word_table)),
    **SHORT,
)
entry(
    "io.match_words",
    lambda d: call(Text(d.words), Table(d.word_table)),
    excuse={"* half as long": "Words are matched by their text, and a warning lists the rest."},
    **SHORT,
)
entry(
    "io.write_textgrid",
    lambda d: call(
        d.folder / "a.TextGrid", Table(d.word_table), Table(d.phone_table), overwrite=True
    ),
    view=content,
    excuse={"* empty": "The other table still gives a tier."},
    **SHORT,
)
entry(
    "io.write_table",
    lambda d: call(d.folder / "a.csv", Table(d.word_table), overwrite=True),
    view=content,
    excuse=ANY_TABLE,
    **SHORT,
)
entry("io.save_result", lambda d: call(d.folder / "a.h5", results(d), overwrite=True), **SHORT)
entry("io.load_result", saved, **SHORT)
entry(
    "io.to_naplib",
    lambda d: call(Signal(d.signal), fs=d.fs, names=Labels(d.names)),
    view=lambda data, _: data["resp"],
    excuse={"signal infinite": "The samples are handed over as they are."},
    needs="naplib",
    **SHORT,
)
entry("io.from_naplib", lambda d: call(ca.io.to_naplib(d.signal, fs=d.fs)), needs="naplib", **SHORT)
entry("io.read_bids", bids, needs=("mne", "edfio"), view=lambda found, _: found.runs, **SHORT)
entry("io.match_electrodes", contacts, **SHORT)
