"""How long Ctrl-C waits in long calls of each family. Arguments choose the calls whose text contains them."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from typing import Any

import davy

# Each line makes the operands, and its calls take seconds.
CALLS = {
    "x = rand(9000, 9000)": [
        "x @ x",
        "x.bfloat16() @ x.bfloat16()",
        "x.long() @ x.long()",
        "davy.cdist(x, x, p=1)",
        "davy.compile(lambda: (x @ x).relu())()",
        "(x.requires_grad_()[:300] @ x @ x).sum().backward()",
        "F.conv2d(x.detach().view(1, 81, 1000, 1000), rand(256, 81, 7, 7))",
        "F.conv2d(x.detach().view(1, 81, 1000, 1000), rand(81, 1, 99, 99), groups=81)",
        "F.max_pool2d(x.detach()[None], 50, 1)",
        "F.scaled_dot_product_attention(*[x.detach().view(1, 1, -1, 100)] * 3)",
        "davy.nn.LSTM(100, 100)(x.detach().view(-1, 1, 100))",
        "F.ctc_loss(x.detach().view(-1, 1, 100), ones(1, 9000).long(), [810_000], [9000])",
        "x.tolist()",
    ],
    "x = rand(400_000_000)": [
        "x.sort()",
        "x.median()",
        "x.topk(100_000_000)",
        "x.unique()",
        "x.lgamma()",
        "x.logcumsumexp(0)",
        "x.cummax(0)",
        "x.softmax(0)",
        "x.histc()",
        "x.nonzero()",
        "davy.searchsorted(x, x)",
        "davy.randn(2 * len(x))",
        "davy.randperm(len(x))",
        "davy.poisson(x)",
        "F.dropout(x)",
        "davy.fft.rfft(x[:100_000_007])",
    ],
    "x = rand(4000, 4000, dtype=davy.float64)": [
        "davy.linalg.inv(x)",
        "davy.linalg.svd(x)",
        "davy.linalg.eig(x)",
    ],
}


def wait_of(call: str, names: dict[str, Any], delay: float) -> float:
    """Seconds from a Ctrl-C after `delay` to the exception, which may come once the call has ended."""
    finger = subprocess.Popen(["sh", "-c", f"sleep {delay}; kill -INT {os.getpid()}"])
    start = time.monotonic()
    try:
        # CPython exits with status 130 once a Ctrl-C has left the `eval` of a string, even if it was caught.
        eval(compile(call, "<call>", "eval"), names)
        time.sleep(delay + 1)
    except KeyboardInterrupt:
        finger.wait()
    return time.monotonic() - start - delay


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for setup, calls in CALLS.items():
        names = {"davy": davy, "F": davy.nn.functional, "rand": davy.rand, "ones": davy.ones}
        chosen = [call for call in calls if any(word in call for word in sys.argv[1:] or [""])]
        if chosen:
            exec(setup, names)
        for call in chosen:
            print(f"{max(wait_of(call, names, delay) for delay in (0.2, 1.0)):5.2f} s  {call}", flush=True)


if __name__ == "__main__":
    main()
