"""Brings a DataLoader through Accelerate, which builds a plain one from some of its attributes.

The `timeout` attribute is one of those, so it carries echod's arguments, and Accelerate's adapter
is taught to look for them. Loaders without them are built as before.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any


class Timeout(float):
    rebuild: Callable[..., Any]  # takes torch's arguments


def _adopting(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def construct(
        self: Any, dataset: Any, use_stateful_dataloader: bool = False, **arguments: Any
    ) -> None:
        original(self, dataset, use_stateful_dataloader=use_stateful_dataloader, **arguments)
        timeout = arguments.get("timeout")
        if isinstance(timeout, Timeout):
            self.base_dataloader = timeout.rebuild(dataset, **arguments)
            self.dl_state_dict = self.base_dataloader.state_dict()

    vars(construct)["adopts_echod"] = True
    return construct


def prepare() -> None:
    """Never imports Accelerate."""
    adapter = getattr(sys.modules.get("accelerate.data_loader"), "DataLoaderAdapter", None)
    if adapter and not hasattr(adapter.__init__, "adopts_echod"):
        adapter.__init__ = _adopting(adapter.__init__)
