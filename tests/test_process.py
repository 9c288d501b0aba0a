"""Threads, forks, huge tensors and the form of errors."""

import os
import subprocess
import sys
import textwrap
import threading

import pytest

import davy


def run(code, **environment):
    command = [sys.executable, "-c", "import davy\n" + textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | environment)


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
