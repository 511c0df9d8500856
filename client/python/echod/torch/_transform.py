"""Runs a user's transform, so that its random draws and the training step's never meet."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import torch


class Transform:
    """All threads share torch's default generators, so a transform that draws from them can't run
    beside a step. It runs alone, with the generators seeded for its batch and put back afterwards.
    """

    def __init__(self, function: Callable[[tuple[Any, ...]], Any]) -> None:
        self.function = function
        self.draws: bool | None = None  # the first call shows it

    def alone(self, key: tuple[int, ...], device: torch.device) -> Callable[[Any], Any]:
        """The transform for the batch that `key` names. No other thread may draw while it runs."""
        generators = [torch.default_generator]
        if device.type == "cuda":
            generators.append(torch.cuda.default_generators[device.index])
        elif torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
        seed = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7], "little")
        return functools.partial(self._run_seeded, generators, seed)

    def _run_seeded(self, generators: list[torch.Generator], seed: int, fields: Any) -> Any:
        saved = [generator.get_state() for generator in generators]
        try:
            seeded = [generator.manual_seed(seed).get_state() for generator in generators]
            value = self.function(fields)
            if self.draws is None:
                self.draws = not all(map(torch.equal, seeded, (g.get_state() for g in generators)))
            return value
        finally:
            for generator, state in zip(generators, saved):
                generator.set_state(state)
