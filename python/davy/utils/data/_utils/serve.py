"""The life of a worker process. It answers each request with one reply, in order."""

from __future__ import annotations

import faulthandler
import signal
from collections.abc import Callable

from davy.multiprocessing._errors import SentError
from davy.multiprocessing._files import MemoryFile
from davy.multiprocessing._lifeline import Lifeline
from davy.multiprocessing._parcel import Parcel
from davy.utils.data._utils.channel import Channel
from davy.utils.data._utils.packing import pack, unpack
from davy.utils.data._utils.worker import Job

BATCH, END, ERROR, BROKEN = range(4)
# Asks a worker for its stack. A process that is not yet listening ignores it.
SHOW_STACK = signal.SIGURG


def serve(number: int, parcel: Parcel, channel: Channel, lifeline: Lifeline, log: MemoryFile) -> None:
    lifeline.hold()
    # Ctrl-C reaches every process of the terminal, and is the loader's to act on.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    faulthandler.enable(log.fileno(), all_threads=False)
    faulthandler.register(SHOW_STACK, log.fileno(), all_threads=True)
    channel.link.setblocking(True)
    answer = _prepare(number, parcel)
    while channel.poll() and not channel.has_ended:
        channel.send(answer(channel))


def _failure(kind: int, error: BaseException, place: str) -> list[memoryview]:
    return pack((kind, SentError(error, place)))


def _prepare(number: int, parcel: Parcel) -> Callable[[Channel], list[memoryview]]:
    place = f"DataLoader worker {number}"
    try:
        job: Job = parcel.open()
        job.take_up(number)
    except Exception as error:
        broken = _failure(BROKEN, error, f"{place}, as it started")

        def refuse(channel: Channel) -> list[memoryview]:
            channel.skip()
            return broken

        return refuse

    def answer(channel: Channel) -> list[memoryview]:
        try:
            starts_epoch, keys = unpack(channel.receive())
            if starts_epoch:
                job.fetcher.start()
            batch = job.fetcher.fetch(keys)
        except SystemExit:
            raise
        except BaseException as error:
            ended = isinstance(error, StopIteration) and job.fetcher.streams
            return pack((END, None)) if ended else _failure(ERROR, error, place)
        try:
            return pack((BATCH, batch))
        except Exception as error:
            return _failure(ERROR, error, f"{place}, which could not pickle a batch to send it")

    return answer
