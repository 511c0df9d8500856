"""Finds the framework that is calling a loader.

Frameworks tell a DataLoader about ranks and resumes by rebuilding it, and tell any other iterable
nothing. So a loader looks at who calls it, and asks that object.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def find(class_name: str, *packages: str) -> Any:
    """The object of that class whose method has led here, with no code of the user's in between."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _package(frame) == "echod":
        frame = frame.f_back
    while frame and _package(frame) in packages:
        found = frame.f_locals.get("self")
        if any(kind.__name__ == class_name for kind in type(found).__mro__):
            return found
        frame = frame.f_back
    return None
