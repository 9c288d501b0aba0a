"""The collectives on tensors. Each checks its arguments, agrees with the other ranks, and then writes."""

from __future__ import annotations

import datetime
import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import davy
from davy._C import Tensor
from davy.distributed._groups import ProcessGroup, _membership
from davy.distributed._host import Array, Host, as_array, as_tensor, describe
from davy.distributed._reduce_op import ReduceOp, mpi_name
from davy.distributed._work import Steps, Work, seconds

if TYPE_CHECKING:
    from davy.distributed._channel import Channel

_Group = ProcessGroup | None


def _hosts(caller: str, group: ProcessGroup, tensors: Any, is_written: bool) -> list[Host]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{caller}: expected a list of tensors, not {type(tensors).__name__}")
    if len(tensors) != group.size():
        raise RuntimeError(
            f"{caller}: the list needs a tensor for each of {group.size()} ranks, not {len(tensors)}"
        )
    return [Host(caller, tensor, is_written) for tensor in tensors]


def _root_hosts(caller: str, group: ProcessGroup, root: int, tensors: Any, is_written: bool) -> list[Host]:
    if group.rank() != root and not tensors:
        return []
    if group.rank() != root or tensors is None:
        raise ValueError(f"{caller}: rank {group._channel.ranks[root]} must give the list, and no other rank")
    return _hosts(caller, group, tensors, is_written)


def _require_one_dtype(caller: str, hosts: Sequence[Host]) -> None:
    if len(dtypes := {str(host.dtype) for host in hosts}) > 1:
        raise ValueError(f"{caller}: the tensors must have one dtype, but have {', '.join(sorted(dtypes))}")


def _require_multiple(caller: str, whole: Host, part: Host, count: int) -> None:
    _require_one_dtype(caller, [whole, part])
    if math.prod(whole.shape) != count * math.prod(part.shape):
        raise RuntimeError(
            f"{caller}: shape {list(whole.shape)} does not hold {count} of shape {list(part.shape)}"
        )


def _cut(flat: Array, counts: Sequence[int]) -> list[Array]:
    return [flat[end - count : end] for count, end in zip(counts, itertools.accumulate(counts), strict=True)]


def _listing(hosts: Sequence[Host]) -> str:
    forms = [host.form for host in hosts]
    return forms[0] if len(set(forms)) == 1 else ", ".join(forms)


def _reducing(
    channel: Channel, call: str, flat: Array, dtype: davy.dtype, op: ReduceOp, root: int | None
) -> Steps:
    # MPI's extremes keep or drop a NaN by the order of their operands, which differs from rank to rank.
    is_extreme = op in (ReduceOp.MIN, ReduceOp.MAX) and dtype.is_floating_point
    gaps = as_array(as_tensor(flat, dtype).isnan()) if is_extreme else None
    has_gaps = yield from channel.agree(f"{call} with {op.name}", flag=gaps is not None and bool(gaps.any()))
    divisor = channel.size if op == ReduceOp.AVG else 1
    yield from channel.reduce(flat, dtype, mpi_name(call, op, dtype), root, divisor)
    if has_gaps:
        yield from channel.reduce(gaps, davy.bool, "LOR", root)
        if root in (None, channel.rank):
            as_tensor(flat, dtype).masked_fill_(davy.from_numpy(gaps), math.nan)


def _reduce(
    caller: str, group: ProcessGroup, tensor: Tensor, op: ReduceOp, root: int | None, async_op: bool
) -> Work | None:
    host = Host(caller, tensor, root in (None, group.rank()))
    mpi_name(caller, op, host.dtype)
    call = f"{caller} of {host.form}" + ("" if root is None else f" to rank {group._channel.ranks[root]}")

    def steps() -> Steps:
        flat = host.read()
        yield from _reducing(group._channel, call, flat, host.dtype, op, root)
        if host.is_written:
            host.write(flat)

    return group._run(caller, steps(), [host], async_op)


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: _Group = None, async_op: bool = False
) -> Work | None:
    """Combines the ranks' tensors, and leaves the result in each."""
    if (own := _membership("all_reduce", group)) is None:
        return None
    return _reduce("all_reduce", own, tensor, op, None, async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: _Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Combines the ranks' tensors, and leaves the result in that of `dst`."""
    if (own := _membership("reduce", group)) is None:
        return None
    return _reduce("reduce", own, tensor, op, own._root("reduce", "dst", dst, group_dst), async_op)


def _broadcast(caller: str, group: ProcessGroup, tensor: Tensor, root: int, async_op: bool) -> Work | None:
    host, channel = Host(caller, tensor, group.rank() != root), group._channel

    def steps() -> Steps:
        yield from channel.agree(f"{caller} of {host.form} from rank {channel.ranks[root]}")
        yield from channel.broadcast(flat := host.read(), root)
        if host.is_written:
            host.write(flat)

    return group._run(caller, steps(), [host], async_op)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: _Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Copies the tensor of `src` into those of the other ranks."""
    if (own := _membership("broadcast", group)) is None:
        return None
    return _broadcast("broadcast", own, tensor, own._root("broadcast", "src", src, group_src), async_op)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: _Group = None, async_op: bool = False
) -> Work | None:
    """Copies each rank's tensor to its place in every rank's list. Their shapes may differ."""
    if (own := _membership("all_gather", group)) is None:
        return None
    source, targets = Host("all_gather", tensor, False), _hosts("all_gather", own, tensor_list, True)
    _require_one_dtype("all_gather", [source, *targets])
    channel, place = own._channel, own.rank()

    def steps() -> Steps:
        yield from channel.agree(
            f"all_gather of {_listing(targets)}", {place: source.form}, {place: targets[place].form}
        )
        yield from channel.all_gather(source.read(), parts := [target.read() for target in targets])
        for target, part in zip(targets, parts, strict=True):
            target.write(part)

    return own._run("all_gather", steps(), targets, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: _Group = None, async_op: bool = False
) -> Work | None:
    """Joins the ranks' tensors, in the order of the ranks, in every rank's `output_tensor`."""
    name = "all_gather_into_tensor"
    if (own := _membership(name, group)) is None:
        return None
    source, target, channel = Host(name, input_tensor, False), Host(name, output_tensor, True), own._channel
    _require_multiple(name, target, source, own.size())

    def steps() -> Steps:
        yield from channel.agree(f"{name} of {source.form}")
        part, whole = source.read(), target.read()
        yield from channel.all_gather(part, _cut(whole, [part.size] * channel.size))
        target.write(whole)

    return own._run(name, steps(), [target], async_op)


def _exchange(
    name: str,
    call: str,
    group: ProcessGroup,
    sources: dict[int, Host],
    targets: dict[int, Host],
    async_op: bool,
) -> Work | None:
    def steps() -> Steps:
        sent = {peer: source.form for peer, source in sources.items()}
        yield from group._channel.agree(call, sent, {peer: target.form for peer, target in targets.items()})
        receives = {peer: target.read() for peer, target in targets.items()}
        yield from group._channel.exchange(
            {peer: source.read() for peer, source in sources.items()}, receives
        )
        for peer, target in targets.items():
            target.write(receives[peer])

    return group._run(name, steps(), list(targets.values()), async_op)


def gather(
    tensor: Tensor,
    gather_list: Sequence[Tensor] | None = None,
    dst: int | None = None,
    group: _Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Copies each rank's tensor to its place in the list of `dst`, which is rank 0 by default."""
    if (own := _membership("gather", group)) is None:
        return None
    root = own._root("gather", "dst", 0 if dst is group_dst is None else dst, group_dst)
    targets = dict(enumerate(_root_hosts("gather", own, root, gather_list, True)))
    call = f"gather to rank {own._channel.ranks[root]}"
    return _exchange("gather", call, own, {root: Host("gather", tensor, False)}, targets, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Sequence[Tensor] | None = None,
    src: int | None = None,
    group: _Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Gives each rank its item of the list of `src`, which is rank 0 by default."""
    if (own := _membership("scatter", group)) is None:
        return None
    root = own._root("scatter", "src", 0 if src is group_src is None else src, group_src)
    sources = dict(enumerate(_root_hosts("scatter", own, root, scatter_list, False)))
    call = f"scatter from rank {own._channel.ranks[root]}"
    return _exchange("scatter", call, own, sources, {root: Host("scatter", tensor, True)}, async_op)


def all_to_all(
    output_tensor_list: Sequence[Tensor],
    input_tensor_list: Sequence[Tensor],
    group: _Group = None,
    async_op: bool = False,
) -> Work | None:
    """Input j of rank i becomes output i of rank j."""
    if (own := _membership("all_to_all", group)) is None:
        return None
    sources = dict(enumerate(_hosts("all_to_all", own, input_tensor_list, False)))
    targets = dict(enumerate(_hosts("all_to_all", own, output_tensor_list, True)))
    return _exchange("all_to_all", "all_to_all", own, sources, targets, async_op)


def _shares(host: Host, sizes: Sequence[int] | None, count: int) -> list[int]:
    """The number of elements for each rank."""
    rows = host.shape[0] if host.shape else 1
    shares = [rows // count] * count if sizes is None or not len(sizes) else [int(size) for size in sizes]
    if len(shares) != count or sum(shares) != rows or min(shares) < 0:
        how = f"as {shares}" if sizes is not None and len(sizes) else "equally"
        raise RuntimeError(f"all_to_all_single: {rows} rows cannot be shared {how} among {count} ranks")
    return [share * math.prod(host.shape[1:]) for share in shares]


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: _Group = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` of the runs of rows into which the sizes cut two tensors. By default they are equal."""
    name = "all_to_all_single"
    if (own := _membership(name, group)) is None:
        return None
    source, target, channel = Host(name, input, False), Host(name, output, True), own._channel
    sent, received = (
        _shares(source, input_split_sizes, own.size()),
        _shares(target, output_split_sizes, own.size()),
    )

    def forms(host: Host, counts: list[int]) -> dict[int, str]:
        return {peer: describe(host.dtype, [count]) for peer, count in enumerate(counts)}

    def steps() -> Steps:
        yield from channel.agree(name, forms(source, sent), forms(target, received))
        whole = target.read()
        yield from channel.exchange(
            dict(enumerate(_cut(source.read(), sent))), dict(enumerate(_cut(whole, received)))
        )
        target.write(whole)

    return own._run(name, steps(), [target], async_op)


def _reduce_scatter(
    name: str,
    group: ProcessGroup,
    target: Host,
    sources: list[Host],
    start: int,
    op: ReduceOp,
    async_op: bool,
) -> Work | None:
    """All-reduces a copy of the sources, and keeps the part of it from `start` on."""
    import numpy as np

    mpi_name(name, op, target.dtype)

    def steps() -> Steps:
        whole = np.concatenate([source.read() for source in sources])
        yield from _reducing(group._channel, f"{name} of {_listing(sources)}", whole, target.dtype, op, None)
        part = target.read()
        part[:] = whole[start : start + part.size]
        target.write(part)

    return group._run(name, steps(), [target], async_op)


def reduce_scatter(
    output: Tensor,
    input_list: Sequence[Tensor],
    op: ReduceOp = ReduceOp.SUM,
    group: _Group = None,
    async_op: bool = False,
) -> Work | None:
    """Combines item i of the ranks' lists in the `output` of rank i."""
    name = "reduce_scatter"
    if (own := _membership(name, group)) is None:
        return None
    sources, target = _hosts(name, own, input_list, False), Host(name, output, True)
    _require_one_dtype(name, [target, *sources])
    _require_multiple(name, sources[own.rank()], target, 1)
    start = sum(math.prod(source.shape) for source in sources[: own.rank()])
    return _reduce_scatter(name, own, target, sources, start, op, async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: _Group = None, async_op: bool = False
) -> Work | None:
    """Combines the ranks' inputs, cuts the result into equal parts, and gives rank i part i."""
    name = "reduce_scatter_tensor"
    if (own := _membership(name, group)) is None:
        return None
    source, target = Host(name, input, False), Host(name, output, True)
    _require_multiple(name, source, target, own.size())
    return _reduce_scatter(name, own, target, [source], own.rank() * output.numel(), op, async_op)


def barrier(
    group: _Group = None,
    async_op: bool = False,
    device_ids: Any = None,
    timeout: datetime.timedelta | None = None,
) -> Work | None:
    """Waits until every rank of the group has called it."""
    if (own := _membership("barrier", group)) is None:
        return None
    limit = None if timeout is None else seconds(timeout, "barrier")
    return own._run("barrier", own._channel.agree("barrier"), (), async_op, limit)


def monitored_barrier(
    group: _Group = None, timeout: datetime.timedelta | float | None = None, wait_all_ranks: bool = False
) -> None:
    """`barrier`, which already names all the ranks that are missing at its timeout."""
    barrier(
        group, timeout=datetime.timedelta(seconds=timeout) if isinstance(timeout, int | float) else timeout
    )
