"""What can go wrong between a loader and its workers, and `davy.multiprocessing`."""

import contextlib
import ctypes
import errno
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import davy
import davy.multiprocessing as mp
from davy.utils.data import DataLoader, get_worker_info
from davy.utils.data._utils import pool

pytestmark = pytest.mark.filterwarnings("ignore:.*(workers|fork)")


class Rows:
    def __init__(self, get, length=6):
        self.get, self.length = get, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.get(index)


def loader(get, length=6, **options):
    return DataLoader(
        Rows(get, length), **{"batch_size": None, "num_workers": 2, "collate_fn": unchanged} | options
    )


def unchanged(sample):
    return sample


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def script(tmp_path, program):
    (path := tmp_path / "program.py").write_text(textwrap.dedent(program))
    return [sys.executable, "-W", "ignore", str(path)]


def test_tensors_and_arrays_cross_whole_and_writable():
    base = davy.randn(300, 4, 5, 6)

    def sample(index):
        rows = base[: 1 + (index * 97) % 300]
        forms = [
            rows,
            rows.permute(0, 3, 1, 2),
            rows[::2, 1],
            rows.bfloat16(),
            rows > 0,
            rows[0, 0, 0, 0],
            rows[:0],
        ]
        return [*forms, rows[0, 0, :1, 0], rows[:1].expand(3, -1, -1, -1), np.asfortranarray(rows.numpy())]

    # Kept all together, so that reuse of the memory in between would show.
    for index, batch in enumerate(list(loader(sample, 12, prefetch_factor=3))):
        for got, wanted in zip(batch, sample(index), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape) and (got == wanted).all()
            got[...] = 0
        assert batch[1].stride()[1:] == sample(index)[1].stride()[1:]


def test_a_shared_tensor_stays_shared():
    shared = davy.zeros(3).share_memory_()
    (view,) = loader(lambda index: shared[1:], 1)
    view += 1
    assert shared.tolist() == [0, 1, 1]


def test_kept_batches_hold_no_open_files():
    before = len(os.listdir("/dev/fd"))
    kept = list(loader(lambda index: davy.full((10_000,), index), 100))
    assert len(os.listdir("/dev/fd")) <= before and [int(each[0]) for each in kept] == list(range(100))


def test_long_requests_and_a_deep_prefetch_do_not_block():
    assert list(loader(unchanged, 3000, prefetch_factor=2000)) == list(range(3000))
    assert (
        list(loader(unchanged, 600_000, batch_size=200_000, collate_fn=len, num_workers=1)) == [200_000] * 3
    )


def test_out_of_order_batches_pass_a_slow_one():
    passed = multiprocessing.Event()
    batches = iter(
        loader(lambda index: index if index else passed.wait(30) and 0, in_order=False, prefetch_factor=1)
    )
    early = [next(batches) for _ in range(5)]
    passed.set()
    assert early + list(batches) == [1, 2, 3, 4, 5, 0]


class Keyword(Exception):
    def __init__(self, *, row):
        super().__init__(f"row {row} is bad")
        self.row, self.lock = row, threading.Lock()


class Worded(ValueError):
    def __init__(self, row):
        super().__init__(f"row {row} is bad")


def local_error():
    class Local(LookupError):
        pass

    return Local("from a local class")


@pytest.mark.parametrize(
    "error",
    [
        Keyword(row=1),
        Worded(1),
        local_error(),
        KeyError("key"),
        FileNotFoundError(errno.ENOENT, "gone", "a.png"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        RuntimeError(threading.Lock()),
        ExceptionGroup("several", [ValueError(1)]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_arrives_as_it_was_and_the_epoch_goes_on(error):
    def fragile(index):
        if index == 1:
            raise error.with_traceback(None)
        return index

    batches = iter(loader(fragile))
    assert next(batches) == 0
    with pytest.raises(type(error)) as caught:
        next(batches)
    assert (caught.type, str(caught.value)) == (type(error), str(error))
    assert getattr(caught.value, "row", None) == getattr(error, "row", None)
    assert "worker 1" in caught.value.__notes__[-1] and "in fragile" in caught.value.__notes__[-1]
    assert list(batches) == [2, 3, 4, 5]


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def limit_files(worker):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))


@pytest.mark.parametrize(
    ("get", "options", "kind", "message"),
    [
        (lambda index: threading.Lock(), {}, TypeError, "(?s)lock.*could not pickle a batch"),
        (lambda index: Unloadable(), {}, ValueError, "(?s)no number.*unpickling a batch"),
        (unchanged, {"worker_init_fn": lambda worker: 1 / 0}, ZeroDivisionError, "as it started"),
        (unchanged, {"sampler": [threading.Lock()]}, TypeError, "lock"),
        (lambda index: os.kill(os.getpid(), signal.SIGKILL), {}, RuntimeError, "SIGKILL.*out of memory"),
        (lambda index: ctypes.string_at(0), {}, RuntimeError, "(?s)SIGSEGV.*string_at"),
        (lambda index: sys.exit(3), {}, RuntimeError, "worker . .*status 3"),
        (lambda index: os._exit(0) if index else time.sleep(60), {}, RuntimeError, "worker 1 .*status 0"),
        (
            lambda index: davy.ones(1 << 16),
            {"worker_init_fn": limit_files},
            RuntimeError,
            "room in shared memory",
        ),
        (
            lambda index: threading.Event().wait(),
            {"timeout": 1},
            RuntimeError,
            "(?s)timed out.*worker 0.*in wait",
        ),
        (lambda index: os.kill(os.getpid(), signal.SIGSTOP), {"timeout": 1}, RuntimeError, "is stopped"),
        (lambda index: davy.ones(1, requires_grad=True) * 2, {}, RuntimeError, "cannot flow between"),
        (lambda index: 0, {"multiprocessing_context": "spawn"}, Exception, "must be picklable"),
    ],
)
def test_a_fault_is_named(get, options, kind, message, monkeypatch):
    monkeypatch.setattr(pool, "_GRACE", 0.3)
    with pytest.raises(kind, match=message):
        list(loader(get, **options))


def can_see_system_calls():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child, contextlib.suppress(OSError):
        return bool(Path(f"/proc/{child.pid}/syscall").read_text())


@pytest.mark.skipif(not can_see_system_calls(), reason="needs Linux's /proc")
def test_a_worker_that_cannot_go_on_is_an_error_without_a_timeout(monkeypatch):
    monkeypatch.setattr(pool, "_GRACE", 0.1)
    monkeypatch.setattr(pool, "_BETWEEN_LOOKS", 0.02)
    monkeypatch.setattr(pool, "STUCK_AFTER_LOOKS", 3)
    with (lock := threading.Lock()), pytest.raises(RuntimeError, match=r"(?s)0 .*deadlocked.*in <lambda>"):
        list(loader(lambda index: lock.acquire()))
    with pytest.raises(RuntimeError, match="a signal has stopped it"):
        list(loader(lambda index: os.kill(os.getpid(), signal.SIGSTOP), in_order=False))
    assert not multiprocessing.active_children()


def test_a_slow_worker_is_not_taken_for_a_stuck_one(monkeypatch):
    monkeypatch.setattr(pool, "_BETWEEN_LOOKS", 0.02)
    monkeypatch.setattr(pool, "STUCK_AFTER_LOOKS", 3)

    def wait_for_a_thread():
        threading.Thread(target=lambda: (time.sleep(0.3), done.set())).start()
        done.wait()

    done, shared = threading.Event(), multiprocessing.Semaphore(0)
    waits = [shared.acquire, lambda: time.sleep(0.3), lambda: done.wait(0.3), wait_for_a_thread]
    batches = iter(loader(lambda index: (waits[index](), index)[1], 4, num_workers=1))
    threading.Timer(0.3, shared.release).start()
    assert list(batches) == [0, 1, 2, 3]


def test_a_long_wait_is_pointed_out(monkeypatch):
    monkeypatch.setattr(pool, "WARN_AFTER", 0.1)
    with pytest.warns(RuntimeWarning, match="worker 0 .* has sent nothing"):
        assert list(loader(lambda index: time.sleep(0.6), 1)) == [None]


def test_persistent_workers_stay_and_are_replaced_after_a_death():
    pids = loader(lambda index: os.getpid(), 2, persistent_workers=True)
    first = list(pids)
    assert list(pids) == first and get_worker_info() is None
    os.kill(first[1], signal.SIGKILL)
    with pytest.raises(RuntimeError, match="SIGKILL"):
        list(pids)
    assert len(set(pids) - set(first)) == 2


def test_workers_outlive_the_thread_that_started_them():
    made = []
    (thread := threading.Thread(target=lambda: made.append(iter(loader(unchanged, 20))))).start()
    thread.join()
    assert list(made.pop()) == list(range(20))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_not_forked(tmp_path, method):
    program = f"""
        import davy, davy.multiprocessing as mp
        from davy.utils.data import DataLoader, Dataset

        class Counting(Dataset):
            def __init__(self, count):
                self.count, self.rows = count, davy.arange(100_000)
                self.seen = SEEN

            def __getitem__(self, index):
                with self.count.get_lock():
                    self.count.value += 1
                self.seen[index] += 1
                return self.rows[index], davy.rand(())

        if __name__ == "__main__":
            SEEN = davy.zeros(4).share_memory_()
            count = mp.get_context("{method}").Value("i")
            for method in ("{method}", "fork"):
                davy.manual_seed(0)
                options = dict(sampler=range(4), num_workers=2, multiprocessing_context=method)
                loader = DataLoader(Counting(count), 2, **options)
                print([[each.tolist() for each in batch] for batch in loader])
            print(count.value, SEEN.tolist())
    """
    result = subprocess.run(script(tmp_path, program), capture_output=True, text=True, timeout=100)
    assert result.stderr == ""
    started, forked, count = result.stdout.splitlines()
    assert started == forked and count == "8 [2.0, 2.0, 2.0, 2.0]"


def test_a_program_without_a_main_guard_fails_and_does_not_hang(tmp_path):
    program = """
        from davy.utils.data import DataLoader
        list(DataLoader(list(range(200_000)), num_workers=1, multiprocessing_context="spawn"))
    """
    result = subprocess.run(script(tmp_path, program), capture_output=True, text=True, timeout=100)
    assert "__main__" in result.stderr and "exited unexpectedly with status 1" in result.stderr


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_no_worker_outlives_its_parent(tmp_path, method, ending):
    program = f"""
        import ctypes, os, signal
        from davy.utils.data import DataLoader

        def hold_the_gil(batch):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            os.write(1, b"stuck\\n")
            ctypes.PyDLL(None).sleep(100)

        if __name__ == "__main__":
            signal.signal(signal.SIGINT, signal.default_int_handler)
            options = dict(num_workers=2, multiprocessing_context="{method}")
            list(DataLoader(range(9), collate_fn=hold_the_gil, **options))
    """
    with subprocess.Popen(
        script(tmp_path, program), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as parent:
        assert [parent.stdout.readline() for _ in range(2)] == [b"stuck\n"] * 2
        parent.send_signal(ending)
        # The pipes end only when every process that has them is gone.
        parent.communicate(timeout=60)
    assert parent.returncode == -ending


def rank(index, queue, failure):
    if failure is None:
        return queue.put((index, davy.arange(3) * index))
    if index == 0:
        time.sleep(100)
    return sys.exit(failure) if failure else 1 / 0


def test_spawn_runs_every_rank_and_reports_the_one_that_fails():
    with contextlib.closing(mp.SimpleQueue()) as queue:
        mp.spawn(rank, (queue, None), 2, start_method="fork")
        assert {index: row.tolist() for index, row in (queue.get(), queue.get())} == {
            0: [0, 0, 0],
            1: [0, 1, 2],
        }
    with pytest.raises(mp.ProcessRaisedException, match=r"(?s)process 1.*ZeroDivisionError"):
        mp.spawn(rank, (None, 0), 2, start_method="fork")
    context = mp.start_processes(rank, (None, 7), 2, join=False, start_method="fork")
    with pytest.raises(mp.ProcessExitedException) as caught:
        while not context.join(0.05):
            pass
    assert (caught.value.error_index, caught.value.exit_code) == (1, 7)
