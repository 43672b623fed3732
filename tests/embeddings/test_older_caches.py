"""Caches of cortalign 0.1 serve the definitions that still hold, and no others."""

import numpy as np
import pytest
import transformers

from cortalign import embeddings
from cortalign.embeddings import extraction

AUDIO = (np.arange(64000) % 101 / 256).astype(np.float32)
JAPANESE = ["今日", "は"]

# The shard that cortalign 0.1 wrote for each call, and the keywords that still ask for it.
SHARDS = {
    "late speech": ("f9dd18b69df4ab84c61efcbde265a504", {}),
    "early speech": ("37b40ea1edc84eef051a6f18a2e0f95e", {"padding": "right"}),
    "early means": ("dc91961b248eaf8d64d9dd4ecaa950cf", {"padding": "right"}),
    "early full": ("43326ce591a352d1e05ce8b28fc5686c", {"padding": "right"}),
    "language": ("aba8d66fb8b541fdc4cc102bf8842e1c", {}),
    "causal": ("4ef97f689804d7d014f5a508d30eefb8", {"prefix": []}),
    "surprisal": ("42d270963009726c7ec3e17a4348aef1", {"prefix": [], "rank": False}),
    "layers": ("c083d78d30d4f069a91b12a756d67338", {"causal": False}),
    "japanese": ("55e4aeab0f448e9b8b73ac6e03aea807", None),
}


@pytest.mark.parametrize("name", SHARDS)
def test_an_old_shard_is_found_only_by_its_own_definition(
    name, make_whisper, make_causal, tmp_path, monkeypatch
):
    # A model's digest varies with the version of transformers.
    monkeypatch.setattr(extraction, "model_digest", lambda model: "weights")
    whisper = make_whisper(max_source_positions=100, vocab_size=400)
    text = {"tokenizer": transformers.ByT5Tokenizer()}
    hears, reads = {"fs": 16000, "model": whisper}, text | {"model": whisper, "prefix": ["</s>"]}
    causal = text | {"model": make_causal("gpt2", vocab_size=400)}
    function, arguments, options = {
        "late speech": ("whisper_speech", [AUDIO, [2.5, 3.0]], hears),
        "early speech": ("whisper_speech", [AUDIO, [0.5, 3.0]], hears),
        "early means": ("whisper_speech", [AUDIO, [0.5]], hears | {"offsets": [0.75]}),
        "early full": ("whisper_full", [AUDIO, ["we"], [0.5], [0.75]], hears | reads),
        "language": ("whisper_language", [["we"], [0.5], [0.75]], reads),
        "causal": ("causal_lm", [["we", "can"]], causal),
        "surprisal": ("word_surprisal", [["we", "can"]], causal),
        "layers": ("speech_layers", [AUDIO[:16000]], hears),
        "japanese": ("causal_lm", [JAPANESE], causal | {"prefix": ["</s>"]}),
    }[name]

    def shards(folder, **keywords):
        getattr(embeddings, function)(*arguments, **options, **keywords, cache=tmp_path / folder)
        return [path.stem for path in tmp_path.glob(f"{folder}/cortalign-cache-1/shards/*/*")]

    old, keywords = SHARDS[name]
    assert (old in shards("default")) == (keywords == {})
    if name == "late speech":
        assert old not in shards("strided", stride=1)
    if name == "surprisal":
        assert old not in shards("ranked", prefix=[])
    if keywords:
        assert shards("restored", **keywords) == [old]
