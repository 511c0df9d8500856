"""Jobs that share a stream's work, and streams that share the daemon's memory."""

import pytest

from harness import POINTS, Daemon, digest, digests, take, wait_until

LARGE_CROPS = [{"op": "random_resized_crop", "size": 64}, {"op": "flip"}]


def work(daemon):
    stages = daemon.stats("s")["stages"]
    return [stages[name]["samples"] for name in ("read", "decode", "augment")]


@pytest.mark.parametrize("factor", [1, 2.5])
@pytest.mark.parametrize("point", POINTS)
def test_jobs_at_nearby_steps_do_the_work_once(daemon, train, point, factor):
    daemon.put("s", **train, echo={"factor": factor, "at": point})
    with daemon.loader("s") as loader:
        wanted = digests(loader, 200)
    alone = work(daemon)

    jobs, got = [daemon.loader("s") for _ in range(4)], [[], [], [], []]
    for turn in range(260):
        for i, loader in enumerate(jobs):
            if 0 <= turn - 20 * i < 200:
                got[i].append(digest(next(loader)))
    assert got == [wanted] * 4
    # Each job makes its first steps before the next one attaches. And a follower's count isn't
    # known before its step is, so a fractional factor makes some spare crops.
    for total, once, spare in zip(work(daemon), alone, (1.2, 1.2, 1.4)):
        assert total - once <= spare * once


@pytest.mark.threaded
def test_jobs_with_other_settings_share_a_stream_and_keep_their_own_batches(daemon, train):
    echoes = [{"factor": 1 + i, "at": point} for i, point in enumerate(POINTS)]
    daemon.put("s", **train)
    wanted = [digests(daemon.loader("s", echo=echo), 80) for echo in echoes]
    jobs = [daemon.loader("s", echo=echo, direct=i % 2) for i, echo in enumerate(echoes)]
    steps = [[digest(next(loader)) for loader in jobs] for _ in range(80)]
    assert [list(each) for each in zip(*steps)] == wanted


def test_a_job_left_far_behind_holds_a_bounded_part_and_goes_on_alone(daemon, train):
    daemon.put("s", **train, echo=2)
    with daemon.loader("s") as behind, daemon.loader("s") as ahead:
        wanted = digests(ahead, 400)
        held = daemon.stats("s")["store"]["bytes"]
        take(ahead, 800)
        assert daemon.stats("s")["store"]["bytes"] < 1.1 * held
        assert digests(behind, 400) == wanted


def test_a_small_store_is_named_with_its_remedy(train):
    train.update(augment=LARGE_CROPS, echo={"factor": 4, "buffer": 1000})
    with Daemon("--memory", "3M") as daemon, daemon.loader(**train) as loader:
        wait_until(lambda: take(loader, 50) and "the echo store is too small" in daemon.log)
        assert "a larger --memory or a smaller echo.buffer" in loader.stats()["advice"]
        for _ in range(20):
            take(loader, 10)
            assert daemon.call("GET", "/v1/status")["memory"]["used"] < 1.2 * (3 << 20)


@pytest.mark.parametrize(("size", "kept_bytes"), [(8, 8 * 8 * 3 * 3), (300, 100 * 100 * 3)])
def test_the_smaller_of_pixels_and_outputs_is_kept(daemon, train, size, kept_bytes):
    train["augment"] = [{"op": "random_resized_crop", "size": size}]
    with daemon.loader(**train, echo={"factor": 4, "buffer": 64}) as loader:
        digests(loader, 60)
        assert 0 < loader.stats()["store"]["bytes"] < 1.5 * 64 * kept_bytes


@pytest.mark.threaded
def test_streams_get_fair_parts_of_the_memory(train):
    train.update(augment=LARGE_CROPS, echo={"factor": 8, "at": "after_augment", "buffer": 3000})

    def stores(*loaders):
        return [take(each, 30) and each.stats()["store"]["mapped_bytes"] >> 20 for each in loaders]

    with Daemon("--memory", "24M") as daemon, daemon.loader("a", **train) as first:
        wait_until(lambda: stores(first)[0] >= 16)
        with daemon.loader("b", **train) as second:
            wait_until(lambda: all(6 <= size <= 11 for size in stores(first, second)))
            assert daemon.call("GET", "/v1/status")["memory"]["used"] <= 24 << 20
        wait_until(lambda: stores(first)[0] >= 16)


@pytest.mark.threaded
def test_a_stopped_job_gives_up_memory_that_a_running_one_needs(train):
    train.update(augment=LARGE_CROPS, echo={"factor": 4, "at": "after_augment", "buffer": 400})
    with Daemon("--memory", "13M") as daemon, daemon.loader("s", **train) as stopped:
        wanted = digests(stopped, 300)
        with daemon.loader("s", **train, rank=1, world_size=2) as running:

            def misses_in_a_while():
                before = running.stats()["store"]["misses"]
                take(running, 200)
                return running.stats()["store"]["misses"] - before

            wait_until(misses_in_a_while)
            wait_until(lambda: not misses_in_a_while())
        wanted += digests(stopped, 50)
        assert digests(daemon.loader("s", **train), 350) == wanted
