"""Reads an epoch and an evaluation. The loaders are made before any process group."""

import os

import echod
from common import FOLDER, OPTIONS, loaders, report


def read(before_use=None):
    train, val = loaders(echod.Loader, {"world_size": "auto"})
    if before_use:
        before_use()
    pid = echod._api.request(echod._native.find_daemon(None), "GET", "/v1/status")["pid"]
    report(
        train.rank,
        job=train.job,
        trained=[i for batch in train for i in batch.ids.tolist()],
        evaluated=[i for batch in val for i in batch.ids.tolist()],
        cores=sorted(os.sched_getaffinity(0)),
        daemon_cores=sorted(os.sched_getaffinity(pid)),
    )


def read_in_a_group(rank=None):
    import torch.distributed as dist

    place = {} if rank is None else {"init_method": f"file://{FOLDER}/store", "rank": rank}
    read(lambda: dist.init_process_group("gloo", **place, world_size=3 if place else -1))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    if "spawn" in OPTIONS:
        import torch.multiprocessing

        torch.multiprocessing.spawn(read_in_a_group, nprocs=3)
    elif "group" in OPTIONS:
        read_in_a_group()
    else:
        read()
