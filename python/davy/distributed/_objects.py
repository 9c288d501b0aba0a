"""The calls that carry Python objects, pickled. With `weights_only` they are read as `load` reads files."""

from __future__ import annotations

import io
import pickle
from typing import Any

import davy
from davy.distributed._groups import ProcessGroup, _membership
from davy.distributed._host import Array
from davy.distributed._pairs import _start
from davy.distributed._work import Steps

_Group = ProcessGroup | None


def _pack(value: Any, weights_only: bool) -> bytes:
    if not weights_only:
        return pickle.dumps(value)
    davy.save(value, file := io.BytesIO())
    return file.getvalue()


def _unpack(data: Array, weights_only: bool) -> Any:
    return davy.load(io.BytesIO(data), weights_only=True) if weights_only else pickle.loads(data)


def _form(what: str, weights_only: bool) -> str:
    return f"{what} (weights_only)" if weights_only else what


def _collect(group: ProcessGroup, call: str, weights_only: bool, transfer: Steps) -> Any:
    def steps() -> Steps:
        yield from group._channel.agree(_form(call, weights_only))
        return (yield from transfer)

    return group._value_of(call.split()[0], steps())


def _require_list(caller: str, items: Any, least: int) -> None:
    if not isinstance(items, list) or len(items) < least:
        given = f"one of {len(items)}" if isinstance(items, list) else type(items).__name__
        raise ValueError(f"{caller}: expected a list of {least} or more items, not {given}")


def all_gather_object(
    object_list: list[Any], obj: Any, group: _Group = None, weights_only: bool = False
) -> None:
    """Puts each rank's object at its place in every rank's list."""
    if own := _membership("all_gather_object", group):
        _require_list("all_gather_object", object_list, own.size())
        transfer = own._channel.gather_bytes(_pack(obj, weights_only), None)
        parts = _collect(own, "all_gather_object", weights_only, transfer)
        object_list[: len(parts)] = [_unpack(part, weights_only) for part in parts]


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: _Group = None,
    group_dst: int | None = None,
    weights_only: bool = False,
) -> None:
    """Puts each rank's object at its place in the list of `dst`, which is rank 0 by default."""
    if own := _membership("gather_object", group):
        root = own._root("gather_object", "dst", 0 if dst is group_dst is None else dst, group_dst)
        call = f"gather_object to rank {own._channel.ranks[root]}"
        if root == own.rank():
            _require_list("gather_object", object_gather_list, own.size())
        elif object_gather_list:
            raise ValueError(f"{call}: no other rank may give a list")
        parts = _collect(own, call, weights_only, own._channel.gather_bytes(_pack(obj, weights_only), root))
        if object_gather_list:
            object_gather_list[: len(parts)] = [_unpack(part, weights_only) for part in parts]


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: _Group = None,
    device: Any = None,
    group_src: int | None = None,
    weights_only: bool = False,
) -> None:
    """Fills each rank's list from that of `src`, which is rank 0 by default."""
    name = "broadcast_object_list"
    if own := _membership(name, group):
        root = own._root(name, "src", 0 if src is group_src is None else src, group_src)
        _require_list(name, object_list, 0)
        data = _pack(object_list, weights_only) if root == own.rank() else None
        call = f"{name} of {len(object_list)} from rank {own._channel.ranks[root]}"
        received = _collect(own, call, weights_only, own._channel.broadcast_bytes(data, root))
        if data is None:
            object_list[:] = _unpack(received, weights_only)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: _Group = None,
    group_src: int | None = None,
    weights_only: bool = False,
) -> None:
    """Puts item i of the inputs of `src`, which is rank 0 by default, first in the outputs of rank i."""
    name = "scatter_object_list"
    if own := _membership(name, group):
        root = own._root(name, "src", 0 if src is group_src is None else src, group_src)
        _require_list(name, scatter_object_output_list, 1)
        items = (scatter_object_input_list or []) if root == own.rank() else []
        if root == own.rank() and len(items) != own.size():
            raise ValueError(f"{name}: expected an input for each of {own.size()} ranks, not {len(items)}")
        transfer = own._channel.scatter_bytes([_pack(item, weights_only) for item in items], root)
        received = _collect(own, f"{name} from rank {own._channel.ranks[root]}", weights_only, transfer)
        scatter_object_output_list[0] = _unpack(received, weights_only)


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: _Group = None,
    device: Any = None,
    group_dst: int | None = None,
    use_batch: bool = False,
    weights_only: bool = False,
) -> None:
    """Sends objects to the rank that calls `recv_object_list`."""
    import numpy as np

    name = "send_object_list"
    if own := _membership(name, group):
        peer, data = own._root(name, "dst", dst, group_dst), _pack(list(object_list), weights_only)
        form = _form(f"a list of {len(object_list)}", weights_only)
        _start(
            name, own, own._channel.send(np.frombuffer(data, np.uint8), form, peer, 0), (), peer, False
        ).wait()


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: _Group = None,
    device: Any = None,
    group_src: int | None = None,
    use_batch: bool = False,
    weights_only: bool = False,
) -> int:
    """Fills a list from `src`, or by default from any rank. Returns the sender's global rank."""
    name = "recv_object_list"
    if (own := _membership(name, group)) is None:
        return -1
    _require_list(name, object_list, 0)
    peer, form = own._place(name, "src", src, group_src), _form(f"a list of {len(object_list)}", weights_only)
    (work := _start(name, own, own._channel.receive(None, form, peer, 0), (), peer, True)).wait()
    sender, data = work._value
    object_list[:] = _unpack(data, weights_only)
    return own._channel.ranks[sender]
