"""Load a model and its tokenizer, name its weights by a digest, and pack them to travel."""

import copy
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from .._core.checks import Seed
from .._core.messages import listing
from .alterations import has_replaced_forward, is_plain, rearrangements, runs_other_code
from .cache import digest

# Where a model came from and how it was saved, which change nothing that it computes.
_PROVENANCE = {"_name_or_path", "architectures", "dtype", "transformers_version"}
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# An attribute that tells a control from the trained model whose name it has.
_UNTRAINED = "_cortalign_untrained"

_loading = threading.Lock()


def model_name(model: Any) -> str:
    """Return what a record calls a model: its hub name, the name of its folder, or its class."""
    given = model if isinstance(model, str | os.PathLike) else getattr(model, "name_or_path", "")
    name = os.fspath(given) or type(model).__name__
    if not _HUB_NAME.fullmatch(name) or Path(name).exists():
        name = Path(name).absolute().name
    return f"untrained {name}" if getattr(model, _UNTRAINED, False) else name


def model_digest(model: Any) -> str:
    """Return a digest of a model's configuration and of every weight."""
    if runs_other_code(model):
        raise ValueError(
            "model has hooks, adapters or other code of its own, and cache= cannot tell when those "
            "change. Merge them into the weights, or leave out cache=."
        )
    config: Any = model.config
    settings = config.to_dict() if hasattr(config, "to_dict") else asdict(config)
    tensors = [
        digest(name, str(tensor.dtype), tensor.cpu().flatten().view(torch.uint8).numpy())
        for name, tensor in model.state_dict().items()
    ]
    key = digest({key: settings[key] for key in settings.keys() - _PROVENANCE}, tensors)
    return digest(key, changes) if (changes := rearrangements(model)) else key


@dataclass(frozen=True)
class Packed:
    """A model as its class, configuration and weights.

    A transformers model may not pickle as it is: those with weight norm refuse to, and so do any
    that were ever asked for their hidden states.
    """

    kind: type
    config: Any
    weights: dict[str, torch.Tensor]

    @classmethod
    def if_possible(cls, model: Any) -> Any:
        """Pack a plain transformers model, and return any other as it is."""
        if not (hasattr(model, "save_pretrained") and is_plain(model)):
            return model
        weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
        return cls(type(model), model.config, weights)

    def unpack(self) -> Any:
        """Return the model."""
        from transformers.initialization import no_init_weights

        with no_init_weights():
            model = self.kind(self.config)
        model.load_state_dict(self.weights, assign=True)
        return model


@contextmanager
def seeded_torch(seed: Any) -> Iterator[None]:
    """Seed torch's generators from a numpy seed, and put the caller's back afterwards."""
    cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=cards):
        number = int(np.random.default_rng(seed).integers(2**63))
        torch.default_generator.manual_seed(number)
        if cards:
            torch.cuda.manual_seed(number)
        yield


def untrained(model: Any, *, rng: Seed = 0) -> "transformers.PreTrainedModel":
    """Return a model of the same architecture with fresh random weights, as a control.

    It shows how much of a result is owed to the architecture and the input, and not to training.

    Parameters
    ----------
    model : str, path or transformers model
        Only its configuration is read, so no weights are downloaded.
    rng : int or numpy.random.Generator
        Seeds the weights, which are drawn as transformers draws them before training.

    Returns
    -------
    transformers model
        To pass as ``model=``. It finds the tokenizer of the model that it came from.

    Examples
    --------
    >>> import cortalign as ca
    >>> from transformers import GPT2Config, GPT2Model
    >>> small = GPT2Model(GPT2Config(n_layer=1, n_head=1, n_embd=4))
    >>> control = ca.embeddings.untrained(small, rng=1)
    >>> bool((control.wte.weight == small.wte.weight).all())
    False
    """
    if isinstance(model, str | os.PathLike):
        config = transformers.AutoConfig.from_pretrained(os.fspath(model), trust_remote_code=False)
        name = (config.architectures or [""])[0]
        build = getattr(transformers, name, None) or transformers.AutoModel.from_config
    else:
        loaded = load_model(model)
        config, build = copy.deepcopy(loaded.config), type(loaded)
    config.dtype = torch.float32
    with seeded_torch(rng):
        control = build(config).eval()
    setattr(control, _UNTRAINED, True)
    return control


def load_model(model: Any, *, auto_class: str = "AutoModel", dtype: Any = torch.float32) -> Any:
    """Return a transformers model. It may be the caller's own: only read it, or `private_copy` it.

    Names and folders give safetensors weights only, and never run code of their own. A
    ``PeftModel`` gives the model inside it, whose layers hold the adapters.
    """
    if isinstance(model, str | os.PathLike):
        return _from_pretrained(os.fspath(model), auto_class, dtype)
    if is_peft(model):
        if model.active_peft_config.is_prompt_learning:
            raise ValueError(
                "model is a PeftModel with a learned prompt, which only causal_lm and "
                "word_surprisal can run. Pass model.get_base_model() to leave the prompt out."
            )
        model = model.get_base_model()
    if not isinstance(model, transformers.PreTrainedModel):
        raise TypeError(
            "model must be a hub name, a folder or a loaded transformers model, but got a "
            f"{type(model).__name__}."
        )
    if getattr(model, "is_quantized", False) or any(p.is_meta for p in model.parameters()):
        raise ValueError(
            "model is quantised or partly offloaded. Pass its name or folder instead, with "
            "precision='bfloat16' if memory is short."
        )
    return model


def is_peft(model: Any) -> bool:
    """Tell whether `model` is one of peft's wrappers, without importing peft."""
    return isinstance(model, torch.nn.Module) and hasattr(type(model), "get_base_model")


def _from_pretrained(name: str, auto_class: str, dtype: Any) -> Any:
    try:
        with _loading, _no_loading_bar(), _no_conversion_service():
            model, report = getattr(transformers, auto_class).from_pretrained(
                name,
                dtype=dtype,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
    except OSError as error:
        if "file named model.safetensors" not in str(error):
            raise
        raise OSError(_how_to_convert(name, auto_class)) from None
    # transformers fills missing weights with random numbers. The mask vector serves training only.
    missing = sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key)
    if missing:
        raise ValueError(
            f"model={name!r} lacks weights that a {type(model).__name__} needs: "
            f"{listing(missing, 3)}. Use a complete checkpoint."
        )
    for key in report["missing_keys"]:
        model.get_parameter(key).data.zero_()  # or each load would have another digest
    return model


def _how_to_convert(name: str, auto_class: str) -> str:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    kind = (config.architectures or [auto_class])[0]
    is_folder = Path(name).is_dir()
    folder = name if is_folder else name.rpartition("/")[2]
    download = "" if is_folder else f"run `hf download {name} --local-dir {folder}`, then "
    return (
        f"model={name!r} has no safetensors weights, and .bin files are pickles, which cortalign "
        f"never opens. If you trust them, convert them once: {download}call "
        f"transformers.{kind}.from_pretrained({folder!r}).save_pretrained({folder!r}), and pass "
        f"model={folder!r}."
    )


@contextmanager
def _no_conversion_service() -> Iterator[None]:
    """Keep transformers from asking a web service to convert a model that has only .bin files."""
    before = os.environ.get(_NO_CONVERSION)
    os.environ[_NO_CONVERSION] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[_NO_CONVERSION]
        else:
            os.environ[_NO_CONVERSION] = before


@contextmanager
def _no_loading_bar() -> Iterator[None]:
    """Hide the bar that transformers shows for even the quickest load. Downloads keep theirs."""
    before = transformers.logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **options | {"disable": True})
    )
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(before)


def private_copy(model: Any, device: torch.device, dtype: torch.dtype) -> Any:
    """Return a copy to run and alter freely. Weights that need no conversion are shared.

    Merely asking transformers for hidden states leaves hooks on a model for good.
    """
    shared: dict[int, Any] = {
        id(weight): torch.nn.Parameter(weight.detach().to(device, dtype), requires_grad=False)
        for weight in model.parameters()
    }
    if any(map(has_replaced_forward, model.modules())):
        _check_ready(model, next(iter(shared.values())))
    for part in model.modules():
        hooks = *part._forward_pre_hooks.values(), *part._forward_hooks.values()
        shared |= {id(hook): hook for hook in hooks}
        # Pruning leaves computed weights behind, which torch refuses to copy.
        computed = (value for value in vars(part).values() if getattr(value, "grad_fn", None))
        shared |= {id(value): value.detach() for value in computed}
    return copy.deepcopy(model, shared).to(device).eval()


def _check_ready(model: Any, wanted: torch.Tensor) -> None:
    weight = next(model.parameters())
    if model.training or (weight.device, weight.dtype) != (wanted.device, wanted.dtype):
        raise ValueError(
            "model has a replaced forward, which may call its layers as they are. Call "
            f"model.to('{wanted.device}', {wanted.dtype}).eval() first."
        )


def drop_upper_blocks(blocks: torch.nn.ModuleList, n_kept: int) -> None:
    """Cut a private copy's blocks, unless a replaced one may have shifted the hidden states."""
    if len({type(block) for block in blocks}) == 1:
        del blocks[n_kept:]


def load_tokenizer(tokenizer: Any, model: Any) -> Any:
    """Return the tokenizer that `tokenizer` names or is; by default that stored with `model`."""
    if isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        return tokenizer
    source = model.name_or_path if tokenizer is None else tokenizer
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            "tokenizer must be a hub name, a folder or a loaded transformers tokenizer, but got a "
            f"{type(source).__name__}."
        )
    if not source:
        raise ValueError(
            "model was not loaded from a name or folder, so its tokenizer is unknown. Pass "
            "tokenizer=."
        )
    return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
