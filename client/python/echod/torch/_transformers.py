"""Gives the checkpoints of transformers' Trainer a loader's retunes."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

from .. import loader
from . import _callers

_KEY = "echod"


def calling_trainer() -> Any:
    """None within its constructor too, which measures a `train_dataset`."""
    trainer = _callers.find("Trainer", "transformers")
    return trainer if hasattr(trainer, "control") else None


@functools.cache
def _callback_class() -> Any:
    base: Any = sys.modules["transformers"].TrainerCallback

    class EchodCallback(base):  # type: ignore[misc]
        """Trainer finds the step by itself, with `set_epoch` and `skip_first_batches`."""

        def __init__(self, given: loader.Loader) -> None:
            self._loader = weakref.ref(given)

        def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
            given, saved = self._loader(), state.stateful_callbacks.get(_KEY)
            # At another world size, Trainer's step may lie before the one that the state allows.
            if given and saved and saved["world_size"] == given.world_size:
                given.load_state_dict(saved)

        def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
            """No event comes just before each kind of save."""
            if given := self._loader():
                state.stateful_callbacks[_KEY] = given.state_dict()

    return EchodCallback


def join(trainer: Any, given: loader.Loader) -> None:
    if given._evaluation:
        keywords = getattr(trainer.gather_function, "keywords", {})
        gather = trainer.accelerator.gather_for_metrics
        trainer.gather_function = functools.partial(gather, **keywords)
    else:
        trainer.remove_callback(_callback_class())
        trainer.add_callback(_callback_class()(given))
