"""Messages from one rank to another."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from davy._C import Tensor
from davy.distributed._groups import ProcessGroup, _membership, _resolve
from davy.distributed._host import Host
from davy.distributed._work import Steps, Work

_Group = ProcessGroup | None


def _tag(caller: str, group: ProcessGroup, tag: int) -> int:
    if not 0 <= operator.index(tag) <= group._channel.largest_tag:
        raise ValueError(f"{caller}: the tag must be from 0 to {group._channel.largest_tag}, not {tag}")
    return operator.index(tag)


def _start(
    name: str, group: ProcessGroup, steps: Steps, hosts: Sequence[Host], peer: int | None, is_receiving: bool
) -> Work:
    work = Work(group._channel, name, steps)
    work._peer, work._is_receiving = peer, is_receiving
    group._submit(work, hosts, False)
    group._channel.engine.run_in_background()
    return work


def _send(name: str, group: ProcessGroup, tensor: Tensor, peer: int, tag: int) -> Work:
    host = Host(name, tensor, False)
    steps = group._channel.send(host.read(), host.form, peer, _tag(name, group, tag))
    return _start(name, group, steps, (), peer, False)


def _receive(name: str, group: ProcessGroup, tensor: Tensor, peer: int | None, tag: int) -> Work:
    host, checked = Host(name, tensor, True), _tag(name, group, tag)

    def steps() -> Steps:
        sender, flat = yield from group._channel.receive(host.read(), host.form, peer, checked)
        host.write(flat)
        return sender

    return _start(name, group, steps(), [host], peer, True)


def isend(
    tensor: Tensor, dst: int | None = None, group: _Group = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    """Starts to send a tensor."""
    if (own := _membership("isend", group)) is None:
        return None
    return _send("isend", own, tensor, own._root("isend", "dst", dst, group_dst), tag)


def irecv(
    tensor: Tensor, src: int | None = None, group: _Group = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """Starts to receive into a tensor, from `src` or by default from any rank."""
    if (own := _membership("irecv", group)) is None:
        return None
    return _receive("irecv", own, tensor, own._place("irecv", "src", src, group_src), tag)


def send(
    tensor: Tensor, dst: int | None = None, group: _Group = None, tag: int = 0, group_dst: int | None = None
) -> None:
    """Sends a tensor, and returns once it may be changed again."""
    if own := _membership("send", group):
        if (peer := own._root("send", "dst", dst, group_dst)) == own.rank():
            raise ValueError(f"send: rank {own._channel.ranks[peer]} cannot send to itself")
        _send("send", own, tensor, peer, tag).wait()


def recv(
    tensor: Tensor, src: int | None = None, group: _Group = None, tag: int = 0, group_src: int | None = None
) -> int:
    """Receives into a tensor, from `src` or by default from any rank. Returns the sender's global rank."""
    if (own := _membership("recv", group)) is None:
        return -1
    work = _receive("recv", own, tensor, own._place("recv", "src", src, group_src), tag)
    return own._channel.ranks[work.source_rank()]


class P2POp:
    """One `isend` or `irecv` for `batch_isend_irecv`."""

    def __init__(
        self,
        op: Callable[..., Any],
        tensor: Tensor,
        peer: int | None = None,
        group: _Group = None,
        tag: int = 0,
        group_peer: int | None = None,
    ) -> None:
        if op not in (isend, irecv):
            raise ValueError(f"P2POp: op must be isend or irecv, not {op!r}")
        self.op, self.tensor, self.group, self.tag = op, tensor, _resolve("P2POp", group), tag
        self.group_peer = self.group._root("P2POp", "peer", peer, group_peer)
        self.peer = self.group._channel.ranks[self.group_peer]


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Work]:
    """Starts them all, in order."""
    if not all(isinstance(each, P2POp) for each in p2p_op_list):
        raise ValueError("batch_isend_irecv: expected a list of P2POp")
    return [each.op(each.tensor, each.peer, each.group, each.tag) for each in p2p_op_list]
