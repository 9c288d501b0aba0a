"""One process of a `spawn`."""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Callable, Sequence
from typing import Any

from davy.distributed import _ending
from davy.multiprocessing._errors import describe_error
from davy.multiprocessing._files import MemoryFile
from davy.multiprocessing._lifeline import Lifeline
from davy.multiprocessing._parcel import Parcel


def _run(index: int, parcel: Parcel, lifeline: Lifeline, report: MemoryFile) -> None:
    lifeline.hold()
    try:
        function, arguments = parcel.open()
        function(index, *arguments)
    except KeyboardInterrupt:
        _ending.fail()
        sys.exit(130)
    except SystemExit as request:
        if request.code:
            _ending.fail()
        raise
    except Exception as error:
        _ending.fail()
        report.write(memoryview(describe_error(error).encode(errors="backslashreplace")), 0)
        sys.exit(1)


class Rank:
    def __init__(
        self, index: int, function: Callable[..., object], arguments: Sequence[Any], daemon: bool, method: str
    ) -> None:
        context: Any = multiprocessing.get_context(method)
        parcel = Parcel((function, arguments), "the function and its arguments")
        self.lifeline, self.report = Lifeline(), MemoryFile()
        with self.lifeline.handing_over():
            given = (index, parcel, self.lifeline, self.report)
            self.process = context.Process(target=_run, args=given, daemon=daemon)
            self.process.start()
