"""A few of the runs of faults.py, and faults that call for more than exact batches."""

import resource
import signal
import threading
import warnings

import pytest

import echod
from faults import FAULTS, Fault, Victim, allocation_sweep, fault_run, write_source
from harness import CROP_AND_FLIP, Daemon, encode, labelled, picture, take, wait_until, write_shard

pytestmark = pytest.mark.threaded

# As the manual promises. An open file outlives its name, and echod gets over all other faults.
OUTCOMES = {
    "lasting_errors": ["error"],
    "cut": ["error"],
    **dict.fromkeys(["deleted", "replaced", "allocation"], ("exact", "error")),
}


@pytest.mark.parametrize(
    "seed", range(len(FAULTS)), ids=lambda seed: f"{FAULTS[seed % len(FAULTS)]}-{seed}"
)
def test_a_fault_gives_exact_batches_or_the_error_that_names_it(seed):
    name, outcome = fault_run(seed)
    assert outcome in OUTCOMES.get(name, ["exact"])


@pytest.mark.parametrize("seed", [77, 581], ids=["a shard before its first read", "open tokens"])
def test_a_file_that_is_swapped_for_one_like_it(seed):
    assert fault_run(seed) == ("replaced", "error")


def test_the_oracle_notices_other_data(monkeypatch):
    """No check can see a token file that is changed in place, past its beginning."""
    monkeypatch.setattr("faults.KINDS", ["tokens"])

    def rewrite(run):
        with run.files[0].open("r+b") as file:
            file.seek(4096)
            file.write(bytes(3000))
        return Fault(lambda: True)

    monkeypatch.setattr("faults.Run.fault_short_reads", rewrite)
    with pytest.raises(AssertionError, match="is wrong"):
        fault_run(0)


def test_the_oracle_notices_a_fault_that_never_fires(monkeypatch):
    monkeypatch.setattr("faults.MOST_STEPS", 60)
    monkeypatch.setattr("faults.Run.fault_short_reads", lambda run: Fault(run.injected))
    with pytest.raises(AssertionError, match="never fired"):
        fault_run(0)


def test_the_oracle_notices_the_wrong_error(monkeypatch):
    def delete_stream(run):
        run.victim.daemon.call("DELETE", "/v1/streams/s")
        return Fault(error="Input/output error")

    monkeypatch.setattr("faults.Run.fault_short_reads", delete_stream)
    with pytest.raises(echod.Error, match="deleted"):
        fault_run(0)


def test_allocations_may_fail(tmp_path):
    assert allocation_sweep(tmp_path, "tar", stride=23) > 500


def test_a_read_that_hangs_is_named_and_may_still_return(tmp_path, monkeypatch):
    settings, _ = write_source(tmp_path / "victim", "tar", labelled(90))
    monkeypatch.setattr("echod._attachment._STALL_SECONDS", 6)

    def release(message, *details):
        said.append(str(message))
        victim.wishes.hang = 0

    with Victim(tmp_path) as victim, warnings.catch_warnings():
        loader, said = victim.daemon.loader(**settings, batch_size=8), []
        warnings.showwarning, victim.wishes.hang = release, 1
        assert len(take(loader, 40)) == 40
        assert f"a read of {tmp_path}/victim/" in said[0]
        assert f"a read of {tmp_path}/victim/" in victim.daemon.log


def test_a_stopped_daemon_is_named(daemon, train, monkeypatch):
    monkeypatch.setattr("echod._attachment._STALL_SECONDS", 1)
    loader = daemon.loader(**train)
    daemon.process.send_signal(signal.SIGSTOP)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(echod.StallWarning, match="gave no answer"):
            take(loader, 10)
    daemon.process.send_signal(signal.SIGCONT)
    assert len(take(loader, 10)) == 10


@pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")
def test_an_image_that_crashes_a_codec_is_skipped_after_the_restart(tmp_path):
    samples = labelled(200)
    samples[47][1]["jpg"] = encode(picture(0), comment="crash here")
    source = write_shard(tmp_path / "a.tar", samples)

    def supervise():
        assert victim.daemon.process.wait() != 0
        assert "a codec crashed" in victim.daemon.log
        victim.restart()

    with Victim(tmp_path) as victim:
        resource.prlimit(victim.daemon.process.pid, resource.RLIMIT_CORE, (0, 0))
        loader = victim.daemon.loader(
            "s", source=source, batch_size=4, mode="eval", augment=CROP_AND_FLIP
        )
        supervisor = threading.Thread(target=supervise)
        supervisor.start()
        batches = list(loader)
        supervisor.join()
    assert [i for batch in batches for i in batch.ids] == [i for i in range(200) if i != 47]
    (bad,) = [each for batch in batches for each in batch.bad]
    assert "sample 000047: this image has crashed the decoder" in bad.message


def test_a_long_replay_at_another_world_size_holds_nobody_up(train):
    def loop_ticks(daemon):
        return int(daemon.proc(f"task/{daemon.process.pid}/stat").read_text().split()[13])

    def load():
        with pytest.raises(echod.Error):
            stuck.load_state_dict({**stuck.state_dict(), "step": 2**40, "world_size": 2})

    with Daemon() as daemon:
        stuck, thread = (
            daemon.loader("s", **train, echo=2.5, reconnect=0),
            threading.Thread(target=load),
        )
        ticks = loop_ticks(daemon)
        thread.start()
        wait_until(lambda: loop_ticks(daemon) > ticks + 20)
        with daemon.loader("s") as other:
            assert len(take(other, 20)) == 20
        assert thread.is_alive()
    thread.join()


def test_libjpegs_own_memory_limit_makes_no_sample_bad(tmp_path):
    image = encode(picture(0, (400, 400)), progressive=True)
    source = write_shard(tmp_path / "a.tar", [("k", {"jpg": image})])
    with Daemon(env={"JPEGMEM": "1"}) as daemon:
        (batch,) = daemon.loader(source=source, mode="eval", on_error="fail")
    assert batch["image"].shape == (1, 400, 400, 3)
