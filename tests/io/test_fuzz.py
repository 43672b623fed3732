"""Damaged files either read, or give a ValueError that names them, in bounded time and memory.

For a longer run, set CORTALIGN_FUZZ_CASES to the number of files per format.
"""

import gzip
import json
import os
import random
import re
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from catalogue._trials import TooSlow, limits

from cortalign import io

CASES = int(os.environ.get("CORTALIGN_FUZZ_CASES", "25"))
CPU_SECONDS, SPARE_BYTES = 5, 500_000_000
ODD = [
    *"0 -1 -0 nan inf 1e308 -1e308 1e999 1e-320 99999999 1,5 1.2.3 null true [] {} [[1]]".split(),
    *"n/a # total words phones sil <unk> (2) é ١٢ ² \\ud800".split(),
    *["", " ", '"', '""', "\n", "\t", ",", ";", "\0", "\ufeff", "9" * 400],
]
PIECE = re.compile(r"[\w.]+|.", re.DOTALL | re.ASCII)

WORDS = [
    {"word": "a", "start": 0.5, "end": 1, "phones": [{"phone": "ah_S", "duration": 0.5}]},
    {"word": "cat", "start": 1, "end": 1.5, "speaker": "Bo"},
]
TEXTGRID = """File type = "ooTextFile"\nObject class = "TextGrid"\nxmin = 0\nxmax = 2\n<exists> 3
"IntervalTier" "Ann - words" 0 2 2\nxmin = 0\nxmax = 1\n"a"\n1 2 "c""at"
"IntervalTier" "Ann - phones" 0 2 2\n0 1 "AH0"\n1 2 "K"\n"TextTier" "notes" 0 2 1\n0.5 "door"\n"""
MFA = "Begin,End,Label,Type,Speaker\n0,1,a,words,Ann\n1,2,cat,words,Bo\n0,1,AH,phones,Ann\n"
ELECTRODES = "name\tx\ty\tz\themisphere\tsize\nG1\t-60\t1.5\t2\tL\t4\nG2\t50\tn/a\t3\tR\t007\n"
ELAN = """<ANNOTATION_DOCUMENT><TIME_ORDER><TIME_SLOT TIME_SLOT_ID="a" TIME_VALUE="0"/>
<TIME_SLOT TIME_SLOT_ID="b" TIME_VALUE="500"/></TIME_ORDER>
<TIER TIER_ID="A" LINGUISTIC_TYPE_REF="t">
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="c" TIME_SLOT_REF1="a" TIME_SLOT_REF2="b">
<ANNOTATION_VALUE>cat</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>"""
TEXTS = {
    "words.TextGrid": (TEXTGRID, io.read_words),
    "phones.TextGrid": (TEXTGRID, io.read_phones),
    "aligner.csv": (MFA, io.read_phones),
    "tokens.tsv": ("word_idx\tword\tonset\tdur\n0\ta\t0\t1\n0\ta\t0\t1\n1\tb\t1\t1", io.read_words),
    "words.ctm": (";; a note\nf A 0.5 0.5 a 0.9\nf B 1 0.5 cat\ng A 0 1 sat\n", io.read_words),
    "labels.txt": ("0.5\t1\ta\n1\t1.5\tcat\n", io.read_words),
    "gentle.json": (json.dumps({"words": WORDS}), io.read_phones),
    "whisper.json": (json.dumps({"segments": [{"text": "a", "words": WORDS}]}), io.read_words),
    "rows.tsv": ("onset\tdur\tword\tphone\n0\t1\tno\tn\n1\t1\tno\tow\n", io.read_phones),
    "elan.txt": ("A\t\t0:01.5\t1.5\t0:02\t2.0\ta\nA\t\t0:02\t2.0\t0:03\t3.0\tb\n", io.read_words),
    "wide.txt": ("Begin Time - msec\tEnd Time - msec\tA\n0\t500\ta b\n", io.read_utterances),
    "aligner.json": (
        '{"tiers": {"words": {"entries": [[0, 1, "a"], [1, 2, "b"]]}}}',
        io.read_words,
    ),
    "cues.vtt": ("WEBVTT\n\n1\n00:01.000 --> 00:02.000\n<v Bo>a <i>cat</i>\n", io.read_utterances),
    "talk.cha": ("*PAR:\t<a> [/] cat . \x151_900\x15\n%wor:\tcat \x151_900\x15\n", io.read_words),
    "talk.eaf": (ELAN, io.read_words),
    "electrodes.tsv": (ELECTRODES, io.read_electrodes),
    "cmudict.dict": (";;; a note\na AH0\na(2) EY1\ncat K AE1 T # a pet\n", io.read_cmudict),
    "subtlex.tsv": ("Word\tFREQcount\nthe\t1500\nThe\t20\ncat\t3\n", io.read_subtlex),
    "elp.csv": ('Word,Semantic_Neighborhood_Density\n"a",0.5\ncat,#\nsat,0.25\n', io.read_elp),
}
SIDECARS = {
    "sub-1_channels.tsv": "name\ttype\tstatus\nG1\tECOG\tgood\nG2\tECOG\tbad\nMIC\tMISC\tn/a\n",
    "sub-1_events.tsv": "onset\tduration\ttrial_type\n0.5\t0.25\tBAD_move\n1\tn/a\tbad\n",
    "sub-1_ieeg.json": '{"PowerLineFrequency": 50, "RecordingDuration": 2}',
    "sub-1_coordsystem.json": '{"iEEGCoordinateUnits": "mm"}',
}


def fuzz(path, write, read):
    """Call `read` after each `write(dice)` of a damaged `path`, and fail on any unclear outcome."""
    read()
    faults = {}
    for case in range(CASES):
        write(random.Random(f"{path.name} {case}"))
        try:
            with limits(CPU_SECONDS, SPARE_BYTES), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                warnings.filterwarnings("error", category=RuntimeWarning, module="cortalign")
                read()
        except (Exception, TooSlow) as error:
            if type(error) is not ValueError or str(path.parent) not in str(error):
                faults.setdefault(f"{error!r:.150}", (case, path.read_bytes()[:300]))
    assert not faults, "\n".join(f"{fault}: {case}" for fault, case in faults.items())


def damaged_text(text, dice):
    """Replace, add, drop or swap pieces of a text, cut it short, or repeat a part many times."""
    pieces = PIECE.findall(text)
    for _ in range(dice.randint(1, 2)):
        values = [i for i, piece in enumerate(pieces) if piece[:1].isalnum()]
        at = dice.choice(values) if values and dice.random() < 0.6 else dice.randint(0, len(pieces))
        part = slice(at, at + 1)
        match dice.choice(["replace"] * 5 + ["add", "drop", "swap", "cut", "repeat"]):
            case "replace":
                pieces[part] = [dice.choice(ODD)]
            case "add":
                pieces.insert(at, dice.choice(ODD))
            case "drop":
                del pieces[at : at + dice.randint(1, 12)]
            case "swap":
                pieces[part] = [dice.choice(PIECE.findall(text))]
            case "cut":
                del pieces[at:]
            case "repeat":
                repeated = "".join(pieces[at : at + dice.randint(1, 8)])
                pieces[part] = [repeated * (40_000 // (len(repeated) + 1))]
    return "".join(pieces)


def damaged_bytes(data, dice):
    at = dice.randrange(len(data))
    rest = data[at + 1 :] if dice.random() < 0.8 else b""
    return data[:at] + dice.randbytes(1) + rest


@pytest.mark.parametrize("name", TEXTS)
def test_text_files(tmp_path, name):
    if name.startswith("talk"):
        pytest.importorskip("rustling")
    (text, read), path = TEXTS[name], tmp_path / name
    path.write_text(text)
    fuzz(path, lambda dice: path.write_text(damaged_text(text, dice)), lambda: read(path))


@pytest.mark.parametrize("name", ["words.csv", "words.csv.gz"])
def test_bytes_of_utf_16_and_gzip(tmp_path, name):
    path = tmp_path / name
    data = gzip.compress(MFA.encode(), mtime=0) if path.suffix == ".gz" else MFA.encode("utf-16")
    path.write_bytes(data)
    fuzz(
        path, lambda dice: path.write_bytes(damaged_bytes(data, dice)), lambda: io.read_words(path)
    )


@pytest.fixture
def edf(tmp_path, rng):
    pytest.importorskip("mne")
    edfio, path = pytest.importorskip("edfio"), tmp_path / "sub-1_ieeg.edf"
    rates = {"G1": 20, "G2": 20, "MIC": 40}
    signals = [edfio.EdfSignal(rng.normal(size=2 * fs), fs, label=n) for n, fs in rates.items()]
    edfio.Edf(signals, annotations=[edfio.EdfAnnotation(1, 0.1, "BAD")]).write(path)
    path.write_bytes(path.read_bytes().replace(b"EDF+C", b"EDF+D"))
    return path


def read_whole(path):
    recording = io.read_recording(path)
    assert 0 < recording.fs < np.inf
    assert recording.line_freq is None or 0 < recording.line_freq < np.inf
    assert recording.signal[:].size


def test_edf_headers(edf):
    data = edf.read_bytes()
    # The header's length, the records' number and duration, the number of channels; then each
    # channel's label, ranges and number of samples; then the first record's time.
    starts = [184, 236, 244, 252, *range(256, 320, 16), *range(672, 800, 8), *range(1120, 1152, 8)]
    starts = [*starts[:4] * 6, *starts, *starts[-4:] * 3, 1440]

    def write(dice):
        damaged = bytearray(data)
        for start in dice.sample(starts, dice.randint(1, 2)):
            width = 4 if start == 252 else 8
            value = dice.choice([*ODD[:10] * 3, *ODD, *"12345", "G1"])
            damaged[start : start + width] = value.encode().ljust(width)[:width]
        edf.write_bytes(damaged if dice.random() < 0.8 else damaged_bytes(data, dice))

    fuzz(edf, write, lambda: read_whole(edf))


@pytest.mark.parametrize("name", SIDECARS)
def test_bids_sidecars(edf, name):
    path, electrodes = edf.with_name(name), edf.with_name("sub-1_electrodes.tsv")
    path.write_text(SIDECARS[name])
    electrodes.write_text(ELECTRODES)
    fuzz(
        path,
        lambda dice: path.write_text(damaged_text(SIDECARS[name], dice)),
        lambda: io.read_electrodes(electrodes) if "coord" in name else read_whole(edf),
    )


def test_saved_results(tmp_path):
    path = tmp_path / "result.h5"
    encoding = io.load_result(Path(__file__).with_name("word_encoding_format_1.h5"))
    table = pd.DataFrame({"word": ["a", "b"], "kind": pd.Categorical(["x", "y"])})
    io.save_result(path, {"encoding": encoding, "table": table, "size": np.float32(1)})
    data = path.read_bytes()
    with h5py.File(path) as file:
        structure = file[".structure"][()].decode()

    def write(dice):
        is_cut = dice.random() < 0.1
        path.write_bytes(data[: dice.randrange(len(data))] if is_cut else data)
        if not is_cut:
            with h5py.File(path, "r+") as file:
                file[".structure"][()] = damaged_text(structure, dice).replace("\0", "")

    fuzz(path, write, lambda: io.load_result(path))
