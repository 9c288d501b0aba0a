"""A group's MPI communicator, and the steps that its calls are made of. Ranks here count within the group."""

from __future__ import annotations

import collections
import hashlib
import itertools
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import davy
from davy.distributed._engine import Engine
from davy.distributed._errors import Disagreement, name_ranks
from davy.distributed._host import Array, as_array, as_tensor
from davy.distributed._work import Steps, Work

# No message is larger. That keeps counts within the 32 bits of MPI before version 4, and its scratch small.
PIECE_BYTES = 1 << 26
# A user's tag t is 2t. Odd tags carry data: 1 that of collectives, and the others that of one `send` each.
_COLLECTIVE_TAG, _ENVELOPE_BYTES = 1, 2048
_NOTHING: Mapping[int, Any] = {}


def _digest(*parts: object) -> int:
    """40 bits, so that sums over all ranks fit in 64."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=5).digest())


def _pieces(flat: Array) -> Iterator[Array]:
    step = PIECE_BYTES // flat.itemsize
    return (flat[start : start + step] for start in range(0, flat.size, step))


def _raw(flat: Array) -> Iterator[Array]:
    return _pieces(flat.view(np.uint8))


class Channel:
    def __init__(self, engine: Engine, comm: Any, ranks: list[int], timeout: float) -> None:
        self.engine, self.mpi, self.comm, self.ranks, self.timeout = engine, engine.mpi, comm, ranks, timeout
        self.rank: int = comm.rank
        self.size: int = comm.size
        comm.Set_errhandler(self.mpi.ERRORS_RETURN)
        world = self.mpi.COMM_WORLD
        self.processes: list[int] = comm.group.Translate_ranks(range(self.size), world.group)
        self.largest_tag: int = world.Get_attr(self.mpi.TAG_UB) // 2 - 1
        # Every member computes the same name for the group.
        earlier = sum(other.processes == self.processes for other in engine.channels.values())
        self.key = _digest(self.processes, earlier)
        engine.channels[self.key] = self
        self.queue: collections.deque[Work] = collections.deque()
        self.issued, self._sends = 0, itertools.count()
        self.failure: BaseException | None = None
        self._unmatched: set[int] = set()

    def agree(
        self,
        call: str,
        sends: Mapping[int, str] = _NOTHING,
        expects: Mapping[int, str] = _NOTHING,
        flag: bool = False,
        details: object = None,
    ) -> Steps:
        """Checks that all ranks make this call, and that each gets what it expects.

        Returns whether any rank gave `flag`. `details` that differ raise too, but are not shown.
        """
        own = _digest(call, details)
        balance = sum(_digest(self.rank, to, form) for to, form in sends.items())
        balance -= sum(_digest(sender, self.rank, form) for sender, form in expects.items())
        sums = np.array([own, balance % (1 << 40), flag], np.int64)
        yield [self.comm.Iallreduce(self.mpi.IN_PLACE, sums)]
        total, balance, flags = sums.tolist()
        if total != own * self.size or balance % (1 << 40):
            claims = yield from self.gather_bytes(pickle.dumps((call, dict(sends), dict(expects))), None)
            raise Disagreement(self._explain([pickle.loads(claim) for claim in claims]))
        return flags > 0

    def _explain(self, claims: list[tuple[str, dict[int, str], dict[int, str]]]) -> str:
        callers = collections.defaultdict(list)
        for rank, (call, _, _) in zip(self.ranks, claims, strict=True):
            callers[call].append(rank)
        if len(callers) > 1:
            calls = (f"{name_ranks(ranks)} called {call}" for call, ranks in callers.items())
            return f"the ranks disagree: {'; '.join(itertools.islice(calls, 8))}"
        faults = (
            self._misfit(sender, to, form, claims[to][2][sender])
            for sender, (_, sends, _) in enumerate(claims)
            for to, form in sends.items()
            if form != claims[to][2][sender]
        )
        return f"the ranks disagree in {claims[0][0]}: {'; '.join(itertools.islice(faults, 8))}"

    def _misfit(self, sender: int, to: int, sent: str, expected: str) -> str:
        return f"rank {self.ranks[sender]} sends {sent}, but rank {self.ranks[to]} expects {expected}"

    def broadcast(self, flat: Array, root: int) -> Steps:
        for piece in _raw(flat):
            yield [self.comm.Ibcast(piece, root)]

    def reduce(self, flat: Array, dtype: davy.dtype, op: str, root: int | None, divisor: int = 1) -> Steps:
        """In place, on `root` or on all ranks. `op` is MPI's name."""
        is_kept, is_narrow = root in (None, self.rank), dtype in (davy.float16, davy.bfloat16)
        if dtype.is_complex:
            flat = flat.view(flat.real.dtype)
        for piece in _pieces(flat.view(np.uint8) if dtype == davy.bool else flat):
            wide = as_array(as_tensor(piece, dtype).float()) if is_narrow else piece
            if root is None:
                yield [self.comm.Iallreduce(self.mpi.IN_PLACE, wide, getattr(self.mpi, op))]
            else:
                buffers = (self.mpi.IN_PLACE, wide) if is_kept else (wide, None)
                yield [self.comm.Ireduce(*buffers, getattr(self.mpi, op), root)]
            if is_kept and divisor != 1:
                davy.from_numpy(wide).div_(divisor, rounding_mode=None if wide.dtype.kind == "f" else "trunc")
            if is_kept and is_narrow:
                as_tensor(piece, dtype).copy_(davy.from_numpy(wide))

    def all_gather(self, own: Array, parts: Sequence[Array]) -> Steps:
        if len({part.size for part in parts}) == 1 and 0 < own.nbytes * self.size <= PIECE_BYTES:
            joined = np.empty((self.size, own.size), own.dtype)
            yield [self.comm.Iallgather(own.view(np.uint8), joined.view(np.uint8))]
            for part, row in zip(parts, joined, strict=True):
                part[:] = row
        else:
            parts[self.rank][:] = own
            for root, part in enumerate(parts):
                yield from self.broadcast(part, root)

    def exchange(self, sends: Mapping[int, Array], receives: Mapping[int, Array]) -> Steps:
        def is_overwritten(part: Array) -> bool:
            return any(np.may_share_memory(part, target) for target in receives.values())

        requests, sends = (
            [],
            {to: part.copy() if is_overwritten(part) else part for to, part in sends.items()},
        )
        for post, parts in ((self.comm.Irecv, receives), (self.comm.Isend, sends)):
            for peer, part in parts.items():
                requests += [post(piece, peer, _COLLECTIVE_TAG) for piece in _raw(part)]
        yield requests

    def gather_bytes(self, data: bytes, root: int | None) -> Steps:
        """Returns every rank's bytes, on `root` or on all ranks."""
        own, sizes = np.frombuffer(data, np.uint8), np.empty(self.size, np.int64)
        yield [self.comm.Iallgather(np.array([own.size], np.int64), sizes)]
        counts = sizes.tolist()
        if root is None and sum(counts) <= PIECE_BYTES:
            joined = np.empty(sum(counts), np.uint8)
            yield [self.comm.Iallgatherv(own, (joined, counts))]
            return np.split(joined, np.cumsum(counts[:-1], dtype=np.int64))
        parts = [np.empty(count, np.uint8) for count in counts] if root in (None, self.rank) else []
        if root is None:
            yield from self.all_gather(own, parts)
        else:
            yield from self.exchange({root: own}, dict(enumerate(parts)))
        return parts

    def broadcast_bytes(self, data: bytes | None, root: int) -> Steps:
        size = np.array([len(data or b"")], np.int64)
        yield from self.broadcast(size, root)
        flat = np.empty(size.item(), np.uint8) if data is None else np.frombuffer(data, np.uint8)
        yield from self.broadcast(flat, root)
        return flat

    def scatter_bytes(self, parts: Sequence[bytes], root: int) -> Steps:
        sizes = np.array([len(part) for part in parts] or [0] * self.size, np.int64)
        yield from self.broadcast(sizes, root)
        own = np.empty(sizes[self.rank], np.uint8)
        yield from self.exchange(
            {to: np.frombuffer(part, np.uint8) for to, part in enumerate(parts)}, {root: own}
        )
        return own

    def send(self, flat: Array, form: str, to: int, tag: int) -> Steps:
        data_tag = 3 + 2 * (next(self._sends) % self.largest_tag)
        envelope = pickle.dumps((self.rank, form, flat.nbytes, data_tag))
        requests = [self.comm.Isend(envelope, to, 2 * tag)]
        yield requests + [self.comm.Isend(piece, to, data_tag) for piece in _raw(flat)]

    def receive(self, flat: Array | None, form: str, sender: int | None, tag: int) -> Steps:
        """Returns the sender and the data, for which it makes room if `flat` is None."""
        envelope = bytearray(_ENVELOPE_BYTES)
        request = self.comm.Irecv(envelope, self.mpi.ANY_SOURCE if sender is None else sender, 2 * tag)
        self._unmatched.add(id(request))
        yield [request]
        self._unmatched.remove(id(request))
        source, sent, size, data_tag = pickle.loads(envelope)
        if flat is None or sent != form:
            flat = np.empty(size, np.uint8)
        yield [self.comm.Irecv(piece, source, data_tag) for piece in _raw(flat)]
        if sent != form:
            raise Disagreement(f"the ranks disagree in recv: {self._misfit(source, self.rank, sent, form)}")
        return source, flat

    def meet(self, members: list[int], timeout: float) -> None:
        """Waits for some ranks, through the first of them, while the others may be doing anything."""
        call, nothing, tag = f"a new_group of {members}", np.empty(0, np.uint8), self.largest_tag + 1
        form = call if len(call) < 256 else f"a new_group of {len(members)} ranks, number {_digest(call)}"
        is_first = self.rank == members[0]
        for is_receiving in (is_first, not is_first):
            for peer in members[1:] if is_first else members[:1]:
                steps = (self.receive if is_receiving else self.send)(nothing, form, peer, tag)
                work = Work(self, "new_group", steps, timeout)
                work._peer, work._is_receiving = peer, is_receiving
                self.engine.submit(work, False).wait()

    def awaits_sender(self, work: Work) -> bool:
        return any(id(request) in self._unmatched for request in work._requests)
