"""Whole training runs: torchrun, mp.spawn, Lightning and Accelerate."""

import contextlib
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import echod
from harness import CROP_AND_FLIP, Daemon, labelled, wait_until, write_shard

pytestmark = pytest.mark.client_side
EXAMPLE = Path(__file__).parents[3] / "client/examples/imagenet.py"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(daemon):
    quiet = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    return {**os.environ, **quiet, "ECHOD_DIR": str(daemon.folder)}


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


SPAWN = """
import sys, echod, torch.distributed as dist, torch.multiprocessing as mp

def work(rank, source, address):
    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2)
    loader = echod.Loader(source=source, batch_size=4, fields={"label": {"as": "int"}})
    found = [None, None]
    dist.all_gather_object(found, (loader.rank, loader.world_size, loader.job))
    assert found == [(0, 2, loader.job), (1, 2, loader.job)], found
    dist.destroy_process_group()

if __name__ == "__main__":
    mp.spawn(work, sys.argv[1:], nprocs=2)
"""


def test_ranks_under_mp_spawn_find_their_place_and_their_job(daemon, small, tmp_path):
    (tmp_path / "spawn.py").write_text(SPAWN)
    command = [sys.executable, tmp_path / "spawn.py", small, f"file://{tmp_path}/store"]
    subprocess.run(command, env=environment(daemon), check=True)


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


def test_accelerate_trains_and_keeps_the_loaders_state(make_loader, tmp_path):
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), classifier()
    optimizer, before = torch.optim.SGD(model.parameters(), 0.01), model[1].weight.clone()
    model, optimizer, loader = accelerator.prepare(model, optimizer, make_loader())
    accelerator.register_for_checkpointing(loader)
    for images, labels in loader:
        accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
    assert not torch.equal(before, model[1].weight)
    accelerator.save_state(tmp_path)
    next(loader)
    accelerator.load_state(tmp_path)
    assert loader.step == 25
