"""What a report says, what it keeps to itself, and how it behaves in a browser."""

import base64
import html
import re
import shutil
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure

import cortalign as ca
from cortalign import regression
from cortalign._report.methods import Entry, methods

NAMES = ["G1", "G2", "G10"]
ONSETS = np.append(np.arange(2, 58, 0.25), [np.nan, 900]).clip(max=59.99)
OPTIONS = {"lags": [-0.2, 0, 0.2], "window": 0.1, "folds": 4, "progress": False}
ELECTRODES = pd.DataFrame({"name": NAMES, "region": ["STG", "IFG", "IFG"]})
PLACED = ELECTRODES.assign(x=-60.0, y=[-20.0, 20, 25], z=10.0)
MARKUP = (
    '</td><script>document.title="run"</script><img src=x onerror=alert(1)> $a$ {{7*7}} {level}'
)


def patient(seed=0, names=NAMES):
    """The first electrode follows the first feature."""
    rng = np.random.default_rng(seed)
    features, signal = rng.standard_normal((len(ONSETS), 2)), rng.standard_normal((1200, 3))
    for sample in (-1, 0):
        signal[(ONSETS[:-2] * 20).astype(int) + sample, 0] += features[:-2, 0]
    return features, ca.Signal(signal, fs=20, names=names), ONSETS


@pytest.fixture(scope="module")
def test():
    return regression.shift_test(*patient(), n_shifts=99, **OPTIONS)


@pytest.fixture
def write(tmp_path):
    def write(*results, **options):
        path = ca.report(tmp_path / "report.html", *results, overwrite=True, **options)
        return path.read_text(encoding="utf-8")

    return write


def text_of(page):
    return html.unescape(
        re.sub(r"<style>.*?</style>|<script>.*?</script>|<[^>]*>", "", page, flags=re.S)
    )


def table_of(page, name):
    table = re.search(rf'<table id="{name}">(.*?)</table>', page, re.S)[1]
    head, *rows = (
        [*map(text_of, re.findall("<t[dh].*?</t[dh]>", row))] for row in table.split("<tr>")[1:]
    )
    return pd.DataFrame(rows, columns=head)


def methods_of(results):
    """Return the paragraphs for a result, or for a dict of them by patient."""
    by_patient = results if isinstance(results, dict) else {"": results}
    entries = [Entry(name, "", "Analysis", result) for name, result in by_patient.items()]
    return dict(methods(entries)[0])


def with_inputs(result, **records):
    return replace(result, settings=result.settings | {"inputs": records})


def test_one_result_is_enough_and_its_numbers_reach_the_tables(test, write):
    figures = pyplot.get_fignums()
    page = write(test)
    table, (summary,) = table_of(page, "electrodes"), table_of(page, "summary").to_dict("records")
    assert table.Electrode.tolist() == NAMES
    assert table["Shift test: significant"].tolist() == ["yes", "no", "no"]
    assert table["Shift test: held-out r"].astype(float).tolist() == pytest.approx(
        test.best_r, 5e-3
    )
    assert (summary["Significant"], summary["Used"]) == ("1", f"{test.used.sum()} of 226 words")
    assert len(test.left_out) == 3
    assert all(f"{why}: {len(lost)}" in summary["Left out"] for why, lost in test.left_out.items())
    assert page.count("<img") == 1
    assert pyplot.get_fignums() == figures
    assert write(test) == page


@pytest.mark.filterwarnings("ignore::cortalign.CortalignWarning")
def test_every_kind_of_result_is_shown(test, write, rng):
    pytest.importorskip("nilearn")
    (features, signal, onsets), sound = patient(), rng.standard_normal((1200, 2))
    models, data = {"a": features[:, :1], "b": features[:, 1:]}, (signal, onsets)
    fits, quiet = regression.encode_models(models, *data, **OPTIONS), {"progress": False}
    lagged = {"tmin": 0, "tmax": 0.2, **quiet}
    study, regions = {"p": fits["a"], "q": test}, dict.fromkeys("pq", ELECTRODES.region)
    pulses = np.cumsum(rng.uniform(1, 3, 20))
    bands = ca.Signal(sound, names=["500 Hz", "1000 Hz"])
    backward = regression.fit_backward(sound[:, 0], signal, predictions=True, **lagged)
    figure = Figure()
    figure.subplots().plot([0, 1])
    results = [
        fits["a"],
        test,
        regression.control_tests(features, *data, **OPTIONS),
        regression.unique_test(features, *data, **OPTIONS),
        regression.anticipation_test(features, *data, **quiet),
        regression.partition_variance(models, *data, **OPTIONS),
        regression.data_size_curve(features, *data, fractions=(0.5, 1), **OPTIONS),
        regression.decode_words(features, *data, **OPTIONS),
        regression.event_selectivity(*data, features[:, 0] > 0),
        regression.strf_tuning(regression.fit_trf({"spectrogram": bands}, signal, **lagged)),
        regression.decode_attention(backward, sound[:, 0], sound[:, 1], windows=[1]),
        regression.compare_models(*fits.values()),
        regression.fit_trf(sound, signal, **lagged),
        regression.trf_shift_test(sound, signal, n_shifts=40, **lagged),
        regression.shuffle_test(
            {"sound": sound, "other": sound[::-1]},
            signal,
            {"sound": lambda rng: rng.permutation(sound)},
            n_shuffles=20,
            **lagged,
        ),
        regression.encode_layers({"L1": sound, "L2": sound[::-1]}, signal, **quiet),
        regression.decode_layers(
            {"L1": sound}, {"a": features[:-2, 0]}, onsets[:-2], fs=20, **quiet
        ),
        regression.average_regions(study, regions),
        regression.compare_regions(study, dict.fromkeys("pq", fits["b"]), regions),
        ca.stats.responsive_electrodes(signal, np.arange(2, 55, 3), fs=20),
        ca.stats.noise_ceiling([signal, patient(1)[1]]),
        [ca.transcripts.synchronize_triggers(pulses, pulses + offset) for offset in (1, 2)],
        {"My own figure": figure.axes[0]},
    ]
    page = write(results, electrodes=PLACED)
    assert "Not drawn" not in page
    assert len(table_of(page, "summary")) == 16
    assert {"Synchronisation 2", "My own figure", "Layer decoding", "Word decoding"} < set(
        re.findall("<h3>(.*)</h3>", page)
    )
    assert table_of(page, "electrodes").loc[0, ["Region", "Controls: survives"]].tolist() == [
        "STG",
        "yes",
    ]
    assert not re.search(r"\b(None|nan)\b|[{}]", text_of(page))


def test_results_that_the_first_release_stored_are_shown(write):
    old = ca.io.load_result(Path(__file__).parent / "io" / "results_format_1.h5")
    page = write({name: old[name] for name in ("test", "parts", "comparison", "trf", "layers")})
    assert "Not drawn" not in page
    assert len(table_of(page, "summary")) == 5


def test_a_study_finds_each_results_patient_at_any_depth(test, write):
    other = regression.shift_test(*patient(1, NAMES[::-1]), n_shifts=99, **OPTIONS)
    results = [{"speech_model": {1: test, 2: other}}, {2: {"language": test}}]
    page = write(results, electrodes={1: ELECTRODES, 2: ELECTRODES.assign(region="TP")})
    found = table_of(page, "electrodes").query("`Shift test: significant` == 'yes'")
    assert found[["Patient", "Name", "Electrode", "Region"]].to_numpy().tolist() == [
        ["1", "speech model", "G1", "STG"],
        ["2", "speech model", "G10", "TP"],
        ["2", "language", "G1", "TP"],
    ]
    joined = pd.concat([ELECTRODES.assign(patient=1), ELECTRODES.assign(patient=2, region="TP")])
    assert write(results, electrodes=joined) == page


def test_keys_are_not_called_patients_unless_that_is_known(test, write):
    page = write({"speech": test, "language": test})
    assert "Patient" not in page
    assert table_of(page, "electrodes").Name.tolist() == ["speech"] * 3 + ["language"] * 3


def test_coordinates_that_fit_no_template_cost_only_the_map(test, write):
    page = write(test, electrodes=PLACED.assign(space="ACPC"))
    assert "Not drawn" in page and "ACPC" in page
    assert table_of(page, "electrodes")["y (mm)"].tolist() == ["-20", "20", "25"]


@pytest.mark.parametrize(
    ("option", "said", "unsaid"),
    [
        ({"window": 0.15}, "window of 0.15 s", "window of 0.1 s"),
        ({"lags": [0]}, "at a lag of 0 s", "3 lags from −0.2 to 0.2 s"),
        ({"folds": 5}, "5 folds", "4 folds"),
        ({"alpha": 30}, "a penalty of 30", "least squares"),
        ({"statistic": "range"}, "The range", "The peak"),
        ({"n_shifts": 49}, "49 circular", "99 circular"),
        ({"level": 0.1}, "held at 0.1", "held at 0.05"),
        ({"step_down": False}, "by the maximum", "step-down"),
    ],
)
def test_a_changed_setting_changes_the_methods(test, option, said, unsaid):
    changed = regression.shift_test(*patient(), **OPTIONS | {"n_shifts": 99} | option)
    before, after = (" ".join(methods_of(result).values()) for result in (test, changed))
    assert said in after and unsaid not in after
    assert unsaid in before and said not in before


def test_a_gap_between_ready_made_responses_is_in_words(rng):
    fit = regression.encode_words(*rng.standard_normal((2, 100, 2)), gap=3)
    assert "3 words were left out" in methods_of(fit)["Word encoding"]


def test_preprocessing_is_told_in_order_from_the_signals_record(test, rng):
    raw = ca.Signal(rng.standard_normal((20_000, 3)), fs=1000, names=NAMES)
    clean = ca.preprocessing.common_average(ca.preprocessing.remove_line_noise(raw, line_freq=50))
    steps = 2 * ca.preprocessing.high_gamma(clean, band=(80, 140), fs_out=50)
    told = methods_of(with_inputs(test, signal=steps.record))["Signals"]
    assert re.fullmatch("Line noise at 50 Hz.*common average.*80 to 140 Hz.*50 Hz.*changed.*", told)

    chain = ca.preprocessing.preprocess_keshishian(raw, line_freq=0, reference=[("G1", "G2")])
    told = methods_of(with_inputs(test, signal=chain.record))["Signals"]
    assert re.search("Keshishian.*bipolar.*amplitude from 70 to 150 Hz", told)
    assert not re.search("Line noise|Spikes|contamination|smoothed|average", told)


def test_what_is_unknown_is_left_out_and_only_what_is_cited_is_listed(test, write):
    page = write(with_inputs(test, signal={"function": "my_script", "band": [1, 2]}))
    assert not re.search("Signals|Features|my_script|Hz", text_of(page))
    assert re.findall("<li>(.*?), <cite>", page) == ["Goldstein et al.", "Westfall and Young"]


def test_a_passage_that_holds_for_some_patients_names_them(test):
    at = {
        hz: with_inputs(test, signal={"function": "remove_line_noise", "line_freq": hz})
        for hz in (50, 60)
    }
    told = methods_of({"a": at[50], "b": at[60], "c": at[50], "d": test})
    assert re.fullmatch("For a and c: .* 50 Hz.*\nFor b: .* 60 Hz.*", told["Signals"])
    assert "For " not in told["Shift test"]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.data())
def test_any_setting_may_be_missing(test, data):
    record = {"function": "preprocess_goldstein", "band": [75, 200], "method": "butterworth"}
    record |= {"measure": "power", "fs_out": 100, "reference": "average", "spikes": "fill"}

    def part(values):
        return {k: v for k, v in values.items() if k == "function" or data.draw(st.booleans())}

    result = replace(test, settings=part(with_inputs(test, signal=part(record)).settings))
    assert not re.search(r"None|[{}]|  ", " ".join(methods_of(result).values()))


@pytest.mark.parametrize("folder", ["/home/secret/", "C:\\secret\\", "~/secret/", "secret/"])
def test_no_words_or_paths_come_from_records_tables_or_keys(test, write, folder):
    features = {"function": "causal_lm", "model": f"{folder}model.bin", "layer": 3, "context": 8}
    features |= {"prefix": ["secret", "words"], "cache": folder}
    signal = {"function": f"{folder}clean.py", "left_out": {"G7": "marked bad: secret lesion"}}
    result = with_inputs(test, features=features, signal=signal)
    electrodes = ELECTRODES.assign(file=f"{folder}a.tsv", notes="secret", label=f"{folder}x.annot")
    keys = [f"{folder}{name}/run.edf" for name in "ab"]
    options = {
        "results": dict.fromkeys(keys, result),
        "electrodes": dict.fromkeys(keys, electrodes),
    }
    page = write(**options)
    assert "secret" not in text_of(page)
    assert all(part in page for part in ("model.bin", "G7", "Patient run.edf (2)"))
    assert keys[0] in text_of(write(**options, paths=True))


def test_a_transcript_and_sound_are_there_when_asked_for(write):
    words = pd.DataFrame({"word": ["Hello", "<b>", "Bye"], "speaker": ["A", "A", "B"]})
    sound = ca.Signal(np.sin(np.arange(8000) / 5) / 2, fs=8000)
    page = write(transcript=words, audio=sound)
    assert "[A] Hello <b> [B] Bye" in text_of(page)
    heard, fs = soundfile.read(BytesIO(base64.b64decode(re.search('flac;base64,(.*?)"', page)[1])))
    assert fs == 8000 and heard == pytest.approx(np.asarray(sound), abs=1e-4)


def test_raw_recordings_show_bleed_that_an_analysis_credited(write, tmp_path):
    pytest.importorskip("mne")
    pytest.importorskip("nilearn")
    ca.datasets.write_bids(tmp_path / "secret", n_patients=1, n_runs=1, duration=30)
    subject = ca.io.read_bids(tmp_path / "secret")
    credited = regression.shift_test(*patient(0, ["G25", "G1", "G2"]), n_shifts=99, **OPTIONS)
    page = write(credited, recordings=subject)
    assert "Sound bleeds into G25." in page
    assert table_of(page, "electrodes").Note.tolist() == ["contaminated", "", ""]
    assert all(part in page for part in ("G32</td><td>marked bad", "median spectrum", "stripe"))
    assert not re.search("secret|vhdr|ferry|<audio", re.sub('base64,.*?"', "", page))
    assert "run-1_ieeg.vhdr" in write(recordings=subject, paths=True)


def test_an_existing_file_survives_unless_it_is_to_be_replaced(test, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ca.report(path, test)
    with pytest.raises(ValueError, match="needs the columns name"):
        ca.report(path, test, electrodes=ELECTRODES[["region"]], overwrite=True)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("mine", [path])


def test_bad_input(test, tmp_path):
    for results, options, error, message in [
        ({}, {}, ValueError, "nothing to report"),
        ({"a": np.ones(3)}, {}, TypeError, r"results\['a'\] is a ndarray"),
        ({"b": test}, {"electrodes": {"a": ELECTRODES}}, ValueError, "no key that names its"),
        (
            None,
            {"electrodes": {"a": ELECTRODES}, "audio": [0.0]},
            TypeError,
            "audio must be a dict",
        ),
        (None, {"recordings": np.ones((99, 2))}, TypeError, "ca.Signal"),
        (test, {"electrodes": ELECTRODES.assign(name=list("abc"))}, ValueError, "same names"),
    ]:
        with pytest.raises(error, match=message):
            ca.report(tmp_path / "report.html", results, **options)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def with_markup(tmp_path_factory):
    names = ["G10", MARKUP, "G2"]
    features, signal, onsets = patient(0, names)
    record = {"function": "causal_lm", "model": MARKUP, "layer": 1, "context": 8}
    test = regression.shift_test(ca.Signal(features, record=record), signal, onsets, **OPTIONS)
    test = replace(test, encoding=replace(test.encoding, best_r=np.array([-0.1, np.nan, -0.25])))
    electrodes = {MARKUP: pd.DataFrame({"name": names, "region": MARKUP})}
    path = tmp_path_factory.mktemp("markup") / "report.html"
    return ca.report(path, {MARKUP: {MARKUP: test}}, electrodes=electrodes, title=MARKUP)


def test_users_text_stays_text(with_markup):
    page = with_markup.read_text(encoding="utf-8")
    assert (page.count("<script"), page.count("<img")) == (1, 1)
    assert table_of(page, "electrodes").iloc[1, :4].tolist() == [MARKUP] * 4
    assert f"language model {MARKUP}," in text_of(page)


def test_in_a_browser_the_table_sorts_and_nothing_is_fetched(with_markup):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=chromium).new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: requests.append(message.text))
        page.goto(with_markup.as_uri())

        def sorted_by(heading):
            page.locator("#electrodes").get_by_role("button", name=heading).click()
            return page.locator("#electrodes td:nth-child(3)").all_text_contents()

        assert sorted_by("held-out r") == ["G2", "G10", MARKUP]
        assert sorted_by("held-out r") == ["G10", "G2", MARKUP]
        assert sorted_by("Electrode") == [MARKUP, "G2", "G10"]
        assert page.title() == MARKUP
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert [url for url in requests if not url.startswith("data:")] == [with_markup.as_uri()]
