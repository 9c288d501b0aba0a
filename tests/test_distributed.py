"""Collectives, data-parallel training and the launcher. The programs that the ranks run are in `ranks`."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import davy
from davy.distributed import _launcher, _library

RANKS = Path(__file__).parent / "ranks"
DAVY = [sys.executable, "-m", "davy", "run"]
BAD_ROW = "ValueError: row 7771 is bad"


def run(*command, folder=None, text=None, **variables):
    """The exit status, and both streams in the order in which they were written."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | variables,
        input=text or "",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=240,
    )
    return done.returncode, done.stdout


def succeed(*command, **options):
    status, output = run(*command, **options)
    assert status == 0, output
    return output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def assert_alike(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=5e-5)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_alike(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        for own, expected in zip(ours, theirs, strict=True):
            assert_alike(own, expected)
    else:
        assert not isinstance(ours, torch.Tensor) and ours == theirs


def test_values_are_those_of_gloo(tmp_path, subtests):
    succeed(*DAVY, "--nproc", 3, RANKS / "values.py", tmp_path)
    loopback = socket.if_indextoname(1)
    succeed(sys.executable, RANKS / "values.py", tmp_path, GLOO_SOCKET_IFNAME=loopback)
    ours, theirs = (
        [torch.load(tmp_path / f"{name}{rank}.pt", weights_only=False) for rank in range(3)]
        for name in ("davy", "torch")
    )
    for name in theirs[0]:
        with subtests.test(name):
            assert_alike(*([results[name] for results in side] for side in (ours, theirs)))


def test_what_gloo_lacks_and_what_is_refused():
    names = re.findall(r"@check\ndef (?!optional)(\w+)", (RANKS / "checks.py").read_text())
    assert succeed(*DAVY, "--nproc=3", RANKS / "checks.py").split() == names


@pytest.mark.parametrize("name", ["optional_xla", "optional_buffers_past_2_gib"])
def test_costly_checks(name):
    if name == "optional_xla":
        pytest.importorskip("jax")
    elif not os.environ.get("DAVY_TEST_LARGE"):
        pytest.skip("needs 5 GB; set DAVY_TEST_LARGE=1")
    assert name in succeed(*DAVY, "--nproc=2", RANKS / "checks.py", name, DAVY_XLA_CACHE="")


def test_trainer_fine_tunes_on_two_ranks(tmp_path):
    succeed(*DAVY, "--nproc", 2, RANKS / "trainer.py", folder=tmp_path)


FAULTS = {
    "raise": (1, BAD_ROW),
    "thread": (1, BAD_ROW),
    "hook": (1, BAD_ROW),
    "finally": (1, BAD_ROW),
    "kill": (137, "rank 1 on .* was killed by signal SIGKILL.*"),
    "exit": (3, "rank 1 on .* with status 3"),
    "literal": (4, "rank 1 on .* with status 4"),
    "early": (1, "the data is missing"),
    "absent": (1, "rank 1 ended without calling init_process_group"),
    "late": (1, "init_process_group timed out after 1 s, waiting for rank 1"),
    "leave": (1, "all_reduce failed on rank 0: rank 1 came to the end of the program .*"),
    "stall": (1, "all_reduce failed on rank 0: it timed out after 0.3 s, waiting for rank 1"),
}


def test_the_first_error_comes_last(subtests):
    with ThreadPoolExecutor(3) as pool:
        ends = list(pool.map(lambda fault: run(*DAVY, "--nproc", 2, RANKS / "faults.py", fault), FAULTS))
    for (fault, (expected, words)), (status, output) in zip(FAULTS.items(), ends, strict=True):
        with subtests.test(fault):
            assert status == expected and re.search(f"{words}$", output.splitlines()[-1]), output
            assert not any(map(os.path.exists, re.findall(r"/dev/shm/\w+", output)))


def is_running(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip() not in ("", "Z")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_rank_outlives_the_launcher(number):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    command = [*DAVY, "--nproc=2", "--max-restarts=3", RANKS / "faults.py", "wait"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True) as job:
        pid = int(job.stdout.readline())
        job.send_signal(number)
        errors = job.communicate(timeout=60)[1]
    deadline = time.monotonic() + 60
    while is_running(pid):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    if number == signal.SIGINT:
        assert job.returncode == 130 and errors.endswith("KeyboardInterrupt\n") and "again" not in errors


SHOW = """
import json, os, sys, torch
names = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE".split()
facts = [[int(os.environ[name]) for name in names], torch.get_num_threads(), sys.argv[1:]]
json.dump([*facts, len(sys.stdin.read())], open(os.environ["RANK"], "w"))
"""


def test_ranks_get_their_place_and_the_arguments_as_typed(tmp_path, monkeypatch):
    for name in ("OMP_NUM_THREADS", "DAVY_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "a b.py").write_text(SHOW)
    arguments = ["", ":", "--nproc", "-n", "$(touch x); `touch x` 'a' \"b\" * \\", "é\n\udcff", "x" * 100_000]
    command = [*DAVY, "--nproc", "2", "a b.py", *arguments]
    subprocess.run(command, cwd=tmp_path, input=b"x" * 1_000_000, check=True, timeout=240)
    threads = max(int(subprocess.check_output([*DAVY[:-1], "info"]).split()[-1]) // 2, 1)
    for rank, typed in enumerate([1_000_000, 0]):
        assert json.loads((tmp_path / str(rank)).read_text()) == [
            [rank, 2, rank, 2],
            threads,
            arguments,
            typed,
        ]
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    "hosts", ["a;b", "-oProxyCommand=x", "$(x)", "a b", "a,,b", "a:0", "a,a", "a:9", "a,b,c,d,e"]
)
def test_bad_hosts_are_refused(hosts):
    with pytest.raises(ValueError, match="--hosts"):
        _launcher.share_out(4, hosts)


def test_ranks_are_shared_among_hosts():
    assert _launcher.share_out(5, "a, b") == {"a": 3, "b": 2}
    assert _launcher.share_out(5, "a,b:1") == {"a": 4, "b": 1}
    assert _launcher.share_out(None, "a:2,b") == {"a": 2, "b": 1}


def test_other_launchers(tmp_path):
    mpiexec = [_library.launcher(), "-n", 2, *DAVY]
    torchrun = [*DAVY, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2"]
    assert "rank 1 on" in succeed(*mpiexec, RANKS / "resuming.py", tmp_path)
    for launcher, fault in [(mpiexec, "raise"), (mpiexec, "before"), (torchrun, "before")]:
        status, output = run(*launcher, RANKS / "faults.py", fault, "--m")
        assert status == 1 and output.splitlines()[-1] == BAD_ROW, output
    assert run(*mpiexec, RANKS / "faults.py", "exit")[0] == 3
    assert run(*mpiexec, RANKS / "faults.py", "early") == (1, "the data is missing\n")


def test_a_program_that_spawns_its_ranks(tmp_path):
    status, output = run(*DAVY, RANKS / "spawned.py", free_port(), folder=tmp_path)
    assert status == 1 and "trained" in output and output.strip().endswith(BAD_ROW), output


def test_ranks_that_are_started_by_hand_name_the_one_that_is_missing_or_dead():
    def start(rank, fault, port):
        place = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        return run(*DAVY, RANKS / "faults.py", fault, **place)[1]

    with ThreadPoolExecutor() as pool:
        alone = pool.submit(start, 0, "late", free_port())
        survivor, _ = pool.map(start, [0, 1], ["raise"] * 2, [free_port()] * 2)
    assert survivor.endswith(f"rank 1 has died of {BAD_ROW}\n")
    assert alone.result().endswith("waiting for rank 1\n")


def test_a_job_on_two_hosts_resumes_after_a_rank_is_killed(tmp_path):
    private = "unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc".split()
    hosts = [*private, RANKS / "two_hosts.sh"]
    status, output = 1, "there is no unshare"
    with contextlib.suppress(FileNotFoundError):
        status, output = run(*hosts, "true")
    if status:
        pytest.skip(f"network namespaces cannot be made here: {output.strip()}")
    job = [*hosts, *DAVY, "--nproc", 2, "--hosts", "10.77.0.1,10.77.0.2", "--max-restarts", 1]
    outputs = {}
    for name in ("calm", "kill"):
        (tmp_path / name).mkdir()
        outputs[name] = succeed(*job, RANKS / "resuming.py", tmp_path / name, name)
    assert "rank 0 on host1 starts epoch 0" in outputs["calm"] and "again" not in outputs["calm"]
    assert re.search("rank 1 on host2 was killed(.|\n)*rank 1 on host2 starts epoch 1", outputs["kill"])
    calm, disturbed = (torch.load(tmp_path / name / "checkpoint.pt") for name in outputs)
    assert calm["epochs"] == 3
    torch.testing.assert_close(disturbed["model"], calm["model"], rtol=0, atol=0)
    # The gradients of 12 steps crossed the link, and did not go through shared memory.
    [link] = json.loads(outputs["calm"].splitlines()[-1])
    assert link["stats64"]["rx"]["bytes"] > 12 * 4 * 2048 * 13


def test_one_process_needs_no_mpi():
    code = """
import sys, torch, torch.distributed as dist
assert dist.is_available() and not dist.is_initialized()
assert not {"mpi4py", "numpy"} & set(sys.modules) and "libmpi" not in open("/proc/self/maps").read()
sys.modules["mpi4py"] = None
assert not dist.is_available()
dist.init_process_group("gloo", rank=0, world_size=1)
"""
    assert run(*DAVY, "-c", code)[1].endswith("`pip install 'davy[distributed]'`\n")
    with pytest.raises(ValueError, match="call init_process_group first"):
        davy.distributed.get_rank()
