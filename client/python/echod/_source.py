"""Resolves what only the caller's process knows about a source."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from .errors import Error


def _variable(match: re.Match[str]) -> str:
    name = f"WDS_{match[1]}"
    if name not in os.environ:
        raise Error(f"source: {match[0]} stands for the variable {name}, which is not set")
    return os.environ[name]


def _resolve_one(part: str) -> str:
    part = os.path.expanduser(re.sub(r"\$\{(\w+)\}", _variable, part))
    if not part or re.match(r"\{*/|[A-Za-z0-9]+://|pipe:", part):
        return part
    return os.path.join(os.getcwd(), part.removeprefix("./"))


def resolve(source: object) -> object:
    """Makes paths absolute, and fills in `~` and WebDataset's `${X}`."""
    if isinstance(source, (str, bytes, os.PathLike)):
        parts = re.split(r"::(?![0-9a-zA-Z:.%]*\])", os.fsdecode(source))  # but not in [::1]
        return "::".join(map(_resolve_one, parts))
    if isinstance(source, Iterable) and not isinstance(source, dict):
        return [resolve(part) for part in source]
    return source
