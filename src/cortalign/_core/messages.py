"""Warnings, the error for a missing extra, and the wording that messages share."""

import importlib
import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

_PACKAGE_FOLDER = str(Path(__file__).parents[1])


class CortalignWarning(UserWarning):
    """Something about the data that the user should know before trusting a result."""


def warn(message: str) -> None:
    """Issue a `CortalignWarning` that points at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CortalignWarning, stacklevel=level)


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Join items for a message, counting those past `limit` instead of naming them."""
    texts = [str(item) for item in items]
    shown = ", ".join(texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit} more"


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which could not be imported ({error}). In your clone of "
            f'cortalign, run: pip install ".[{extra}]"'
        ) from error
