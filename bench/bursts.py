"""What auto chooses on the real daemon for trainers that take batches in bursts.

Steps are sleeps and supply is a read limit, so all cases run at once, each on a stream of its own.
"""

import argparse
import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from common import Targets
from harness import Daemon, jpeg, write_shards

BURSTS = (1, 2, 3, 5, 8, 12, 16, 24, 32)
ENOUGH, A_THIRD = 0.8, 3  # values of R
BATCH, STEP_SECONDS = 8, 0.02


def train(loader, burst, queues, seconds):
    """Returns the highest factor of the run, and the range of its last quarter."""
    start = gpu_free_at = time.monotonic()
    factors = []
    while time.monotonic() < start + seconds:
        for _ in range(burst):
            next(loader)
            gpu_free_at = max(gpu_free_at, time.monotonic()) + STEP_SECONDS
        time.sleep(max(gpu_free_at - time.monotonic(), 0) if queues else burst * STEP_SECONDS)
        if time.monotonic() < start + seconds * 3 / 4:
            settled_from = loader.step
    retunes = [{"step": 0, "factor": 1}, *loader.retunes()]
    for retune in retunes:
        factors = factors if retune["step"] > settled_from else []
        factors.append(retune["factor"])
    return max(each["factor"] for each in retunes), min(factors), max(factors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    seconds, targets = parser.parse_args().seconds, Targets()
    cases = list(itertools.product((False, True), (ENOUGH, A_THIRD), BURSTS))
    with tempfile.TemporaryDirectory() as folder, Daemon() as daemon:
        members = {"jpg": jpeg(0, (16, 16)), "cls": b"0"}
        source = write_shards(folder, [(f"{i:06}", members) for i in range(3000)])

        def run(number):
            queues, ratio, burst = cases[number]
            info = daemon.put(f"s{number}", source=source, batch_size=BATCH)["info"]
            limit = int(info["bytes"] / info["samples"] * BATCH / (ratio * STEP_SECONDS))
            daemon.call("PATCH", f"/v1/streams/s{number}", {"read_limit": limit})
            with daemon.loader(f"s{number}", echo={"factor": "auto", "max_factor": 8}) as loader:
                return train(loader, burst, queues, seconds)

        with ThreadPoolExecutor(len(cases)) as pool:
            results = list(pool.map(run, range(len(cases))))
    for (queues, ratio, burst), (highest, low, high) in zip(cases, results):
        wanted = max(ratio, 1)
        # What a GPU does during a wait can be learnt only by trying a higher factor.
        met = (
            highest == 1
            if wanted == 1 and not queues
            else 0.85 * wanted <= low <= high <= 1.15 * wanted
        )
        kind = "queued on a GPU" if queues else "taken, then computed"
        targets.report(
            met, f"R {ratio}, {burst} {kind}: settles at {low:g} to {high:g}, highest {highest:g}"
        )
    targets.exit()


if __name__ == "__main__":
    main()
