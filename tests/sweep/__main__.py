"""Calls everything in davy with spoiled arguments, and reports crashes, hangs and internal errors."""

import argparse
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path


class OtherExtension:
    """An import hook that takes `davy._C` from the given file."""

    def __init__(self, path):
        self.loader = importlib.machinery.ExtensionFileLoader("davy._C", str(path.resolve(strict=True)))

    def find_spec(self, name, path, target=None):
        return importlib.util.spec_from_loader(name, self.loader) if name == "davy._C" else None


def main():
    parser = argparse.ArgumentParser("python tests/sweep", description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", metavar="REGEX", help="only the ops whose names contain this")
    parser.add_argument("--replay", type=int, metavar="NUMBER", help="make this one call, with no watchdog")
    parser.add_argument("--extension", type=Path, help="a build of davy._C in place of the installed one")
    parser.add_argument("--jobs", type=int, default=1, help="the number of worker processes")
    parser.add_argument("--verbose", action="store_true", help="name the ops cut short, or always refused")
    options = parser.parse_args()

    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    if options.extension:
        sys.meta_path.insert(0, OtherExtension(options.extension))
    # Blocks kept for reuse and idle threads would count against the cap, and backtraces are slow.
    os.environ.update(DAVY_CACHE_MB="32", OPENBLAS_NUM_THREADS="1")
    if options.replay is None:
        os.environ["RUST_BACKTRACE"] = "0"

    from sweep import targets, workers

    if not (chosen := targets.matching(options.only)):
        parser.error(f"no op's name contains {options.only!r}")
    if options.replay is not None:
        return workers.replay(chosen, options.seed, options.replay)
    report = workers.sweep(chosen, options.seed, options.calls, options.jobs)
    print(report.text(options.verbose))
    return bool(report.faults)


sys.exit(main())
