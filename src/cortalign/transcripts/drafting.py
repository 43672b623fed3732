"""Draft a transcript with Whisper."""

from functools import partial
from itertools import islice
from typing import Any

import pandas as pd

from .._core.checks import whole_number
from .._core.devices import torch_device
from .._core.parallel import progress_bar
from .._core.runs import as_runs, like_input
from .runs import each_run
from .speech import FS, Condensed

_WINDOW_SECONDS = 30


def draft_transcript(
    audio: Any,
    *,
    fs: float,
    model: Any = "openai/whisper-small",
    tokenizer: Any = None,
    language: str = "en",
    batch_size: int = 8,
    device: str = "auto",
    progress: bool = True,
) -> Any:
    """Transcribe the speech in a recording with Whisper, on this machine, for a person to correct.

    Long silences, in which Whisper invents text, are left out, and the rest is cut at pauses into
    clips of up to 30 s. Each clip is decoded greedily and on its own, so an error cannot spread.

    Parameters
    ----------
    audio : array, shape (samples,) or (samples, channels), or a list with one per run
        A recording of any length.
    fs : float
        Its sampling rate in Hz.
    model : str, path or transformers model
        A Whisper checkpoint's hub name or folder, or a ``WhisperForConditionalGeneration``.
    tokenizer : str, path or transformers tokenizer, optional
        By default, the one stored with `model`.
    language : str
        The language spoken, as a code such as ``"fr"``.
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
    runs = each_run(partial(Condensed, fs=fs), as_runs(audio))
    whisper, tokenizer, extractor = _load(model, tokenizer, device)
    prompt = _prompt(whisper, language)
    spans = [speech.clips(_WINDOW_SECONDS) for speech in runs]
    clips = [(speech, span) for speech, own in zip(runs, spans, strict=True) for span in own]
    texts = []
    for start in progress_bar(range(0, len(clips), batch_size), show=progress, label="Drafting"):
        batch = [speech.audio(*span) for speech, span in clips[start : start + batch_size]]
        inputs = extractor(batch, sampling_rate=FS, return_tensors="pt", return_attention_mask=True)
        tokens = whisper.generate(**inputs.to(whisper.device), **prompt, do_sample=False)
        texts += tokenizer.batch_decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
    remaining = map(str.strip, texts)
    drafts = [
        pd.DataFrame({"text": list(islice(remaining, len(own)))}).join(speech.times(own))
        for speech, own in zip(runs, spans, strict=True)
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


def _prompt(whisper: Any, language: str) -> dict[str, str]:
    if getattr(whisper.generation_config, "is_multilingual", False):
        return {"language": language, "task": "transcribe"}
    if language != "en":
        raise ValueError(
            f"language={language!r} needs a multilingual model, but this one knows only English "
            "('en'). Use a checkpoint whose name does not end in '.en'."
        )
    return {}
