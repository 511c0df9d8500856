"""Keeps a training loader at the step that Lightning's fit loop is at."""

from __future__ import annotations

import weakref
from typing import Any

from .. import loader
from ..errors import Error
from . import _callers


def calling_loop() -> Any:
    return _callers.find("_FitLoop", "lightning", "pytorch_lightning")


def _stateful_loaders(loop: Any) -> list[Any]:
    loaders = getattr(loop._combined_loader, "flattened", [])
    return [each for each in loaders if hasattr(each, "load_state_dict")]


def check(loop: Any, given: loader.Loader) -> None:
    """Refuses the strategies in which a process's index isn't its place in the data."""
    wanted = getattr(loop.trainer.strategy, "distributed_sampler_kwargs", None) or {}
    parts = wanted.get("num_replicas", given.world_size)
    if given._given.world_size in (None, "auto") and parts < given.world_size:
        raise Error(
            f"this strategy divides the data among {parts} of its {given.world_size} processes, so "
            "pass the loader its data-parallel rank, world_size and replica"
        )


class Fit:
    """One `Trainer.fit` of one loader."""

    def __init__(self, loop: Any) -> None:
        self.loop = weakref.ref(loop)
        # Lightning's epoch numbers run ahead after some resumes, so a resumed loader ignores them.
        self.is_resumed = False
        self._began: tuple[int, int] | None = None  # a loop's first step, and Lightning's count

    @staticmethod
    def trains_on(loop: Any, given: loader.Loader) -> bool:
        return any(each is given for each in _stateful_loaders(loop))

    def load_state_left_out(self, given: loader.Loader) -> None:
        """Lightning loads no state from the end of an epoch, which would lose the retunes."""
        loop: Any = self.loop()
        loaders = _stateful_loaders(loop)
        states = getattr(loop, "_combined_loader_states_to_load", [])
        if self.is_resumed or len(states) != len(loaders):
            return
        for each, state in zip(loaders, states):
            if each is given and state is not None:
                given.load_state_dict(state)
                self.is_resumed = True
        # With reload_dataloaders_every_n_epochs, a later loader would meet the same state.
        loop._combined_loader_states_to_load = [
            None if each is given else state for each, state in zip(loaders, states)
        ]

    def has_no_batch_left(self) -> bool:
        """Resumed where `max_steps` met an epoch's end, Lightning asks that epoch for one more."""
        loop = self.loop()
        if loop is None or not self.is_resumed:
            return False
        return bool(loop.epoch_loop.batch_progress.current.ready >= loop.max_batches)

    def begin_loop(self, step: int, epoch_steps: int) -> int:
        """Returns the step to begin at."""
        loop = self.loop()
        if loop is None:
            return step
        progress = loop.epoch_loop.batch_progress
        if self.is_resumed and not progress.current.ready:
            step += -step % epoch_steps
        self._began = step, progress.total.processed
        return step

    def step_to_save(self, step: int) -> int:
        """A signal can come in mid-step. Lightning then does that step again, with its batch."""
        loop = self.loop()
        if loop is None or self._began is None:
            return step
        first, processed = self._began
        return min(step, int(first + loop.epoch_loop.batch_progress.total.processed - processed))
