"""`torchrun`'s command line for one machine, as in `davy run -m torch.distributed.run train.py`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import davy
from davy import _cli

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> None:
    """Starts the ranks as `davy run --nproc` does, and exits with the job's status."""
    # With abbreviations, a script's own `--m` would be refused as ambiguous.
    parser = argparse.ArgumentParser(prog="torch.distributed.run", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--nproc-per-node", "--nproc_per_node", "--nproc", default="1", help="a number, cpu or auto"
    )
    parser.add_argument("--max-restarts", "--max_restarts", default="0")
    parser.add_argument(
        "--nnodes", default="1", choices=["1", "1:1"], help="for more, use `davy run --hosts`"
    )
    parser.add_argument("--node-rank", "--node_rank", default="0", choices=["0"])
    parser.add_argument("--standalone", action="store_true")
    parser.add_argument("--master-addr", "--master_addr")
    parser.add_argument("--master-port", "--master_port")
    parser.add_argument("-m", "--module", action="store_true")
    parser.add_argument("program", nargs=argparse.REMAINDER)
    given = parser.parse_args(args)
    for name in ("master_addr", "master_port"):
        if value := getattr(given, name):
            os.environ[name.upper()] = value
    count = davy.get_num_threads() if given.nproc_per_node in ("cpu", "auto") else given.nproc_per_node
    options = [f"--nproc={count}", f"--max-restarts={given.max_restarts}", *["-m"] * given.module]
    sys.argv[1:] = ["run", *options, *given.program]
    _cli.main()


if __name__ == "__main__":
    main()
