"""One DataLoader's job: its stream, its feeder and its workers, from epoch to epoch."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterDataPipe

from ... import _api, _native, _ranks, loader
from ..._attachment import Request
from ...errors import Error
from . import folders, plans
from .indexed import IndexedFeeder
from .iterated import IteratedFeeder
from .orders import Order, Samplers, decode_state, encode_state
from .pipeline import Options, Pipeline
from .process import Start
from .seeds import key_of
from .stages import innermost, stages_of
from .steps import Step
from .tasks import Code

_RECONNECT_MS = 60_000
_MOST_SAMPLES = 2**44
_MAX_FACTOR_OF_COPIES = 2


@dataclasses.dataclass
class Setup:
    """What a DataLoader's arguments come to. It is made anew for each epoch."""

    code: Code
    options: Options
    samplers: Samplers | None  # None for an iterable data set
    width: int  # the reads in a step
    reads: int | None  # in a pass
    steps: int | None
    drop_last: bool
    evaluation: bool
    persistent: bool
    generator: torch.Generator | None
    echo: Any
    name: str | None
    seed: int | None
    runtime_dir: str | os.PathLike[str] | None

    @property
    def redoes(self) -> bool:
        return stages_of(self.code).use is not None

    def job_echo(self) -> dict[str, Any]:
        echo = dict(self.echo) if isinstance(self.echo, dict) else {"factor": self.echo}
        if self.evaluation:
            echo["factor"] = 1
        if not self.redoes and echo.get("max_factor") is None:
            echo["max_factor"] = _MAX_FACTOR_OF_COPIES
        return {key: value for key, value in echo.items() if value is not None}


def own_place() -> _ranks.Place:
    group = _ranks.distributed()
    return _ranks.Place(*((group.get_rank(), group.get_world_size()) if group else (0, 1)))


def _job_name() -> str:
    address = os.environ.get("MASTER_ADDR", "")[:80]
    return _ranks.job() or f"{os.geteuid()}@{address}:{os.environ.get('MASTER_PORT', '')[:10]}"


def _attach(setup: Setup, settings: dict[str, Any], flags: int, state: Any) -> plans.Plans:
    """Nothing is divided here. Ranks only share a job, so that one retune reaches them all."""
    given, restart = _ranks.Given(None, None), None
    if setup.runtime_dir or os.environ.get("ECHOD_DIR"):
        folder = _native.find_daemon(setup.runtime_dir)
    else:
        folder = loader._find_or_start(given)
        if os.path.exists(os.path.join(folder, "log")):  # else it isn't the user's own daemon
            restart = functools.partial(loader._find_or_start, given)
    stream = loader._find_or_create(folder, setup.name, dict(settings))
    place = _ranks.Place(0, 1) if setup.evaluation else own_place()
    request = Request(
        runtime_dir=folder,
        restart=restart,
        stream=stream["name"],
        job=_job_name() if place.world_size > 1 else "",
        place=place,
        echo=_api.encode(setup.job_echo()),
        flags=_native.WORKERS | flags,
        reconnect_ms=_RECONNECT_MS,
    )
    return plans.Plans(plans.attach(request, state))


def _python_source(setup: Setup) -> str:
    name = re.sub(r"\W", "_", type(innermost(setup.code.dataset)[0]).__name__, flags=re.ASCII)
    reads = setup.reads or 0
    samples = max(reads, 1) if setup.evaluation else reads * own_place().world_size
    return f"python://{name}/{samples}" if 0 < samples <= _MOST_SAMPLES else f"python://{name}"


class Run:
    def __init__(self, setup: Setup, saved: dict[str, Any] | None) -> None:
        """With a state of this world size, it takes that state's place in the plan."""
        self._pid, self._setup = os.getpid(), setup
        self.epochs, self._seed = 0, setup.seed
        self._private_random: torch.Tensor | None = None
        self._mark: Any = None
        self.width = saved["width"] if saved else setup.width
        self.folder, self.reason = folders.examine(setup.code, self.width)
        self.examined = self.folder
        self._source = saved["source"] if saved else _python_source(setup)
        self.plans = self._connect(saved and saved["job"])
        in_daemon = bool(self.folder and self.folder.whole)
        self.pipeline = Pipeline(self.plans, setup.options, in_daemon)
        self.feeder: IndexedFeeder | IteratedFeeder
        if self.folder:
            dataset = setup.code.dataset
            self.feeder = folders.FolderFeeder(self.plans, self.width, dataset, self.folder)
        elif setup.samplers:
            self.feeder = IndexedFeeder(self.plans, self.width, setup.code.batched)
        else:
            self.feeder = IteratedFeeder(
                self.pipeline, self.width, setup.drop_last, self._start_workers
            )

    def _connect(self, state: Any) -> plans.Plans:
        setup = self._setup
        common = {"batch_size": self.width, "mode": "eval" if setup.evaluation else "train"}
        if self.folder:
            # The daemon's evaluations draw the same random numbers in every loop.
            mode = "train" if self.folder.is_random else common["mode"]
            try:
                settings = {**self.folder.settings(), **common, "mode": mode}
                return _attach(setup, settings, _native.LISTED, state)
            except Error as refusal:
                if state and state["fingerprint"].get("augment") is not None:
                    raise
                self.folder, self.reason = None, f"the daemon says: {refusal}"
        return _attach(setup, {"source": self._source, **common}, 0, state)

    def fits(self, setup: Setup) -> bool:
        """A script may change an ImageFolder's transform between epochs."""
        found, _ = folders.examine(setup.code, self.width)
        if found != self.examined or setup.options.workers != self._setup.options.workers:
            return False
        if found and isinstance(self.feeder, folders.FolderFeeder):
            self.folder = found
            self.feeder.adopt(found)
        return True

    def _start_workers(self) -> None:
        setup, pool = self._setup, self.pipeline.pool
        self.pipeline.redoes = setup.redoes or bool(self.folder and self.folder.is_random)
        if (self.folder and self.folder.whole) or (setup.persistent and pool.running):
            return
        native = self.folder and tuple(self.folder.translation.operations)
        seed = self._seed or 0
        if setup.seed is not None:
            seed = key_of(seed, self.epochs) >> 2
        place = own_place()
        start = Start(0, pool.size, seed, place.rank, place.world_size)
        pool.start(dataclasses.replace(setup.code, native=native or None), start)

    @contextlib.contextmanager
    def _drawing(self) -> Iterator[None]:
        """After a resume, epochs go on from the saved run's random numbers."""
        if self._private_random is None:
            yield
            return
        own = torch.get_rng_state()
        torch.set_rng_state(self._private_random)
        try:
            yield
        finally:
            self._private_random = torch.get_rng_state()
            torch.set_rng_state(own)

    def _draw_seed(self) -> int:
        """Takes what torch's loader takes from the generator, so that samplers shuffle alike."""
        setup = self._setup
        if setup.seed is None and not (setup.persistent and self._seed is not None):
            drawn = torch.empty((), dtype=torch.int64, device="cpu")
            self._seed = int(drawn.random_(generator=setup.generator).item())
        shared, group = [self._seed or 0], _ranks.distributed()
        if group and isinstance(setup.code.dataset, IterDataPipe):
            group.broadcast_object_list(shared)  # its ranks divide one shuffle among them
        return shared[0]

    def begin(self, setup: Setup) -> None:
        self.rest()
        self._setup, feeder = setup, self.feeder
        with self._drawing():
            seed = self._draw_seed()
            if isinstance(feeder, IndexedFeeder):
                assert setup.samplers
                order = Order(setup.samplers, self.width, self.epochs, seed)
                order.draw()
        if isinstance(feeder, IndexedFeeder):
            feeder.begin(order)
            self._mark = feeder.mark()
            self._start_workers()
        else:
            feeder.begin(seed, setup.steps)
        self.epochs += 1

    def next(self) -> Step | None:
        return self.pipeline.next(self.feeder)

    def commit(self) -> None:
        """The trainer has the step. One assignment, so that a state is right at any moment."""
        if isinstance(self.feeder, IndexedFeeder):
            self._mark = self.feeder.mark()

    def rest(self) -> None:
        """The epoch has ended, or was given up."""
        if self._pid != os.getpid():
            return
        self.pipeline.drop_ahead()
        holds_pass = isinstance(self.feeder, IteratedFeeder) and self.feeder.holds_pass
        if not self._setup.persistent and not holds_pass:
            self.pipeline.pool.stop()
            self.pipeline.memory.collect()
            self.pipeline.memory.release_spare()

    def state(self) -> dict[str, Any]:
        feeder, samplers, mark = self.feeder, self._setup.samplers, self._mark
        job = self.plans.attachment.state()
        if mark:
            job["step"] = mark.step
        random = torch.get_rng_state() if self._private_random is None else self._private_random
        place = own_place()
        return {
            "job": job,
            "source": self._source,
            "width": self.width,
            "rank": place.rank,
            "world_size": place.world_size,
            "epochs": self.epochs,
            "seed": self._seed,
            "random": encode_state(random),
            "samplers": samplers and samplers.snapshot(),
            "feeder": feeder.state(mark) if isinstance(feeder, IndexedFeeder) else feeder.state(),
        }

    def load(self, saved: dict[str, Any], from_elsewhere: bool) -> bool:
        """Returns whether an epoch is under way."""
        setup, feeder = self._setup, self.feeder
        same_rank = saved["rank"] == own_place().rank
        self.epochs, self._seed = saved["epochs"], saved["seed"]
        random = decode_state(saved["random"])
        # A script that has restored torch's generator itself may draw from it between epochs too.
        if from_elsewhere and same_rank and not random.equal(torch.get_rng_state()):
            self._private_random = random
        if isinstance(feeder, IteratedFeeder):
            feeder.load(saved["feeder"], setup.steps, same_rank)
            return not feeder.finished
        samplers = setup.samplers
        assert samplers
        feeder.load(saved["feeder"], samplers, same_rank)
        self._mark = feeder.mark()
        if from_elsewhere and (same_rank or samplers.shares_generators(saved["samplers"])):
            samplers.restore_generators(saved["samplers"])
        if feeder.finished or (from_elsewhere and samplers.is_past(saved["samplers"])):
            return False
        self._start_workers()
        return True

    def follow_other_world(self, saved: dict[str, Any]) -> None:
        """The sampler divides its passes anew, so no place in them carries over."""
        self.epochs = saved["epochs"]
        warnings.warn(
            f"the state was saved by {saved['world_size']} ranks, and there are "
            f"{own_place().world_size} now, so the loader starts an epoch from its beginning",
            stacklevel=4,
        )

    def close(self) -> None:
        if self._pid == os.getpid():
            self.pipeline.close()
