"""The choice of a stream, of which there is one."""

from __future__ import annotations

from typing import Any

from davy.cuda.streams import Stream


class StreamContext:
    """A block whose ops go to `stream`, as all ops do."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


def stream(stream: Stream | None) -> StreamContext:
    """A block whose ops go to `stream`, as all ops do."""
    return StreamContext(stream)


def set_stream(stream: Stream | None) -> None:
    """Sends later ops to `stream`, where all ops go."""


def current_stream(device: Any = None) -> Stream:
    """The GPU's one stream."""
    return Stream(device)


default_stream = current_stream
