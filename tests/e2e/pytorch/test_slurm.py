"""A real Slurm of one node, in a network namespace that has only loopback."""

import contextlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from launching import (
    MPI_FLAGS,
    check_division,
    environment,
    own_daemon,
    reports,
    run,
    script,
    waiting_ranks,
)

from harness import tool, wait_until

pytestmark = [pytest.mark.client_side, pytest.mark.long, pytest.mark.timeout(900)]

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
PluginDir={plugins}
PlugStackConfig={folder}/none
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs={cores}
PartitionName=all Nodes=localhost Default=YES
"""


class Slurm:
    """Runs from the files that ./bootstrap unpacks, or from installed ones."""

    def __init__(self, folder, stack):
        self.folder = folder
        root = Path(tool("slurmctld-wlm")).resolve().parents[1]
        (plugins,) = root.glob("lib/*/slurm-wlm")
        config = CONFIG.format(folder=folder, plugins=plugins, cores=os.cpu_count())
        (folder / "slurm.conf").write_text(config)
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        self.variables = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
            "PATH": f"{environment()['PATH']}:{root}/bin",
        }

        def start(*command):
            log = stack.enter_context((folder / "log").open("a"))
            env = {**os.environ, **self.variables}
            process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.terminate)
            return process

        # getaddrinfo() finds no IPv4 address on a machine that has only 127.0.0.1.
        prepare = "{0} link set lo up && {0} address add 127.0.0.2/8 dev lo".format(tool("ip"))
        prepare += " && hostname localhost && exec"
        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        flags = " ".join(f"--{flag}={folder / name}" for flag, name in files.items())
        munged = f"{prepare} {root}/sbin/munged --foreground --force {flags}"
        munge = start("unshare", "--net", "--uts", "sh", "-c", munged)
        wait_until(lambda: (folder / "munge").exists() or munge.poll() is not None)
        self._inside = ["nsenter", f"--target={munge.pid}", "--net", "--uts"]
        start(*self._inside, root / "sbin/slurmctld-wlm", "-D")
        start(*self._inside, root / "sbin/slurmd-wlm", "-D", "-d", root / "sbin/slurmstepd-wlm")
        wait_until(lambda: self.call("sinfo", "--noheader", "--format=%t") == "idle")
        stack.callback(self.cancel_all)

    def command(self, *words):
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        return [*self._inside, "env", *variables, *words]

    def call(self, *words, env=None):
        done = subprocess.run(self.command(*words), env=env, capture_output=True, text=True)
        return done.stdout.strip()

    def cancel_all(self):
        self.call("scancel", "--partition=all")
        self.wait_for_jobs()

    def wait_for_jobs(self):
        wait_until(lambda: not self.call("squeue", "--noheader"), 600)

    def sbatch(self, size, command, folder, env):
        flags = [*size, f"--chdir={folder}", "--open-mode=append"]
        flags += [f"--output={folder}/output", "--requeue", "--parsable"]
        job = self.call("sbatch", *flags, "--wrap", shlex.join(map(str, command)), env=env)
        assert job.isdigit()
        return job


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if subprocess.run(["unshare", "--net", "--uts", "true"]).returncode:
        pytest.skip("this process may not make a network namespace")
    folder = tmp_path_factory.mktemp("slurm")
    try:
        with contextlib.ExitStack() as stack:
            yield Slurm(folder, stack)
    finally:
        print((folder / "log").read_text() if (folder / "log").exists() else "")


def test_srun(slurm, daemon, small, tmp_path):
    command = ["srun", "--ntasks=3", "--overcommit", sys.executable]
    command += script("bare", small, tmp_path)
    check_division(run(slurm.command(*command), tmp_path, environment(daemon)), 3)


@pytest.mark.parametrize(
    ("launcher", "count"),
    [
        ([], 1),
        (["srun", "--overcommit"], 8),
        (["srun", "--overcommit", "--ntasks=2"], 2),
        (["mpirun", *MPI_FLAGS, "-n", "3"], 3),
    ],
    ids=["alone", "srun", "smaller-srun", "mpirun"],
)
def test_within_a_batch_script_of_eight_tasks(slurm, daemon, small, tmp_path, launcher, count):
    command = [*launcher, sys.executable, *script("bare", small, tmp_path)]
    slurm.sbatch(["--ntasks=8", "--overcommit"], command, tmp_path, environment(daemon))
    slurm.wait_for_jobs()
    print((tmp_path / "output").read_text())
    check_division(reports(tmp_path), count)


def test_a_daemon_that_a_bound_task_starts_gets_the_cores_of_all_tasks(slurm, small, tmp_path):
    command = ["srun", "--ntasks=2", "--cpu-bind=threads", sys.executable]
    command += script("bare", small, tmp_path)
    with own_daemon(tmp_path) as env:
        ranks = run(slurm.command(*command), tmp_path, env)
    assert len(ranks[0]["cores"]) == 1
    assert ranks[0]["daemon_cores"] == sorted(ranks[0]["cores"] + ranks[1]["cores"])


def test_lightning_is_requeued_in_mid_step_and_ends_as_an_unbroken_run(
    slurm, daemon, small, tmp_path
):
    def submit(folder, *options):
        command = ["srun", sys.executable]
        command += script("with_lightning", small, folder, *options)
        return slurm.sbatch(
            ["--nodes=1", "--ntasks-per-node=2"], command, folder, environment(daemon)
        )

    submit(tmp_path / "whole")
    slurm.wait_for_jobs()
    assert reports(tmp_path / "whole"), (tmp_path / "whole/output").read_text()
    job = submit(tmp_path / "broken", "stop")
    waiting_ranks(tmp_path / "broken", lambda: slurm.call("squeue", "--noheader"))
    slurm.call("scancel", "--signal=USR1", job)
    slurm.wait_for_jobs()
    print(*(path.read_text() for path in tmp_path.glob("*/output")))
    whole, resumed = reports(tmp_path / "whole"), reports(tmp_path / "broken")
    check_division(whole, 2)
    assert resumed[0]["rates"] == whole[0]["rates"][33:]
    assert resumed[0]["weights"] == whole[0]["weights"]
