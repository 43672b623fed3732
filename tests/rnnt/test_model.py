import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from cortalign import rnnt
from cortalign.rnnt.alphabets import decode_text, encode_text


def same_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


def test_defaults_are_the_papers():
    model = rnnt.Transducer()
    assert [layer.forwards.hidden_size for layer in model.encoder] == [640] * 6
    assert (model.predictor.hidden_size, model.output.out_features) == (1024, 42)
    assert len(rnnt.TransducerConfig(alphabet=rnnt.FRENCH).alphabet) + 1 == 72


def test_untrained_control_is_seeded_and_leaves_torchs_generator_alone(tiny):
    before = torch.get_rng_state()
    assert same_weights(rnnt.Transducer(tiny(), rng=3), rnnt.Transducer(tiny(), rng=3))
    assert not same_weights(rnnt.Transducer(tiny(), rng=3), rnnt.Transducer(tiny(), rng=4))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("bidirectional", [False, True])
def test_sound_reaches_the_top_of_an_untrained_stack(tiny, speak, bidirectional):
    model = rnnt.Transducer(tiny(encoder_layers=6, bidirectional=bidirectional))
    layers = rnnt.activations(speak("aéc céa"), fs=8000, model=model, layer=["T1", "T6"])
    assert layers["T6"][30:-30].std(0).mean() > 0.1 * layers["T1"].std(0).mean()


def test_bidirectional_layer_equals_torchs_and_ignores_padding(tiny):
    model = rnnt.Transducer(tiny(encoder_layers=1, bidirectional=True))
    layer, reference = model.encoder[0], torch.nn.LSTM(240, 24, bidirectional=True)
    backwards = {f"{k}_reverse": v for k, v in layer.backwards.state_dict().items()}
    reference.load_state_dict(layer.forwards.state_dict() | backwards)
    inputs = torch.linspace(0, 999, 2 * 9 * 240).sin().reshape(2, 9, 240)
    encoded = model.encode(inputs, torch.tensor([9, 5]))
    torch.testing.assert_close(encoded[1, :5], reference(inputs[1, :5])[0])


def test_checkpoint_round_trip(tiny, tmp_path):
    model = rnnt.Transducer(tiny(bidirectional=True, encoder_units=np.int64(6)), rng=5)
    rnnt.save_model(tmp_path / "new" / "model", model)
    loaded = rnnt.load_model(tmp_path / "new" / "model")
    assert loaded.config == model.config and same_weights(loaded, model)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        rnnt.save_model(tmp_path / "new" / "model", model)


def test_a_checkpoint_of_the_first_release_opens_and_is_still_what_is_written(tmp_path):
    stored = Path(__file__).with_name("checkpoint_format_1")
    model, weights = rnnt.load_model(stored), stored / "model.safetensors"
    torch.testing.assert_close(
        dict(model.state_dict()), safetensors.torch.load_file(weights), rtol=0, atol=0
    )
    rnnt.save_model(tmp_path, model)
    assert json.loads((tmp_path / "config.json").read_text()) == json.loads(
        (stored / "config.json").read_text()
    )


def test_int8_is_version_2_and_within_half_a_level_of_each_row(tiny, tmp_path):
    model = rnnt.Transducer(tiny(residual=True))
    model.output.weight.data[0] = 0
    model.output.weight.data[1] *= 1000
    rnnt.save_model(tmp_path / "full", model)
    rnnt.save_model(tmp_path, model, int8=True)
    assert json.loads((tmp_path / "config.json").read_text())["version"] == 2
    small, full = ((tmp_path / name / "model.safetensors").stat().st_size for name in ("", "full"))
    assert small < full / 3
    for new, old in zip(rnnt.load_model(tmp_path).parameters(), model.parameters(), strict=True):
        level = old.abs().amax(1, keepdim=True) / 127 if old.ndim == 2 else 0
        assert new.dtype == torch.float32 and ((new - old).abs() <= 0.501 * level).all()


def test_int8_weights_without_their_scale_are_refused(tiny, tmp_path):
    rnnt.save_model(tmp_path, rnnt.Transducer(tiny()), int8=True)
    weights = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    del weights["output.weight.scale"]
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"output\.weight\.scale is absent"):
        rnnt.load_model(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder_units": 25}, r"encoder.0.forwards.weight_ih_l0 is \(96, 240\).*\(100, 240\)"),
        ({"encoder_units": 10**6}, "encoder.0.forwards.weight_ih_l0 is"),
        ({"encoder_layers": 3}, "encoder.2.forwards.weight_ih_l0 is absent"),
        ({"encoder_layers": 1}, r"encoder.1.forwards.\w+ is \(.*should be absent"),
        ({"alphabet": "ab"}, "embedding.weight is"),
        ({"version": 3}, "version is 3, not 1 or 2"),
        ({"format": None}, "pretrained_activations"),
        ({"heads": 2}, "config.json.*heads"),
    ],
)
def test_checkpoint_that_does_not_match_its_configuration(tiny, tmp_path, change, message):
    rnnt.save_model(tmp_path, rnnt.Transducer(tiny()))
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        rnnt.load_model(tmp_path)


def test_truncated_or_absent_checkpoint(tiny, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        rnnt.load_model(tmp_path)
    rnnt.save_model(tmp_path, rnnt.Transducer(tiny()))
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        rnnt.load_model(tmp_path)


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (rnnt.TransducerConfig, {"alphabet": "aba"}, "alphabet repeats 'a'"),
        (rnnt.TransducerConfig, {"alphabet": ["a"]}, "one string"),
        (rnnt.TransducerConfig, {"encoder_layers": 0}, "encoder_layers must be at least 1"),
        (rnnt.TransducerConfig, {"bidirectional": "no"}, "bidirectional must be one of"),
        (rnnt.Recipe, {"ctc_only": 1}, "ctc_only must be a fraction below 1"),
        (rnnt.Recipe, {"precision": "float16"}, "precision must be one of"),
        (rnnt.Recipe, {"epochs": 2.5}, "epochs must be a whole number"),
    ],
)
def test_bad_settings(make, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(**settings)


def test_spellings_that_read_the_same_are_the_same():
    labels = encode_text("  L’E\u0301te\u0301\u00a0 dure\n", rnnt.FRENCH, "text")
    assert decode_text(labels, rnnt.FRENCH) == "l'été dure"
    assert list(encode_text("aA", "Aa", "text")) == [2, 1]


@given(st.text("abc", min_size=1, max_size=6), st.text("abc", max_size=6))
def test_error_rate_matches_the_recursion(said, written):
    def distance(a, b):
        if not a or not b:
            return len(a + b)
        swap = distance(a[1:], b[1:]) + (a[0] != b[0])
        return min(swap, distance(a[1:], b) + 1, distance(a, b[1:]) + 1)

    assert rnnt.character_error_rate(said, written) == distance(said, written) / len(said)


def test_error_rate_pools_clips():
    assert rnnt.character_error_rate(["A CAT", "sat"], ["a cut", ""]) == 4 / 8
    with pytest.raises(ValueError, match="2 references, but 1 hypotheses"):
        rnnt.character_error_rate(["a", "b"], "ab")
