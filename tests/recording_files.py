"""Write small recordings in vendors' formats, from the layouts that their readers expect."""

import struct

import numpy as np


def edf(path, counts, names, *, units="uV", pad=b" ", notes=(), start="0"):
    """Records of 1 s at 100 Hz, in which one count is one unit. Text is given as bytes or ASCII."""

    def fields(width, *values):
        texts = (value if isinstance(value, bytes) else str(value).encode() for value in values)
        return b"".join(text.ljust(width, pad) for text in texts)

    n, records = len(names), counts.reshape(-1, 100, len(names))
    head = fields(8, 0) + fields(80, "X X X X", "Startdate X X X X")
    head += fields(8, "01.01.20", "00.00.00", 256 * (n + 2)) + fields(44, "EDF+C")
    head += fields(8, len(records), 1) + fields(4, n + 1) + fields(16, *names, "EDF Annotations")
    head += fields(80, *[""] * (n + 1)) + fields(8, *[units] * n, "")
    head += fields(8, *([-32768] * (n + 1) + [32767] * (n + 1)) * 2) + fields(80, *[""] * (n + 1))
    head += fields(8, *[100] * n, 60) + fields(32, *[""] * (n + 1))
    for number, record in enumerate(records):
        stamp = f"+{number + float(start):g}\x14\x14\0".encode()
        stamp += b"".join(b"+0.5\x14" + note + b"\x14\0" for note in notes if number == 0)
        head += record.T.astype("<i2").tobytes() + stamp.ljust(120, b"\0")
    path.write_bytes(head)
    return path


def blackrock(path, blocks, names, fs):
    """Version 2.3. Blocks are (seconds, counts), and a count is 0.25 µV."""
    size = 314 + 66 * len(names)
    head = struct.pack("<8sBBI16s256sII", b"NEURALCD", 2, 3, size, b"", b"", 30_000 // fs, 30_000)
    head += struct.pack("<8HI", 2020, 1, 3, 1, 0, 0, 0, 0, len(names))
    for number, name in enumerate(names, 1):
        ranges = -32764, 32764, -8191, 8191
        head += struct.pack("<2sH16sBB4h16s20x", b"CC", number, name.encode(), 1, 1, *ranges, b"uV")
    for seconds, counts in blocks:
        head += struct.pack("<BII", 1, round(seconds * 30_000), len(counts))
        head += counts.astype("<i2").tobytes()
    path.write_bytes(head)
    return path


def blackrock_events(path, events):
    """Digital inputs, as (seconds, value)."""
    head = struct.pack("<8sBBHIIII", b"NEURALEV", 2, 3, 1, 336 + 32, 104, 30_000, 30_000)
    head += struct.pack("<8H32s256sI", 2020, 1, 3, 1, 0, 0, 0, 0, b"", b"", 1)
    head += struct.pack("<8sHBBHHhhBBH8x", b"NEUEVWAV", 1, 1, 1, 250, 0, 0, 0, 0, 2, 48)
    packets = (struct.pack("<IHBBH94x", round(t * 30_000), 0, 1, 0, value) for t, value in events)
    path.write_bytes(head + b"".join(packets))


def _neuralynx_header(*lines):
    opening = ["######## Neuralynx Data File Header", "-TimeCreated 2020/01/01 00:00:00"]
    return "\r\n".join([*opening, *lines]).encode().ljust(16_384, b"\0")


def neuralynx(path, blocks, name, fs, stated_fs=None):
    """One channel. Blocks are (seconds, counts); a count is -0.25 µV, as the input is inverted."""
    content = _neuralynx_header(
        '-ApplicationName Pegasus "2.1.1"',
        f"-AcqEntName {name}",
        "-ADChannel 0",
        f"-SamplingFrequency {stated_fs or fs}",
        "-ADBitVolts 0.00000025",
        "-InputInverted True",
    )
    for seconds, counts in blocks:
        for first in range(0, len(counts), 512):
            part = counts[first : first + 512].astype("<i2")
            content += struct.pack(
                "<QIII", round((seconds + first / fs) * 1e6), 0, int(fs), len(part)
            )
            content += part.tobytes().ljust(1024, b"\x07")
    path.write_bytes(content)


def neuralynx_events(path, events):
    records = (struct.pack("<6xQ42x128s", round(t * 1e6), text.encode()) for t, text in events)
    path.write_bytes(_neuralynx_header() + b"".join(records))


def micromed(path, blocks, names, fs, notes=()):
    """System 98, type 4. Blocks are (seconds, counts), notes (stored sample, text). 0.25 µV."""
    zones = dict.fromkeys(
        "ORDER,LABCOD,NOTE,FLAGS,TRONCA,IMPED_B,IMPED_E,MONTAGE,COMPRESS,AVERAGE,HISTORY,DVIDEO,"
        "EVENT A,EVENT B,TRIGGER".split(","),
        bytes(132),
    )
    zones["ORDER"] = np.arange(len(names), dtype="<u2").tobytes()
    scale = 0, 65535, 32768, -8192, 8192
    zones["LABCOD"] = b"".join(
        struct.pack("<2x6s6s5ih8xH82x", name.encode(), b"G2", *scale, 0, 1) for name in names
    )
    zones["NOTE"] = b"".join(struct.pack("<I40s", at, t.encode()) for at, t in notes) + bytes(44)
    firsts = np.cumsum([0, *(len(counts) for _, counts in blocks)])
    pairs = [
        (round(seconds * fs), first) for (seconds, _), first in zip(blocks, firsts, strict=False)
    ]
    zones["TRONCA"] = np.array([*pairs, (0, 0)], "<u4").tobytes()
    head, position = bytearray(640), 640
    for number, (name, zone) in enumerate(zones.items()):
        struct.pack_into(
            "<8sII", head, 176 + 16 * number, name.ljust(8).encode(), position, len(zone)
        )
        position += len(zone)
    struct.pack_into("<6b4xI4H", head, 128, 1, 1, 120, 0, 0, 0, position, len(names), 0, fs, 2)
    head[175] = 4
    data = np.vstack([counts for _, counts in blocks]).astype(int) + 32768
    path.write_bytes(head + b"".join(zones.values()) + data.astype("<u2").tobytes())
    return path


def tdt(folder, stores, separate=(), events=()):
    """Stores map a name to (fs, volts). Those in `separate` get a .sev file per channel."""
    folder.mkdir()
    start, described, data = 1.6e9, "", b""
    row = struct.Struct("<ii4sHHdqif").pack
    index = bytes(40) + row(10, 0x8801, b"\1", 0, 0, start, 0, 0, 0)

    def describe(name, kind, width=1, fs=0):
        values = {
            "StoreName": name,
            "HeadName": name,
            "Enabled": 1,
            "CircType": 0,
            "NumChan": width,
        }
        values |= {"StrobeMode": 0, "TankEvType": kind, "NumPoints": 64, "DataFormat": 0}
        lines = (f"NAME={k};TYPE=T;VALUE={v};\n" for k, v in (values | {"SampleFreq": fs}).items())
        return "".join(lines) + "[STOREHDRITEM]"

    for name, (fs, volts) in stores.items():
        kind = 0x8111 if name in separate else 0x8101
        described += describe(name, kind, volts.shape[1], fs)
        for channel, column in enumerate(volts.T.astype("<f4"), 1):
            for first in range(0, len(column), 64):
                offset = 4 * first + (40 if name in separate else len(data))
                index += row(74, kind, name.encode(), channel, 0, start + first / fs, offset, 0, fs)
            if name in separate:
                (folder / f"a_b_{name}_Ch{channel}.sev").write_bytes(bytes(40) + column.tobytes())
            else:
                data += column.tobytes()
    for seconds, value in events:
        (bits,) = struct.unpack("<q", struct.pack("<d", value))
        index += row(10, 0x101, b"Tick", 0, 0, start + seconds, bits, 4, 0)
    index += row(10, 0x8801, b"\2", 0, 0, start + 9, 0, 0, 0)
    described += describe("Tick", 0x101) + "[USERNOTEDELIMITER]"
    for ending, content in {
        "Tbk": described.encode(),
        "tsq": index,
        "tev": data,
        "Tdx": b"",
    }.items():
        (folder / f"a_b.{ending}").write_bytes(content)
    return folder


def mef(path, channels, notes=()):
    """Through pymef. Channels map a name to (fs, blocks of (seconds, counts)). 0.25 µV."""
    from pymef.mef_session import MefSession

    session = MefSession(str(path), "", False, True)
    for number, (name, (fs, blocks)) in enumerate(channels.items(), 1):
        for segment, (seconds, counts) in enumerate(blocks):
            times = round(seconds * 1e6), round((seconds + len(counts) / fs) * 1e6)
            section = {"sampling_frequency": fs, "acquisition_channel_number": number}
            section |= {"units_conversion_factor": 0.25, "units_description": "microvolts"}
            section["start_sample"] = 0
            clock = {"recording_time_offset": 0}
            session.write_mef_ts_segment_metadata(name, segment, "", "", *times, section, clock)
            session.write_mef_ts_segment_data(name, segment, "", "", 128, counts.astype(np.int32))
    if notes:
        records = [{"type": "Note", "time": round(t * 1e6), "text": text} for t, text in notes]
        session.write_mef_records("", "", *times, 0, records)
    return path


def nihon_kohden(path, blocks, names, fs):
    """EEG-1100. Blocks are counts, and a count is about 0.098 µV."""
    version, content = b"EEG-1100A V01.00", bytearray(0x17FF)
    content[:16] = content[0x81:0x91] = version
    content[0x17FE] = 1
    struct.pack_into("<BI", content, 0x91, 1, 0x400)
    content[0x400 + 17] = len(blocks)
    for number, counts in enumerate(blocks):
        struct.pack_into("<I", content, 0x400 + 18 + 20 * number, len(content))
        content += struct.pack("<26xHI6xB", fs, 10 * len(counts) // fs, len(names))
        content += b"".join(struct.pack("<B9x", code) for code in range(len(names)))
        content += (np.pad(counts, ((0, 0), (0, 1))).astype(int) + 32768).astype("<u2").tobytes()
    path.write_bytes(content)
    labels = "".join(f"{code:04}={name}\n" for code, name in enumerate(names))
    path.with_suffix(".21E").write_text(f"[ELECTRODE]\n{labels}")
    path.with_suffix(".PNT").write_bytes(version.ljust(0x40, b"\0") + b"20200101000000")
    path.with_suffix(".LOG").write_bytes(version.ljust(0x100, b"\0"))
    return path
