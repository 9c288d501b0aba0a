"""Takes large arguments to a new process."""

from __future__ import annotations

import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

from davy.multiprocessing._files import MemoryFile


class Parcel:
    """A forked process has the contents already. Any other gets them through a file, since starting a process
    blocks for ever if it dies before it has read large arguments from its pipe.
    """

    def __init__(self, contents: Any, description: str, file: MemoryFile | None = None) -> None:
        self._contents, self._description, self._file = contents, description, file

    def __reduce__(self) -> tuple[Any, ...]:
        # Locks and queues can be pickled only now, while the process is being started.
        try:
            pickled = ForkingPickler.dumps(self._contents, 5)
        except Exception as error:
            error.add_note(f"Unless processes are forked, {self._description} must be picklable")
            raise
        self._file = MemoryFile()
        self._file.write(memoryview(pickled), 0)
        return Parcel, (None, self._description, self._file)

    def open(self) -> Any:
        if self._file is not None:
            pickled = self._file.read()
            self._file.discard()
            self._contents, self._file = pickle.loads(pickled), None
        return self._contents
