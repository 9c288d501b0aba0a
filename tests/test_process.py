"""Threads, forks, exits, failed allocations, fatal signals and the form of errors."""

import errno
import re
import signal
import threading

import pytest
from children import printed, run

import davy


def available_memory():
    with open("/proc/meminfo") as lines:
        free = next(int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable"))
    try:
        with open("/sys/fs/cgroup/memory.max") as limit:
            return min(free, int(limit.read()))
    except (OSError, ValueError):  # no container, or one without a limit
        return free


def test_cat_past_32_bit_offsets_needs_no_memory_beyond_inputs_and_output():
    row = 512 * 1024
    needed = 2 * 11000 * row
    if available_memory() < needed + 2**30:
        pytest.skip(f"needs {needed / 2**30 + 1:.0f} GiB of free memory")
    # The limit on the address space turns any further copy into an error.
    result = run(
        f"""
        import resource
        resource.setrlimit(resource.RLIMIT_AS, ({needed + 2**30},) * 2)
        a = davy.full((6500, {row}), 1, dtype=davy.uint8)
        b = davy.full((4500, {row}), 2, dtype=davy.uint8)
        a[-1, -1], b[-1, -1] = 7, 9
        joined = davy.cat([a, b])
        print([joined[i, j].item() for i, j in [(0, 0), (6499, -1), (6500, 0), (10999, -1)]])
        print(joined.view(-1).argmax().item())
        """,
        DAVY_NUM_THREADS="2",
    )
    assert result.stdout.splitlines() == ["[1, 7, 2, 9]", str(11000 * row - 1)], result.stderr


def test_results_do_not_depend_on_the_thread_count():
    davy.manual_seed(0)
    x, w, before = davy.randn(1_000_003), davy.randn(8, 50_000), davy.get_num_threads()
    results = []
    for threads in (1, 2, 5):
        davy.set_num_threads(threads)
        results.append([x.sum().item(), x.tanh().var().item(), w.sum(0).tolist(), (w @ w.t()).tolist()])
    davy.set_num_threads(before)
    assert results[0] == results[1] == results[2]


def test_threads_that_write_each_others_operands_lose_nothing():
    a, b = davy.zeros(50_000), davy.zeros(50_000)

    def work(target, source):
        for _ in range(200):
            target.add_(source, alpha=0).add_(1)

    threads = [threading.Thread(target=work, args=pair) for pair in [(a, b), (b, a)] * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(a.tolist()) == set(b.tolist()) == {400}


def test_a_child_forked_while_another_thread_writes_can_compute():
    result = run("""
        import os, threading
        x, busy = davy.zeros(400_000), True
        def write():
            while busy:
                x.add_(1)
        (thread := threading.Thread(target=write)).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(int((x - x[0]).abs().sum().item() != 0))
            print(os.waitpid(child, 0)[1])
        busy = False
    """)
    assert result.stdout.split() == ["0"] * 10, result.stderr


@pytest.mark.parametrize("backtrace", ["0", "1"])
def test_the_summary_comes_first_and_native_frames_only_on_request(backtrace):
    lines = run("davy.ones(2, 3).t().view(6)", RUST_BACKTRACE=backtrace).stderr.splitlines()
    summary, hint, *rest = lines[next(i for i, line in enumerate(lines) if "RuntimeError" in line) :]
    assert summary == "RuntimeError: view: no view of shape [6] exists for shape [3, 2] with strides [1, 3]"
    assert hint.startswith("hint: ")
    assert any("davy_core" in line for line in rest) if backtrace == "1" else not rest


def test_numpy_is_not_imported_until_it_is_needed():
    assert (
        run("import sys; print((davy.tensor([1.0]) * 2).tolist(), 'numpy' in sys.modules)").stdout
        == "[2.0] False\n"
    )


BUSY = {
    "product": "x @ x",
    "short ops": "x[0] + 1",
    "write": "x.add_(1)",
    "random": "x.normal_()",
    "resize": "davy.ones(9).resize_(90_000)",
    "backward": "(w := x.detach().requires_grad_()).register_hook(abs); (w * 2).sum().backward()",
    "compiled": "compiled(x)",
    "exported": "exported(x)",
    "save": "davy.save(x, io.BytesIO())",
    "decomposition": "davy.linalg.qr(x[:40])",
}
PREPARE = """
    import io, os, signal, threading, time
    x = davy.ones(200, 200)
    compiled = davy.compile(lambda x: (x * 2).relu() + 1)
    exported = davy.export.export(davy.nn.Linear(200, 9).requires_grad_(False), (x,)).module()
    def keep_running(code):
        while True:
            exec(code, dict(globals()))
    def start(codes):
        for code in codes:
            exec(code, dict(globals()))
            threading.Thread(target=keep_running, args=(code,), daemon=True).start()
"""


def test_children_forked_amid_all_kinds_of_work_can_do_the_same():
    code = f"""
        start(codes := {list(BUSY.values())})
        for _ in range(15):
            if (child := os.fork()) == 0:
                signal.alarm(100)
                for code in codes:
                    exec(code)
                os._exit(0)
            print(os.waitpid(child, 0)[1])
    """
    assert printed(PREPARE, code) == ["0"] * 15


@pytest.mark.parametrize("name", BUSY)
def test_daemon_threads_do_not_spoil_the_exit(name):
    slow_exit = "class Slow: __del__ = lambda self, sleep=time.sleep: sleep(0.1)\nslow = Slow()"
    assert printed(PREPARE, slow_exit, f"start([{BUSY[name]!r}] * 3); time.sleep(0.1)") == []


def test_threads_that_read_write_and_resize_shared_tensors_get_results_or_errors():
    code = """
        import random, sys, threading
        sys.setswitchinterval(1e-5)
        shared = [davy.ones(size) for size in (10, 3000, 50_000)]
        size = lambda: random.choice([0, 10, 3000, 50_000, 200_000])
        actions = [
            lambda a, b: a.resize_(size()),
            lambda a, b: a.untyped_storage().resize_(4 * size()),
            lambda a, b: a.set_(b),
            lambda a, b: setattr(a, "data", davy.ones(size())),
            lambda a, b: davy.add(b, 1, out=a),
            lambda a, b: a.unsqueeze_(0).squeeze_(0),
            lambda a, b: a[: len(b)].copy_(b[: len(a)]),
            lambda a, b: a.view(davy.int32).random_(-5, 2 * len(b) + 1),
            lambda a, b: b[a.view(davy.int32)],
            lambda a, b: a[a > 0],
            lambda a, b: a.nonzero(),
            lambda a, b: a.unique(return_counts=True),
            lambda a, b: davy.cat([a, b]).sort(),
            lambda a, b: a[:100].tolist(),
            lambda a, b: a.detach().requires_grad_().square().sum().backward(),
            davy.compile(lambda a, b: a.mul_((b * 2).sum())),
        ]
        results = []
        def work():
            for _ in range(600):
                try:
                    random.choice(actions)(*random.choices(shared, k=2))
                    results.append(None)
                except davy.InternalError:
                    raise
                except (RuntimeError, IndexError, ValueError, TypeError):
                    pass
        random.seed(0)
        threads = [threading.Thread(target=work) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(len(results) > 800)
    """
    assert printed(code) == ["True"]


HOARDING = {
    "large tensors": "kept.append(davy.ones(1 << 20))",
    "small tensors": "kept.append(x + 1)",
    "views": "kept.append(x[:])",
    "history": "kept[0] = kept[0] * x",
    "history in place": "kept[0].add_(x)",
    "generators": "kept.append(davy.Generator())",
    "aliases": "kept.append(x.detach())",
    "pieces": "kept.append(davy.ones(5000).unbind())",
    "compiled": "kept.append(davy.compile(lambda: davy.ones(50_000) * 2 + 1)())",
    "decompositions": "kept.append(davy.linalg.cholesky(davy.eye(100)))",
}


@pytest.mark.parametrize("name", HOARDING)
def test_running_out_of_memory_is_an_error_that_can_be_recovered_from(name):
    code = f"""
        import resource
        x = davy.ones(3, requires_grad=True)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (24 << 20),) * 2)
        for _ in range(2):
            kept = [x * 1]
            try:
                while True:
                    {HOARDING[name]}
            except (MemoryError, davy.OutOfMemoryError):
                del kept
            print((x + 1).sum().item())
    """
    assert printed(code) == ["6.0"] * 2


def test_a_list_of_arguments_that_does_not_fit_is_an_error():
    code = """
        import resource
        lists = [davy.ones(1)] * 10**7, [1] * 10**7
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (40 << 20),) * 2)
        for op, argument in zip((davy.cat, davy.zeros), lists):
            try:
                op(argument)
            except davy.OutOfMemoryError:
                print("refused")
    """
    assert printed(code) == ["refused"] * 2


def test_hooks_that_start_backward_passes_without_end_reach_pythons_limit():
    code = """
        @davy.enable_grad()
        def again(_=None):
            (y := davy.ones(1, requires_grad=True) * 2).register_hook(again)
            y.backward()
        try:
            again()
        except RecursionError:
            print("caught")
    """
    assert printed(code) == ["caught"]


CRASHES = {
    "outside any op": ("crash()", None),
    "in a hook": (
        "(y := davy.ones(1, requires_grad=True) * 2).register_hook(crash); y.backward()",
        "backward",
    ),
    "beside another thread's op": (
        "x = davy.ones(1, 1).expand(3000, 10**8); threading.Timer(0.5, crash).start(); x.mm(x.t())",
        "mm",
    ),
    "with faulthandler on again": ("faulthandler.enable(); crash()", None),
}


@pytest.mark.parametrize("cause", ["ctypes.string_at(0)", "os.abort()"])
@pytest.mark.parametrize("name", CRASHES)
def test_a_fatal_signal_in_other_code_shows_the_stack_and_the_op_once(name, cause):
    code, op = CRASHES[name]
    prepare = "import ctypes, faulthandler, os, resource, threading\n"
    prepare += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    result = run(f"{prepare}\ndef crash(*_): {cause}\n{code}", "-m", "davy", "run")
    assert result.returncode == -(signal.SIGABRT if "abort" in cause else signal.SIGSEGV)
    assert result.stderr.count("Fatal Python error") == result.stderr.count(" in crash") == 1
    assert re.findall(r"while this op was running: (.*)", result.stderr) == ([op] if op else [])


def test_a_full_disk_is_noticed_through_an_unbuffered_temporary_file():
    code = """
        import resource, tempfile
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
            try:
                davy.save(davy.ones(100), file)
            except OSError as error:
                print(error.errno)
    """
    assert printed(code) == [str(errno.EFBIG)]
