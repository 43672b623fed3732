import numpy as np
import pandas as pd
import pytest

from cortalign import preprocessing as pre

X = np.random.default_rng(0).standard_normal((4000, 3))
FS = {"fs": 1000}
CHAIN = {"fs": 1000, "line_freq": 60}
LATER_RUN = pd.DataFrame({"run": [2], "onset": [0], "offset": [1]})


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        (pre.high_gamma, [X.T], FS, r"transpose \(signal\.T\)"),
        (pre.high_gamma, [X], {"fs": 256}, "150 Hz.*Nyquist frequency, 128 Hz"),
        (pre.high_gamma, [X], {"fs": 0}, "fs must be above zero"),
        (pre.high_gamma, [X], FS | {"band": (150, 70)}, r"band must be \(low, high\)"),
        (pre.high_gamma, [X], FS | {"band": 70}, r"band must be \(low, high\)"),
        (pre.high_gamma, [X], FS | {"band": (73, 78)}, "no centre.*79.5 Hz"),
        (pre.high_gamma, [X], FS | {"method": "wavelet"}, "'gaussian', 'butterworth'"),
        (pre.high_gamma, [X], FS | {"measure": "phase"}, "'amplitude', 'power', 'log'"),
        (pre.high_gamma, [[X, X[:3]]], FS, r"signal\[1\] has 3 samples"),
        (pre.resample, [X], FS | {"fs_out": 0.01}, "leaves none.*in Hz"),
        (pre.remove_line_noise, [X], {"fs": 100, "line_freq": 60}, "before downsampling"),
        (pre.remove_line_noise, [X[:100]], CHAIN, "lasts 0.1 s"),
        (pre.remove_line_noise, [X], FS | {"line_freq": 1}, "50 or 60 Hz"),
        (pre.despike, [X], FS | {"margin": 100}, "milliseconds"),
        (pre.smooth, [X], FS | {"window": 50}, "milliseconds"),
        (pre.detrend, [X], {"order": 99}, "at most 10"),
        (pre.trim, [X], FS | {"seconds": 3000}, "leave nothing"),
        (pre.cut_runs, [X, [0], [4000]], FS, "divide them by fs"),
        (pre.cut_runs, [X, [0, 2], [1, 5]], FS, "run 1 goes from 2 to 5 s"),
        (pre.cut_runs, [X, [0, 2], [1]], FS, "2 onsets but 1 offsets"),
        (pre.cut_runs, [[X, X], [0], [1]], FS, "one recording"),
        (pre.mark_bad, [X], FS | {"channels": ["G1"]}, "'G1'.*pass names="),
        (pre.mark_bad, [X], FS | {"channels": [3]}, "not a column"),
        (pre.mark_bad, [X], FS | {"channels": [1], "names": list("123")}, "as strings"),
        (pre.mark_bad, [X], FS | {"channels": [True]}, "mask of 1 items"),
        (pre.mark_bad, [X], FS | {"stretches": [(2, 1)]}, "durations"),
        (pre.mark_bad, [X], FS | {"stretches": [(2000, 3000)]}, "divide them by fs"),
        (pre.mark_bad, [X], FS | {"stretches": [(0, 3000)]}, "divide them by fs"),
        (pre.mark_bad, [X], FS | {"stretches": [1, 2, 3]}, "pairs"),
        (pre.mark_bad, [X], FS | {"stretches": LATER_RUN}, "names run 2"),
        (pre.mark_bad, [X], FS | {"stretches": LATER_RUN[["onset"]]}, "needs the columns offset"),
        (pre.mark_bad, [[X, X]], FS | {"stretches": [(0, 1)]}, "'run' column"),
        (pre.common_average, [X[:, 0]], {}, "at least two electrodes"),
        (pre.common_average, [X], {"groups": [0, 1]}, "each of the 3 electrodes"),
        (pre.bipolar, [X, [0, 1]], {}, "pairs of contacts"),
        (pre.bipolar, [X, [(1, 1)]], {}, "pairs a contact with itself"),
        (pre.smooth, [X], {"fs": 1 / 512}, "time between samples"),
        (pre.bipolar_pairs, [["Fz", "Cz"]], {}, "no neighbouring contacts"),
        (pre.preprocess_keshishian, [X], FS | {"line_freq": None}, "50 or 60 Hz, but got None"),
        (pre.preprocess_goldstein, [X], CHAIN, "trim=5.86 would leave nothing"),
        (pre.preprocess_keshishian, [X], CHAIN | {"reference": "bipolar"}, "bipolar_pairs"),
        (pre.preprocess_keshishian, [X], CHAIN | {"groups": [0, 0, 0]}, "reference='average'"),
        (pre.preprocess_keshishian, [X], CHAIN | {"bad_stretches": "all"}, "'auto'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(function, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments, **options)
