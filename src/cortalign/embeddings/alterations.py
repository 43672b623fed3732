"""Tell whether a loaded model is no more than its configuration and its weights.

Only such a model may be recomputed from its weights. Other code, such as a hook or an adapter,
cannot be named by a digest either, whereas another arrangement of stock layers can.
"""

import copy
from typing import Any

import torch

# transformers decorates some of its layers through kernels.
_STOCK_PACKAGES = ("torch.", "transformers.", "kernels.", "cortalign.")
_STOCK_ATTENTION = (None, "eager", "sdpa", "flex_attention")
# Settings of a module that change nothing in evaluation.
_IDLE_SETTINGS = {"training", "gradient_checkpointing", "name_or_path", "p", "dropout"}

Layout = dict[str, dict[str, str]]
# What each class and configuration builds, which takes longer to find than a few words' features.
_built: dict[tuple[type, str], Layout] = {}


def is_plain(model: Any) -> bool:
    """Tell whether the model is what its configuration builds, apart from its weights."""
    return not runs_other_code(model) and not rearrangements(model)


def runs_other_code(model: Any) -> bool:
    """Tell whether any part of the model has hooks, or code from outside torch and transformers."""
    attention = getattr(getattr(model, "config", None), "_attn_implementation", None)
    has_stock_attention = attention in _STOCK_ATTENTION or "flash" in str(attention)
    return not has_stock_attention or any(
        is_intercepted(part) or not type(part).__module__.startswith(_STOCK_PACKAGES)
        for part in model.modules()
    )


def is_intercepted(part: Any) -> bool:
    """Tell whether a call of this one module runs someone's hook or their own ``forward``."""
    hooks = *part._forward_pre_hooks.values(), *part._forward_hooks.values()
    # transformers records hidden states by hooks of its own.
    has_hooks = any(not _origin(hook).startswith("transformers.") for hook in hooks)
    return has_hooks or has_replaced_forward(part) or not _is_stock(type(part).forward)


def has_replaced_forward(part: Any) -> bool:
    """Tell whether this one module was given a ``forward`` other than that of its class."""
    return "forward" in vars(part) and part.forward != type(part).forward.__get__(part)


def body_of(model: Any) -> Any:
    """Return the model without its head, unless that would bypass something put around it."""
    return model if is_intercepted(model) else model.base_model


def rearrangements(model: Any) -> dict[str, Any]:
    """Describe the modules that differ from those which the model's configuration builds."""
    key = type(model), repr(model.config)
    if key not in _built:
        with torch.device("meta"):
            _built[key] = _layout(type(model)(copy.deepcopy(model.config)))
    built, found = _built[key], _layout(model)
    return {
        name: found.get(name)
        for name in built.keys() | found.keys()
        if not (name in built and name in found and built[name].items() <= found[name].items())
    }


def _layout(model: Any) -> Layout:
    return {name: _describe(part) for name, part in model.named_modules(remove_duplicate=False)}


def _describe(part: Any) -> dict[str, str]:
    settings = {
        name: repr(value)
        for name, value in vars(part).items()
        if isinstance(value, int | float | str | tuple)
        and not (name.startswith("_") or name in _IDLE_SETTINGS)
    }
    shapes = {name: tuple(weight.shape) for name, weight in part.named_parameters(recurse=False)}
    return settings | {"class": type(part).__name__, "weights": repr(sorted(shapes.items()))}


def _is_stock(function: Any) -> bool:
    """Look through decorators, which take on the name and module of what they wrap."""
    inner = getattr(function, "__wrapped__", None)
    return _origin(function).startswith(_STOCK_PACKAGES) and (inner is None or _is_stock(inner))


def _origin(function: Any) -> str:
    return getattr(function, "__globals__", {}).get("__name__", "")
