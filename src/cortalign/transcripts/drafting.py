"""Draft a transcript with Whisper."""

import zlib
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from .._core.audio import audio_rate
from .._core.checks import Array, whole_number
from .._core.devices import torch_device
from .._core.parallel import progress_bar
from .._core.runs import as_runs, each_run, like_input, per_run, run_label
from .speech import FRAME_RATE, FS, Condensed

_WINDOW_SECONDS = 30
# Before anything is heard, each language counts as if for so many seconds, and English for more.
_HEAD_START, _ENGLISH_HEAD_START = 0.05, 1.0
# Whisper's own signs of a failed clip: unlikely tokens, or text that repeats itself.
_LOWEST_MEAN_LOG_P, _MOST_COMPRESSION = -1.0, 2.4
# A run with less speech than this is judged only together with the others.
_SHORTEST_JUDGED_SECONDS = 60


@per_run
def draft_transcript(
    audio: Any,
    *,
    fs: float | None = None,
    model: Any = "openai/whisper-small",
    tokenizer: Any = None,
    language: str | None = None,
    batch_size: int = 8,
    device: str = "auto",
    progress: bool = True,
) -> pd.DataFrame | list[pd.DataFrame]:
    """Transcribe the speech in a recording with Whisper, on this machine, for a person to correct.

    Long silences, in which Whisper invents text, are left out, and the rest is cut at pauses into
    clips of up to 30 s. Each clip is decoded greedily and on its own, so an error cannot spread.

    Parameters
    ----------
    audio : array, shape (samples,) or (samples, channels), or a list with one per run
        A recording of any length.
    fs : float, optional
        Its sampling rate in Hz, unless it carries it.
    model : str, path or transformers model
        A Whisper checkpoint's hub name or folder, or a ``WhisperForConditionalGeneration``.
    tokenizer : str, path or transformers tokenizer, optional
        By default, the one stored with `model`.
    language : str, optional
        The language spoken, as a code such as ``"fr"``. By default the model detects each clip's,
        leaning towards those heard before it. A model that knows only English cannot, and instead
        refuses audio of which it makes out less than half, unless this is ``"en"``.
    batch_size : int
        The number of clips decoded at once.
    device : str
        Where the model runs; ``"auto"`` takes a CUDA card if there is one.
    progress : bool
        Show a progress bar.

    Returns
    -------
    DataFrame, or a list with one per run
        ``text``, ``onset`` and ``offset`` (seconds), one row per clip. `force_align` takes this
        table and times its words.
    """
    batch_size = whole_number(batch_size, "batch_size")
    runs = each_run(partial(Condensed, fs=audio_rate(audio, fs)), as_runs(audio))
    whisper, tokenizer, extractor = _load(model, tokenizer, device)
    spans = [speech.clips(_WINDOW_SECONDS) for speech in runs]
    clips = [(run, span) for run, run_spans in enumerate(spans) for span in run_spans]
    writer = _Writer(whisper, tokenizer, language, np.array([*map(len, runs)]) / FRAME_RATE)
    texts = []
    for start in progress_bar(range(0, len(clips), batch_size), show=progress, label="Drafting"):
        batch = clips[start : start + batch_size]
        sounds = [runs[run].audio(*span) for run, span in batch]
        inputs = extractor(
            sounds, sampling_rate=FS, return_tensors="pt", return_attention_mask=True
        )
        seconds = np.array([*map(len, sounds)]) / FS
        texts += writer.write(inputs.to(whisper.device), [run for run, _ in batch], seconds)
    remaining = map(str.strip, texts)
    drafts = [
        pd.DataFrame({"text": list(islice(remaining, len(run_spans)))}).join(
            speech.times(run_spans)
        )
        for speech, run_spans in zip(runs, spans, strict=True)
    ]
    return like_input(drafts, audio)


def _load(model: Any, tokenizer: Any, device: str) -> tuple[Any, Any, Any]:
    import torch
    import transformers

    from ..embeddings.loading import load_model, load_tokenizer, private_copy

    target = torch_device(device)
    loaded = load_model(model, auto_class="AutoModelForSpeechSeq2Seq")
    if not isinstance(loaded, transformers.WhisperForConditionalGeneration):
        raise TypeError(
            f"model must be a WhisperForConditionalGeneration, but is a {type(loaded).__name__}. "
            "Pass the name of a Whisper checkpoint."
        )
    extractor = transformers.WhisperFeatureExtractor(feature_size=loaded.config.num_mel_bins)
    return private_copy(loaded, target, torch.float32), load_tokenizer(tokenizer, loaded), extractor


class _Writer:
    """Decodes batches of clips in turn, and keeps count of the languages that they are in."""

    def __init__(
        self, whisper: Any, tokenizer: Any, language: str | None, run_seconds: Array
    ) -> None:
        self.whisper, self.tokenizer, self.language = whisper, tokenizer, language
        self.settings = whisper.generation_config
        self.is_multilingual = getattr(self.settings, "is_multilingual", None)
        if not self.is_multilingual and language not in (None, "en"):
            raise ValueError(
                f"language={language!r} needs a multilingual model, but this one knows only "
                "English ('en'). Use a checkpoint whose name does not end in '.en'."
            )
        self.tokens = getattr(self.settings, "lang_to_id", None) or {}
        is_english = np.array([token == "<|en|>" for token in self.tokens])
        self.heard = np.where(is_english, _ENGLISH_HEAD_START, _HEAD_START)
        self.run_seconds, self.failed_seconds = run_seconds, np.zeros(len(run_seconds))

    def write(self, inputs: Any, runs: list[int], seconds: Array) -> list[str]:
        """Return the text of each clip, given its run and its length."""
        import torch

        with torch.no_grad():
            encoded = self.whisper.get_encoder()(inputs.input_features)
            prompt = {}
            if self.is_multilingual:
                language = self.language or list(self._detect(encoded[0], seconds))
                prompt = {"language": language, "task": "transcribe"}
            tokens = self.whisper.generate(
                **inputs, encoder_outputs=encoded, **prompt, do_sample=False
            )
            texts = self.tokenizer.batch_decode(
                tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            if self.is_multilingual is False and self.language is None:
                failed = list(map(self._has_failed, encoded[0], tokens.tolist(), texts))
                np.add.at(self.failed_seconds, runs, seconds * failed)
                self._refuse_other_languages()
        return texts

    def _log_p(self, encoded: Any, ids: list[int]) -> Any:
        """Return (tokens, vocabulary) for one clip: what follows the start token, and each id."""
        read = encoded.new_tensor([[self.settings.decoder_start_token_id, *ids]]).long()
        output = self.whisper(
            encoder_outputs=(encoded[None],), decoder_input_ids=read, use_cache=False
        )
        return output.logits[0].log_softmax(-1).cpu().numpy()

    def _detect(self, batch: Any, seconds: Array) -> Iterator[str]:
        """Weigh each language by how long it has been heard, since a short clip is ambiguous."""
        for encoded, length in zip(batch, seconds, strict=True):
            p = softmax(self._log_p(encoded, [])[0, list(self.tokens.values())])
            self.heard += length * p
            yield list(self.tokens)[np.argmax(p * self.heard)]

    def _has_failed(self, encoded: Any, tokens: list[int], text: str) -> bool:
        written = [token for token in tokens if token < self.tokenizer.eos_token_id]
        if not written or len(text.encode()) > _MOST_COMPRESSION * len(
            zlib.compress(text.encode())
        ):
            return True
        log_p = self._log_p(encoded, [self.settings.no_timestamps_token_id, *written])
        return log_p[np.arange(len(written)) + 1, written].mean() < _LOWEST_MEAN_LOG_P

    def _refuse_other_languages(self) -> None:
        failed, total = self.failed_seconds, self.run_seconds
        runs = np.flatnonzero((failed > total / 2) & (total >= _SHORTEST_JUDGED_SECONDS))
        if len(runs) or failed.sum() > total.sum() / 2:
            name = run_label("audio", runs[0], len(total)) if len(runs) else "audio"
            raise ValueError(
                f"model knows only English, and makes out less than half of {name}. If that is in "
                "another language, use a multilingual model such as 'openai/whisper-small'. If it "
                "is English but hard to hear, pass language='en'."
            )
