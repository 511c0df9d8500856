"""Whole training runs: the example under torchrun, and Lightning and Accelerate in one process."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from launching import environment, free_port

import echod
from harness import CROP_AND_FLIP, Daemon, labelled, wait_until, write_shard

pytestmark = pytest.mark.client_side
EXAMPLE = Path(__file__).parents[3] / "client/examples/imagenet.py"


@pytest.fixture
def torchrun(tmp_path):
    """Starts the example on shards of 3, 150 and 50 samples."""
    samples, started = labelled(203), []
    for i, part in enumerate((samples[:3], samples[3:153], samples[153:])):
        write_shard(tmp_path / f"{i}.tar", part)

    def start(daemon, checkpoint, *flags, nodes=("--nproc-per-node=2",), port=None):
        command = [sys.executable, "-m", "torch.distributed.run", *nodes]
        command += ["--master-addr=127.0.0.1", f"--master-port={port or free_port()}", EXAMPLE]
        command += [tmp_path, tmp_path, "--model=tiny", "--classes=10", "--size=24"]
        command += ["--batch-size=4", "--epochs=8", "--echo=2", "--retune", "30", "3.5"]
        command += [f"--checkpoint={tmp_path / checkpoint}", *flags]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, env=environment(daemon), **output))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait()


def finish(process):
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def same_weights(a, b):
    a, b = torch.load(a)["model"], torch.load(b)["model"]
    return all(torch.equal(a[name], b[name]) for name in a)


@pytest.mark.timeout(400)
def test_broken_runs_and_two_nodes_end_with_the_weights_of_an_unbroken_one(torchrun, tmp_path):
    with Daemon() as daemon:
        output = finish(torchrun(daemon, "whole.pt"))
        assert re.findall(r"epoch (\d): \d+ of 203 right", output) == list("12345678")
        assert "from step 36: factor 3.5" in daemon.log
        finish(torchrun(daemon, "broken.pt", "--stop-at=33"))
        assert not same_weights(tmp_path / "whole.pt", tmp_path / "broken.pt")

    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(Daemon(folder=tmp_path / "run"))
        os.mkfifo(tmp_path / "broken.new")  # holds the run up at its first checkpoint
        second = torchrun(daemon, "broken.pt", "--stop-at=160")
        assert any("epoch 2:" in line for line in second.stdout)
        daemon.process.kill()
        daemon.process.wait()
        daemon = stack.enter_context(Daemon(folder=tmp_path / "run"))
        (tmp_path / "broken.new").read_bytes()
        finish(second)
        assert "rank 1 of 2 attached" in daemon.log

        other, port = stack.enter_context(Daemon()), free_port()
        for checkpoint in ("broken.pt", "nodes.pt"):
            nodes = [
                torchrun(each, checkpoint, nodes=["--nnodes=2", f"--node-rank={i}"], port=port)
                for i, each in enumerate((daemon, other))
            ]
            assert "epoch 8:" in "".join(map(finish, nodes))
            assert same_weights(tmp_path / "whole.pt", tmp_path / checkpoint)
        wait_until(lambda: "from step 36: factor 3.5" in other.log)


@pytest.fixture
def make_loader(daemon, small):
    settings = {"source": small, "batch_size": 8, "augment": CROP_AND_FLIP, "echo": 2}
    return lambda **more: echod.torch.Loader(**settings, **more, runtime_dir=daemon.folder)


def classifier():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 24 * 24, 10))


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_validates_and_resumes_in_mid_epoch(make_loader, tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.seen, self.validated = classifier(), [], 0

        def training_step(self, batch):
            self.seen.append(batch[1].tolist())
            return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def validation_step(self, batch):
            self.validated += 0 if self.trainer.sanity_checking else len(batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    def fit(checkpoint=None):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "saved", every_n_train_steps=33
        )
        options = {"logger": False, "enable_progress_bar": False, "callbacks": [saver]}
        trainer, module = lightning.Trainer(max_steps=60, accelerator="cpu", **options), Module()
        trainer.fit(module, make_loader(), make_loader(mode="eval"), ckpt_path=checkpoint)
        return module

    whole = fit()
    assert whole.seen == [labels.tolist() for labels in labels_of(make_loader(), 60)]
    assert whole.validated == 2 * 203
    assert fit(tmp_path / "saved.ckpt").seen == whole.seen[33:]


def labels_of(loader, steps):
    return [next(loader)[1] for _ in range(steps)]


def test_accelerate_trains_and_keeps_the_loaders_state(accelerator, make_loader, tmp_path):
    model = classifier()
    optimizer, before = torch.optim.SGD(model.parameters(), 0.01), model[1].weight.clone()
    model, optimizer, loader = accelerator.prepare(model, optimizer, make_loader())
    for images, labels in loader:
        accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
    assert not torch.equal(before, model[1].weight)
    accelerator.save_state(tmp_path)
    next(loader)
    accelerator.load_state(tmp_path)
    assert loader.step == 25


class StopError(Exception):
    pass


@pytest.fixture
def fit(make_loader, tmp_path):
    """Runs Lightning, and returns the step and the labels of each batch that it trained on."""
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self, loader, stop_at):
            super().__init__()
            self.net, self.loader, self.stop_at, self.seen = classifier(), loader, stop_at, []

        def training_step(self, batch):
            if self.global_step == self.stop_at:  # as Lightning's handler of SIGUSR1 does
                self.trainer.save_checkpoint(tmp_path / "saved.ckpt")
                raise StopError
            if self.global_step == 2:
                self.loader.retune(4, step=20)
            self.seen.append((self.loader.latest.step, batch[1].tolist()))
            return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    def run(resume=False, stop_at=None, save_after=False, **limits):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "saved", enable_version_counter=False
        )
        options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", callbacks=[saver], **options, **limits)
        with make_loader() as loader, contextlib.suppress(StopError):
            module = Module(loader, stop_at)
            trainer.fit(module, loader, ckpt_path=tmp_path / "saved.ckpt" if resume else None)
            if save_after:
                trainer.save_checkpoint(tmp_path / "saved.ckpt")
        return module.seen

    return run


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("limit", [None, 10])
@pytest.mark.parametrize(
    "stops",
    [
        [{"max_steps": 33}, {"max_steps": 64}],
        [{"max_steps": 25}, {"max_steps": 50}],
        [{"max_steps": 33, "save_after": True}, {"max_steps": 50, "save_after": True}],
        [{"max_epochs": 1}, {"max_epochs": 2}],
        [{"max_epochs": 9, "stop_at": 33}, {"max_epochs": 9, "stop_at": 49}],
        [{"max_steps": 80, "stop_at": 33}, {"max_steps": 80, "stop_at": 50}],
    ],
    ids=["max_steps", "whole-epochs", "after-fit", "max_epochs", "mid-step", "first-step"],
)
def test_lightning_resumes_each_kind_of_checkpoint_at_the_next_batch(fit, stops, limit):
    whole = fit(max_steps=80, limit_train_batches=limit)
    ending = {"max_steps": 80} if "max_steps" in stops[0] else {"max_epochs": 9}
    seen = []
    for options in [*stops, ending]:
        seen += fit(resume=bool(seen), limit_train_batches=limit, **options)
    assert seen[:80] == whole


@pytest.mark.filterwarnings("ignore")
def test_a_strategy_whose_processes_share_batches_is_refused(fit, monkeypatch):
    from lightning.pytorch.strategies import SingleDeviceStrategy

    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    shared = {"num_replicas": 2, "rank": 0}  # as ModelParallelStrategy has it
    monkeypatch.setattr(SingleDeviceStrategy, "distributed_sampler_kwargs", shared, raising=False)
    with pytest.raises(echod.Error, match="among 2 of its 4 processes"):
        fit(max_steps=1)


@pytest.fixture
def accelerator():
    from accelerate import Accelerator

    yield Accelerator(cpu=True, gradient_accumulation_steps=4)
    from accelerate.state import AcceleratorState, GradientState

    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.mark.parametrize("transform", [None, tuple])
def test_skip_first_batches_skips_from_the_epochs_start(accelerator, make_loader, transform):
    loader, random = accelerator.prepare(make_loader(transform=transform)), torch.get_rng_state()
    loader.set_epoch(1)
    next(loader)  # as after load_state
    rest, steps = accelerator.skip_first_batches(loader, 20), []
    for _ in rest:
        with accelerator.accumulate():
            steps.append((loader.latest.step, accelerator.sync_gradients))
    assert steps == [(45, False), (46, False), (47, False), (48, True), (49, True)]
    assert (len(rest), loader.step) == (5, 50)
    assert torch.equal(random, torch.get_rng_state())
    assert not accelerator.gradient_state.in_dataloader


def test_a_length_that_may_have_misled_a_schedule_gets_a_warning(
    accelerator, make_loader, monkeypatch
):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with make_loader() as loader:
        assert len(loader) == 12
        optimizer = torch.optim.SGD(classifier().parameters(), 0.1)
        accelerator.prepare(loader, torch.optim.lr_scheduler.StepLR(optimizer, 1))
        with pytest.warns(UserWarning, match="ends early"):
            next(iter(loader))
    # Not by monkeypatch, whose undoing would write to the state after its reset.
    vars(accelerator.state)["num_processes"] = 2
    with make_loader() as loader:
        assert len(loader) == 25
        with pytest.warns(UserWarning, match="wasn't prepared"):
            next(iter(loader))
        assert len(loader) == 12
    accelerator.dataloader_config.split_batches = True
    with pytest.raises(echod.Error, match="split_batches"):
        accelerator.prepare(make_loader())


def test_scripts_that_ask_for_a_distributed_sampler_get_one(make_loader):
    loader = make_loader()
    assert isinstance(loader.sampler, torch.utils.data.DistributedSampler)
    assert not isinstance(loader, torch.utils.data.DataLoader)
    # PyTorch's ImageNet example evaluates once more on any rank where this doesn't hold.
    for rank in range(3):
        val = make_loader(mode="eval", rank=rank, world_size=3)
        assert len(val.sampler) * 3 >= len(val.dataset)
    with pytest.raises(TypeError, match="no single samples"):
        next(iter(torch.utils.data.DataLoader(loader.dataset)))
