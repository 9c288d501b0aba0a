"""Rank 1 goes wrong in the way that the argument names, while rank 0 waits for it or keeps printing."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist

fault, rank = sys.argv[1], int(os.environ["RANK"])
if rank == 1 and fault == "absent":
    sys.exit()
with contextlib.suppress(SystemExit):
    sys.exit(5)  # one that is caught is no failure
if rank == 1 and fault == "early":
    sys.exit("the data is missing")
if rank == 1 and fault == "before":
    raise ValueError("row 7771 is bad")
if rank == 1 and fault == "late":
    time.sleep(600)
if rank == 0 and fault == "late" and "PMI_RANK" in os.environ:
    show_files = f"while grep -so '/dev/shm/mpich.*' /proc/{os.getpid()}/maps; [ $? = 1 ]; do sleep 0.1; done"
    subprocess.Popen(["sh", "-c", show_files])
dist.init_process_group("gloo", timeout=timedelta(seconds=1 if fault == "late" else 60))
if fault == "stall":
    dist.set_timeout(timedelta(seconds=0.3))
try:
    while rank == 0 and fault == "thread":
        print("still here", file=sys.stderr)
        time.sleep(0.01)
    if rank == 0 and fault in ("exit", "literal"):
        time.sleep(600)
    if rank == 1:
        match fault:
            case "thread":
                threading.Thread(target=time.sleep, args=[600]).start()
            case "hook":
                sys.excepthook = sys.__excepthook__
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                sys.exit(3)
            case "literal":
                raise SystemExit(4)
            case "leave":
                raise SystemExit
            case "stall" | "wait":
                print(os.getpid(), flush=True)
                time.sleep(600)
        raise ValueError("row 7771 is bad")
    dist.all_reduce(torch.ones(3))
finally:
    if fault == "finally":
        dist.barrier()
    dist.destroy_process_group()
