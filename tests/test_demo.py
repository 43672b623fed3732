import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sample_cache import sample_cache

from cortalign import demo


@pytest.mark.pretrained
def test_the_demo_finds_the_planted_electrodes_and_leaves_the_noise(
    tmp_path, tmp_path_factory, capsys, monkeypatch
):
    tables, summary = [], demo.summary
    monkeypatch.setattr(
        demo, "summary", lambda *results: tables.append(summary(*results)) or tables[0]
    )
    demo.main(["--figure", str(tmp_path / "curves.png"), "--cache", sample_cache(tmp_path_factory)])

    (table,) = tables
    latency, speech, language = table["planted", "latency"], table["speech"], table["language"]
    acoustic, lexical = (table.index.str.startswith(kind) for kind in ("acoustic", "lexical"))
    assert_array_equal(speech.significant, acoustic | lexical)
    assert language.significant[lexical].all()
    assert not language.significant[np.isnan(latency)].any()
    assert_allclose(speech.peak_lag[acoustic], latency[acoustic], atol=0.06)
    assert_allclose(language.peak_lag[lexical], latency[lexical], atol=0.06)
    assert (speech.best_r > language.best_r)[acoustic].all()
    assert "SIMULATED" in capsys.readouterr().out
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
