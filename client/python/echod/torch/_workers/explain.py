"""Says where each step of a DataLoader runs, and what an echo does again."""

from __future__ import annotations

from typing import Any

from .folders import Folder
from .run import Setup
from .stages import innermost, split
from .translate import flatten, title


def _titles(steps: list[Any]) -> list[str]:
    return [title(step) for step in steps]


def explain(setup: Setup, folder: Folder | None, reason: str) -> str:
    code, workers = setup.code, setup.options.workers
    dataset = innermost(code.dataset)[0]
    python = f"in {workers} Python worker{'s' * (workers > 1)}" if workers else "in the trainer"
    each_use: list[str] = []
    if folder:
        translation = folder.translation
        native = _titles([translation.steps[place] for place in translation.operations])
        lines = ["Once for each read, in the daemon: reading and decoding."]
        if native:
            lines.append(f"Once for each use, in the daemon: {', '.join(native)}.")
        each_use = _titles(translation.rest)
    else:
        native = []
        call = "__getitem__" if setup.samplers else "__iter__"
        lines = [f"Once for each read, {python}: {type(dataset).__name__}.{call}."]
        if setup.samplers and split(code.dataset):
            joint = getattr(dataset, "transform", None) or getattr(dataset, "transforms", None)
            each_use = _titles(flatten(joint)) or ["the transforms of its parts"]
    each_use += [f"{title(code.per_use)} (per_use)"] if code.per_use else []
    if folder and folder.whole:
        lines.append(f"Once for each batch, in libechod: {', '.join(each_use)} and stacking.")
        lines.append("No Python worker is needed.")
        each_use = []
    else:
        if each_use:
            lines.append(f"Once for each use, {python}: {', '.join(each_use)}.")
        lines.append(f"Once for each batch, {python}: {title(code.collate)}.")
        if reason:
            lines.append(f"The daemon does no more, because {reason}.")

    if setup.evaluation:
        lines.append("Nothing is shuffled, so this is an evaluation, which never echoes.")
        return "\n".join(lines)
    if native or each_use:
        lines.append(f"An echo at after_decode redoes {', '.join(native + each_use)}.")
    else:
        lines.append(
            "An echo redoes nothing, so it is an exact copy, and auto stops at factor 2 unless "
            "max_factor is given. Move random augmentation to per_use."
        )
    if setup.samplers and setup.width == 1 and code.batched:
        lines.append("The samples of a batch stay together, so whole batches are echoed.")
    return "\n".join(lines)
