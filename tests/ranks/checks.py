"""What Gloo lacks or leaves undefined, on three ranks. Rank 0 prints the name of each check that held."""

import contextlib
import copy
import math
import re
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from davy.distributed import _channel

dist.init_process_group("nccl")
rank, size = dist.get_rank(), dist.get_world_size()
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128".split()


def check(function):
    if (function.__name__ in sys.argv) if sys.argv[1:] else not function.__name__.startswith("optional"):
        function()
        dist.barrier()
        if rank == 0:
            print(function.__name__)


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"no {kind.__name__} like {pattern}")


def of(who, *shape, dtype=torch.float32):
    return (torch.arange(math.prod(shape)) % 7 + who).view(shape).to(dtype)


def model():
    torch.manual_seed(rank)
    return nn.Sequential(nn.Linear(3, 4, bias=False), nn.SyncBatchNorm(4), nn.Tanh(), nn.Linear(4, 2))


def exercise(dtype, device="cpu"):
    everyone = [of(who, 6, 15, dtype=dtype).to(device) for who in range(size)]
    total, after, before = sum(everyone[1:], everyone[0]), (rank + 1) % size, (rank - 1) % size

    def strided():
        return torch.zeros(6, 30, dtype=dtype, device=device)[:, ::2].copy_(everyone[rank])

    dist.all_reduce(x := strided())
    assert torch.equal(x, total)
    dist.reduce(x := strided(), 1)
    assert torch.equal(x, total if rank == 1 else everyone[rank])
    dist.broadcast(x := strided(), 1, async_op=True).wait()
    assert torch.equal(x, everyone[1])
    dist.all_gather(parts := [strided() for _ in range(size)], strided())
    assert all(map(torch.equal, parts, everyone))
    dist.all_to_all(parts := [strided() for _ in range(size)], parts)
    assert all(map(torch.equal, parts, everyone))
    dist.reduce_scatter_tensor(part := strided()[: 6 // size], strided())
    assert torch.equal(part, total.chunk(size)[rank])
    for work in [dist.isend(strided(), after), dist.irecv(x := strided())]:
        work.wait()
    assert torch.equal(x, everyone[before]) and work.source_rank() == before


@check
def every_dtype_in_strided_tensors():
    for name in DTYPES:
        exercise(getattr(torch, name))


@check
def buffers_larger_than_one_message():
    whole, _channel.PIECE_BYTES = _channel.PIECE_BYTES, 64
    for name in ("bool", "bfloat16", "complex128"):
        exercise(getattr(torch, name))
    dist.all_gather_object(texts := [None] * size, "ab" * 100 * rank)
    assert texts == ["ab" * 100 * who for who in range(size)]
    _channel.PIECE_BYTES = whole


@check
def optional_buffers_past_2_gib():
    x = torch.full([2**31 + 5], rank + 1, dtype=torch.uint8)
    dist.all_reduce(x)
    assert x[:: 2**20].unique().tolist() == [x[-1].item()] == [size * (size + 1) // 2]
    x[-1] = rank
    dist.broadcast(x, 1)
    assert x[-1] == 1
    x[-2:] = rank + 7
    dist.send(x, 1) if rank == 0 else dist.recv(x, 0)
    assert x[-2:].tolist() == [7, 7]


@check
def optional_xla():
    exercise(torch.bfloat16, "xla")
    models = [DistributedDataParallel(model().to(device)) for device in ("cpu", "xla")]
    models[1].device_ids = ["xla"]
    for each in models:
        optimizer = torch.optim.SGD(each.parameters(), 0.1)
        for _ in range(2):
            optimizer.zero_grad()
            each(of(rank, 5, 3).sin()).square().mean().backward()
            optimizer.step()
    for ours, expected in zip(*(each.state_dict().values() for each in reversed(models)), strict=True):
        assert ours.is_xla
        torch.testing.assert_close(ours.cpu(), expected)


@check
def averages_and_extremes():
    dist.all_reduce(x := of(rank, 4, dtype=torch.bfloat16), dist.ReduceOp.AVG)
    assert torch.equal(x, of(1, 4, dtype=torch.bfloat16))
    dist.all_reduce(x := torch.tensor(6e4, dtype=torch.float16), dist.ReduceOp.AVG)
    assert x == 6e4
    x = torch.full([4], float(rank))
    x[rank] = math.nan
    dist.all_reduce(x, dist.ReduceOp.MAX)
    assert x[:3].isnan().all() and x[3] == 2


@check
def uneven_and_overlapping_gathers():
    dist.all_gather(parts := [torch.zeros(who) for who in range(size)], of(rank, rank))
    assert all(torch.equal(part, of(who, who)) for who, part in enumerate(parts))
    whole = of(rank, size, 2)
    dist.all_gather_into_tensor(whole, whole[rank])
    assert torch.equal(whole, torch.stack([of(who, size, 2)[who] for who in range(size)]))
    dist.all_gather_object(parts, of(rank, 2), weights_only=True)
    assert torch.equal(parts[2], of(2, 2))


@check
def calls_go_on_in_the_background_and_in_order():
    x = torch.ones(300_000, 2)[:, 0]
    works = [dist.all_reduce(x, async_op=True) for _ in range(3)]
    deadline = time.monotonic() + 60
    while x[-1] != size**3:
        assert time.monotonic() < deadline
        time.sleep(0.001)
    assert all(work.wait() for work in works) and (x == size**3).all()


@check
def in_compiled_functions_and_inference_mode():
    def function(x):
        y = x + 1
        before = y * 2
        dist.all_reduce(y)
        return before + y

    for wrap in (torch.compile, torch.inference_mode()):
        for dtype in (torch.float32, torch.bfloat16):
            assert torch.equal(wrap(function)(of(rank, 9, dtype=dtype)), function(of(rank, 9, dtype=dtype)))


@check
def disagreements_name_the_ranks_and_change_nothing():
    x, odd = torch.ones(2, 3), rank == 1
    with raises(RuntimeError, r"ranks 0 and 2 called all_reduce of float32 \[2, 3\].*rank 1 .* \[3, 2\]"):
        dist.all_reduce(x.view(3, 2) if odd else x)
    with raises(RuntimeError, "rank 1 called broadcast of int32"):
        dist.broadcast(x.int() if odd else x, 0)
    with raises(RuntimeError, "rank 1 called broadcast .* from rank 1"):
        dist.broadcast(x, int(odd))
    with raises(RuntimeError, "with SUM; rank 1 called barrier"):
        dist.barrier() if odd else dist.all_reduce(x)
    with raises(RuntimeError, r"rank 1 sends float32 \[3\], but rank 0 expects float32 \[2, 3\]"):
        dist.gather(x[0] if odd else x, [x] * size if rank == 0 else None)
    with raises(RuntimeError, r"rank 1 sends float32 \[2\], but rank 0 expects float32 \[1\]"):
        dist.all_to_all_single(x[0], x.flatten() if odd else x[1])
    with raises(RuntimeError, r"rank 1 called new_group of \[1\]"):
        dist.new_group([1] if odd else [0, 2])
    with raises(RuntimeError, r"weight, torch.float32 \[3, 2\] with a gradient, on rank 1"):
        DistributedDataParallel(nn.Linear(2, 3 if odd else 4))
    if rank == 0:
        dist.send(torch.zeros(100_000), 1)
    if odd:
        with raises(RuntimeError, r"rank 0 sends float32 \[100000\], but rank 1 expects"):
            dist.recv(x)
    assert (x == 1).all()
    dist.broadcast(step := torch.tensor(5) if odd else torch.zeros(1, dtype=torch.int64), 1)
    assert step.item() == 5


@check
def bad_arguments_are_refused_at_once():
    x = torch.ones(4)
    for kind, pattern, call in [
        (TypeError, "not list", lambda: dist.all_reduce([x])),
        (TypeError, "ReduceOp", lambda: dist.all_reduce(x, "sum")),
        (RuntimeError, "BOR", lambda: dist.all_reduce(x, dist.ReduceOp.BOR)),
        (ValueError, "complex", lambda: dist.all_reduce(x * 1j, dist.ReduceOp.MAX)),
        (RuntimeError, "expand", lambda: dist.all_reduce(x.expand(2, 4))),
        (RuntimeError, "meta", lambda: dist.all_reduce(x.to("meta"))),
        (ValueError, "src is 3", lambda: dist.broadcast(x, 3)),
        (RuntimeError, "3 ranks, not 2", lambda: dist.all_gather([x, x], x)),
        (ValueError, "one dtype", lambda: dist.all_gather([x, x, x.int()], x)),
        (RuntimeError, "does not hold 3", lambda: dist.all_gather_into_tensor(x, x)),
        (RuntimeError, "4 rows", lambda: dist.all_to_all_single(x, x)),
        (ValueError, "itself", lambda: dist.send(x, rank)),
        (ValueError, "tag", lambda: dist.isend(x, 0, tag=-1)),
        (ValueError, "distinct", lambda: dist.new_group([0, 0])),
        (ValueError, "already", lambda: dist.init_process_group("gloo")),
        (ValueError, "device_ids", lambda: DistributedDataParallel(nn.Linear(1, 1), [0])),
        (NotImplementedError, "device_mesh", lambda: DistributedDataParallel(nn.Linear(1, 1), device_mesh=1)),
        (TypeError, "find_unused", lambda: DistributedDataParallel(nn.Linear(1, 1), find_unused=False)),
    ]:
        with raises(kind, pattern):
            call()


@check
def a_stall_names_the_rank():
    group = dist.new_group(timeout=timedelta(seconds=0.2))
    if rank != 1:
        with raises(dist.DistBackendError, r"timed out after 0.2 s, waiting for rank 1$"):
            dist.all_reduce(torch.ones(1), group=group)
        with raises(dist.DistBackendError, "cannot be used after"):
            dist.barrier(group)
        with raises(dist.DistBackendError, "waiting for rank 1"):
            dist.irecv(torch.ones(1), 1).wait(timedelta(seconds=0.05))


@check
def a_message_times_out_only_while_it_is_waited_for():
    group, x = dist.new_group(timeout=timedelta(seconds=0.01)), of(rank, 2)
    if rank == 0:
        work = dist.irecv(x, 1, group)
        time.sleep(0.2)
        assert not work.is_completed()
    dist.barrier()
    if rank == 1:
        time.sleep(0.2)
        dist.isend(x, 0, group).wait(timedelta(seconds=60))
    if rank == 0:
        assert work.wait(timedelta(seconds=60)) and torch.equal(x, of(1, 2))


def assert_averaged(shared, wrap=lambda x: x):
    alone = copy.deepcopy(shared.module)
    for each in (shared, alone):
        each.zero_grad()
        wrap(each)(of(rank, 5, 3).sin().to(each.state_dict().popitem()[1].dtype)).square().sum().backward()
    for ours, expected in zip(shared.parameters(), alone.parameters(), strict=True):
        if expected.grad is not None:
            dist.all_reduce(expected.grad, dist.ReduceOp.AVG)
        torch.testing.assert_close(ours.grad, expected.grad)


@check
def a_model_that_is_compiled_thawed_or_converted():
    assert_averaged(DistributedDataParallel(model(), bucket_cap_mb=1e-5), torch.compile)
    (module := model())[0].requires_grad_(False)
    assert_averaged(shared := DistributedDataParallel(module))
    assert_averaged(shared.requires_grad_(True))
    shared.load_state_dict(shared.state_dict(), assign=True)
    assert_averaged(shared)
    assert_averaged(shared.double())
    assert_averaged(shared.bfloat16())


@check
def buckets_leave_before_the_pass_ends():
    def leaves_early(module, **settings):
        shared, seen = DistributedDataParallel(module, bucket_cap_mb=1e-5, **settings), []
        module[0].weight.register_hook(lambda _: seen.append(shared.reducer.buckets[0].work))
        shared(of(rank, 5, 3)).sum().backward()
        return seen[0] is not None

    assert leaves_early(model())
    assert leaves_early(model().eval(), find_unused_parameters=True, process_group=dist.new_group())


@check
def batch_norm_behind_a_layer_that_one_rank_skips():
    module = model().append(nn.Linear(2, 2))
    if rank == 1:
        module[-1].forward = lambda x: x
    settings = {"find_unused_parameters": True, "bucket_cap_mb": 1e-5, "process_group": dist.new_group()}
    module[1].process_group = settings["process_group"]
    shared = DistributedDataParallel(module, **settings)
    alone = copy.deepcopy(module)
    for each in (shared, alone):
        each(of(rank, 5, 3).sin()).square().sum().backward()
    for ours, own in zip(shared.parameters(), alone.parameters(), strict=True):
        dist.all_reduce(total := torch.zeros_like(own) if own.grad is None else own.grad)
        torch.testing.assert_close(ours.grad, total / size)


@check
def a_pass_that_raises_can_be_followed_by_another():
    shared = DistributedDataParallel(model(), bucket_cap_mb=1e-5)
    with shared.module[0].weight.register_hook(lambda _: 1 / 0), raises(ZeroDivisionError, "zero"):
        shared(of(rank, 5, 3)).sum().backward()
    assert_averaged(shared)


@check
def an_unused_parameter_is_named():
    module = model()
    module.spare = nn.Parameter(torch.ones(1))
    shared = DistributedDataParallel(module)
    shared(of(rank, 5, 3)).sum().backward()
    with raises(RuntimeError, f"rank {rank}.*no gradient to spare\n.*find_unused_parameters"):
        shared(of(rank, 5, 3))


@check
def the_world_can_be_made_again():
    old = dist.group.WORLD
    dist.destroy_process_group()
    assert not dist.is_initialized()
    dist.init_process_group(rank=size - 1 - rank, world_size=size)
    dist.all_gather_object(ranks := [None] * size, rank)
    assert ranks == [2, 1, 0]
    with raises(ValueError, "destroyed"):
        dist.barrier(old)
