"""Ctrl-C. The endless calls would run for hours, so a test that ends has seen them stop."""

import pytest
from children import printed

PRELUDE = """
    import os, signal, subprocess, threading, time
    import davy.nn.functional as F

    signal.signal(signal.SIGINT, signal.default_int_handler)

    def press_soon(seconds=0.2):
        return subprocess.Popen(["sh", "-c", f"sleep {seconds:f}; kill -INT {os.getpid()}"])

    def stops(call, kind=KeyboardInterrupt):
        try:
            press_soon()
            call()
        except kind:
            return (davy.ones(600, 600) @ davy.ones(600, 600)).sum().item() == 600**3

    def attend(x):
        return F.scaled_dot_product_attention(x, x, x)

    kept = []
    tokens = davy.ones(1, 1, 1, 8).expand(1, 1, 4_000_000, 8)
"""

ENDLESS = {
    "product": "davy.ones(1, 1).expand(3000, 10**8) @ davy.ones(1, 1).expand(10**8, 3000)",
    "narrow result": "F.conv1d(davy.ones(1, 2, 8_000_000).half(), davy.ones(2, 2, 4_000_000).half())",
    "attention": "attend(tokens)",
    "convolution": "F.conv1d(davy.ones(1, 2, 8_000_000), davy.ones(2, 2, 4_000_000))",
    "pooling": "F.max_pool2d(davy.ones(1, 4000, 4000), (2000, 40), 1)",
    "polynomial": "davy.special.legendre_polynomial_p(davy.full((10**7,), 0.5), 10**6)",
    "many short ops": "davy.cdist(davy.ones(8000, 2000), davy.ones(8000, 2000), p=3)",
    "list": "davy.tensor([[davy.ones(())] * 10**4] * 10**4)",
    "compiled": "davy.compile(lambda: attend(tokens) + 1)()",
    "compiled, in its Python": "davy.compile(lambda: (kept.append(attend(tokens)), time.sleep(9)))()",
    "exported": "davy.export.export(Attend(), (tokens,)).module()(tokens)",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_an_endless_call_and_the_next_one_works(name):
    module = "class Attend(davy.nn.Module): forward = staticmethod(attend)"
    assert printed(PRELUDE, module, f"print(stops(lambda: {ENDLESS[name]}))") == ["True"]


def test_a_decomposition_is_left_behind_with_no_lock_on_its_input():
    code = """
        x = davy.rand(5000, 5000, dtype=davy.complex64)
        print(stops(lambda: davy.linalg.eig(x)), x.zero_().sum().item())
    """
    assert printed(PRELUDE, code) == ["True 0j"]


def test_the_users_own_handler_can_use_the_operands_and_its_exception_arrives():
    code = """
        def handler(*_):
            print(tokens[0, 0, 0].add_(1).sum().item())
            raise LookupError
        signal.signal(signal.SIGINT, handler)
        print(stops(lambda: attend(tokens), LookupError))
    """
    assert printed(PRELUDE, code) == ["16.0", "True"]


def test_a_handler_that_returns_changes_no_result():
    code = """
        x, index = davy.rand(700, 700), davy.randint(1000, (1_000_000,))
        def work():
            davy.manual_seed(0)
            noise = F.dropout(x.repeat(2, 2))
            return [x @ x, davy.bincount(index), noise, index.sort()[1], davy.rand(3)]
        expected, presses = work(), []
        signal.signal(signal.SIGINT, lambda *_: presses.append(None))
        for trial in range(12):
            finger = press_soon(0.002 * 1.5**trial)
            assert all(map(davy.equal, work(), expected))
            finger.wait()
        print(len(presses))
    """
    assert printed(PRELUDE, code) == ["12"]


def test_a_write_in_place_is_never_left_half_done():
    code = """
        x = davy.zeros(20_000_000)
        def count():
            while True:
                x.add_(1)
        for call in count, davy.compile(count):
            print(stops(call), x.min().item() == x.max().item())
    """
    assert printed(PRELUDE, code) == ["True True"] * 2


def test_ops_on_other_threads_go_on():
    code = """
        x, done, wrong = davy.ones(500, 500), threading.Event(), []
        def work():
            while not done.is_set():
                wrong.append((x @ x).min().item() != 500)
        (thread := threading.Thread(target=work)).start()
        print(stops(lambda: attend(tokens)), thread.is_alive())
        done.set()
        thread.join()
        print(any(wrong))
    """
    assert printed(PRELUDE, code) == ["True True", "False"]


def test_no_press_is_lost_in_reading_a_text_argument():
    code = """
        x = davy.ones(2)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                while True:
                    F.gelu(x, approximate="tanh")
            except KeyboardInterrupt:
                pass
    """
    assert printed(PRELUDE, code) == []
