"""Runs on three ranks under either framework, and saves what each case gave on each rank."""

import contextlib
import copy
import os
import sys
import warnings

import torch
import torch.distributed as dist
import torch.distributed.nn.functional as differentiable
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

SIZE, CASES = 3, []
REAL = [getattr(torch, name) for name in "uint8 int8 int32 int64 float16 bfloat16 float32 float64".split()]
case = CASES.append


def own(*shape, dtype=torch.float32, seed=0):
    """Small whole numbers, which every type holds and sums exactly. Each rank has its own."""
    generator = torch.Generator().manual_seed(dist.get_rank() + 10 * seed)
    return torch.randint(5, shape, generator=generator).to(dtype)


@case
def reductions(rank):
    for dtype in [*REAL, torch.bool]:
        is_integer = not dtype.is_floating_point and dtype != torch.bool
        for name in ["SUM", "PRODUCT", "MIN", "MAX", *["BAND", "BOR", "BXOR"] * is_integer]:
            dist.all_reduce(everywhere := own(2, 5, dtype=dtype), getattr(dist.ReduceOp, name))
            dist.reduce(at_root := own(7, dtype=dtype), 1, getattr(dist.ReduceOp, name))
            yield everywhere, at_root if rank == 1 else None
    for dtype in (torch.complex64, torch.complex128):
        dist.all_reduce(x := own(4, dtype=dtype) + 1j * own(4, seed=1))
        yield x
    for x in (own(), own(0, 3), own(3, 4).requires_grad_()):
        dist.all_reduce(x)
        yield x.detach()


@case
def movements(rank):
    for dtype in [*REAL, torch.bool]:
        x, parts = own(2, 3, dtype=dtype), [own(2, 3, dtype=dtype, seed=at + 1) for at in range(SIZE)]
        gathered, at_root = [[torch.zeros_like(x) for _ in range(SIZE)] for _ in range(2)]
        dist.all_gather(gathered, x)
        dist.all_gather_into_tensor(joined := x.new_zeros(6, 3), x)
        dist.gather(x, at_root if rank == 2 else None, dst=2)
        dist.scatter(share := torch.zeros_like(x), parts if rank == 1 else None, src=1)
        dist.all_to_all_single(swapped := torch.zeros_like(joined), torch.cat(parts))
        dist.broadcast(x, 2)
        yield gathered, joined, at_root, share, swapped, x
    sent, received = [(rank + to) % 3 for to in range(SIZE)], [(rank + by) % 3 for by in range(SIZE)]
    dist.all_to_all_single(uneven := torch.zeros(3, 2), own(3, 2), received, sent)
    dist.reduce_scatter_tensor(summed := torch.zeros(2, 2), own(6, 2))
    dist.reduce_scatter(largest := torch.zeros(4), list(own(3, 4)), dist.ReduceOp.MAX)
    yield uneven, summed, largest


@case
def messages(rank):
    after, before = (rank + 1) % SIZE, (rank - 1) % SIZE
    first, second = torch.zeros(3), torch.zeros(200_000)
    sends = [dist.isend(own(200_000), after, tag=7), dist.isend(own(3), after, tag=2)]
    for work in [dist.irecv(first, before, tag=2), dist.irecv(second, before, tag=7), *sends]:
        work.wait()
    yield first, second[-9:].clone()
    ring = [dist.P2POp(dist.isend, own(3, seed=2), before), dist.P2POp(dist.irecv, first, after)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    yield first.clone()
    if rank == 2:
        dist.send(own(3), 0)
        dist.send_object_list(["text", {"a": own(2)}], 1)
    yield (dist.recv(first), first) if rank == 0 else None
    items = [None, None]
    yield (dist.recv_object_list(items, 2), items) if rank == 1 else None


@case
def objects(rank):
    everyone, at_root, shared, share = [None] * SIZE, [None] * SIZE, [rank, own(2)], [None]
    dist.all_gather_object(everyone, {"rank": rank, "text": "é" * 5000 * rank})
    dist.gather_object((rank, own(2)), at_root if rank == 1 else None, dst=1)
    dist.broadcast_object_list(shared, src=2)
    dist.scatter_object_list(share, ["a", None, [3.5]] if rank == 0 else None)
    yield everyone, at_root, shared, share


@case
def groups(rank):
    pair, x = dist.new_group([2, 0]), own(4)
    yield dist.get_rank(pair), dist.get_world_size(pair), dist.get_backend()
    dist.all_reduce(x, group=pair)
    dist.broadcast(y := own(4, seed=1), 2, pair)
    yield x, y
    if rank != 1:
        yield dist.get_process_group_ranks(pair), dist.get_group_rank(pair, 2), dist.get_global_rank(pair, 1)
        yield train(DistributedDataParallel(Net(), process_group=pair))
    mine, _ = dist.new_subgroups_by_enumeration([[0], [1, 2]])
    works = [dist.all_reduce(x, group=mine, async_op=True), dist.all_reduce(y, async_op=True)]
    yield [work.wait() for work in reversed(works)], works[0].is_completed(), x, y
    dist.destroy_process_group(mine)
    if rank != 0:
        dist.all_reduce(x, group=dist.new_group([1, 2], use_local_synchronization=True))
    yield x


@case
def gradients_of_collectives(rank):
    x = own(4).requires_grad_()
    results = [
        differentiable.all_reduce(x * x),
        *differentiable.all_gather(x),
        differentiable.broadcast(x, 1),
    ]
    (torch.stack(results) * own(5, 4, seed=1)).sum().backward()
    yield [each.detach() for each in results], x.grad


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(dist.get_rank())
        self.first, self.norm = nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8)
        self.middle, self.wide, self.last = nn.Linear(8, 8), nn.Linear(8, 8).double(), nn.Linear(8, 2)

    def forward(self, x, skips=False, repeats=0, reentrant=False):
        x = self.norm(self.first(x)).tanh()
        for _ in range(repeats):
            x = checkpoint(self.middle, x, use_reentrant=reentrant)
        if not skips:
            x = self.wide((x if repeats else self.middle(x)).double()).float()
        return {"output": [self.last(x)]}


def loss_of(model, step, **options):
    return F.mse_loss(model(own(6, 4, seed=step), **options)["output"][0], own(6, 2, seed=step + 1))


def state(model):
    return dict(model.state_dict()), [parameter.grad for parameter in model.parameters()]


def train(model, steps=4, accumulated=0, keeps_grads=False, options=lambda step: {}):
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=0.1)
    for step in range(steps):
        optimizer.zero_grad(set_to_none=not keeps_grads)
        for extra in range(accumulated):
            with model.no_sync():
                loss_of(model, step + 7 + extra, **options(step + 1)).backward()
        loss_of(model, step, **options(step)).backward()
        optimizer.step()
    return state(model)


@case
def training(rank):
    for settings in ({}, {"bucket_cap_mb": 1e-4}, {"broadcast_buffers": False}, {"init_sync": False}):
        yield train(DistributedDataParallel(Net(), **settings))
    for views in (False, True):
        for keeps_grads in (False, True):
            model = DistributedDataParallel(Net(), bucket_cap_mb=1e-4, gradient_as_bucket_view=views)
            yield train(model, accumulated=2, keeps_grads=keeps_grads)
    yield train(copy.deepcopy(model))
    with torch.no_grad():
        yield loss_of(model.eval(), 0)
        yield loss_of(model, 1) if rank == 0 else None


@case
def unused_parameters(rank):
    for skips in (lambda step: True, lambda step: rank == step, lambda step: step % 2 or rank == 0):
        for settings in ({}, {"accumulated": 1}, {"keeps_grads": True}):
            model = DistributedDataParallel(Net(), find_unused_parameters=True, bucket_cap_mb=1e-4)
            yield train(model, **settings, options=lambda step, skips=skips: {"skips": skips(step)})
    model = Net()
    model.first.requires_grad_(False)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["last.bias"])
    yield train(DistributedDataParallel(model))


@case
def a_model_behind_one_whose_use_differs(rank):
    trunk = DistributedDataParallel(nn.Linear(4, 4))
    trunk.load_state_dict({"module.weight": torch.eye(4), "module.bias": torch.ones(4)})
    head = DistributedDataParallel(Net(), find_unused_parameters=True)
    head(trunk(own(6, 4)), skips=rank == 1)["output"][0].square().mean().backward()
    yield state(trunk), state(head)


@case
def tied_weights(rank):
    model = Net()
    model.wide = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).double()
    model.wide[2].weight = model.wide[0].weight
    yield train(DistributedDataParallel(model, bucket_cap_mb=1e-4))


@case
def checkpoints(rank):
    for repeats, reentrant in ((1, True), (2, False), (2, True)):
        model = DistributedDataParallel(Net(), static_graph=repeats > 1 and reentrant, bucket_cap_mb=1e-4)
        options = {"repeats": repeats, "reentrant": reentrant}
        yield train(model, options=lambda step, options=options: options)


@case
def several_passes(rank):
    maker, critic = (DistributedDataParallel(Net(), broadcast_buffers=False) for _ in range(2))
    x = own(6, 4).requires_grad_()
    score = critic(x)["output"][0]
    (slope,) = torch.autograd.grad(score.square().sum(), x, create_graph=True)
    (slope.square().mean() + critic(2 * x)["output"][0].mean() + score.mean()).backward()
    yield copy.deepcopy(state(critic))
    critic.requires_grad_(False)
    critic(maker(x)["output"][0].repeat(1, 2))["output"][0].square().mean().backward()
    critic.requires_grad_(True)
    loss = loss_of(critic, 0)
    loss.backward(retain_graph=True)
    loss.backward()
    yield state(maker), state(critic)


@case
def uneven_inputs(rank):
    for divides_by_all in (True, False):
        model = DistributedDataParallel(Net())
        with model.join(divides_by_all):
            train(model, steps=[2, 4, 1][rank])
        yield [parameter.detach() for parameter in model.parameters()]


@case
def sampling(rank):
    sampler = DistributedSampler(rows := TensorDataset(torch.arange(10)), seed=3)
    sampler.set_epoch(2)
    yield list(DataLoader(rows, 2, sampler=sampler, num_workers=1))


@case
def batch_norm(rank):
    """PyTorch's `SyncBatchNorm` needs a GPU, so there a plain one sees all the rows."""
    for shape, rows, settings in [
        ((3, 2, 2), [2, 3, 4], {}),
        ((3,), [1, 0, 4], {"momentum": None}),
        ((3, 5), [2, 2, 2], {"affine": False, "track_running_stats": False}),
    ]:
        torch.manual_seed(0)
        x, weights = torch.randn(2, sum(rows), *shape)
        x, mine = (x + 30).requires_grad_(), slice(sum(rows[:rank]), sum(rows[: rank + 1]))
        layer = (nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d)(3, **settings)
        for parameter in layer.parameters():
            nn.init.uniform_(parameter)
        is_davy = torch.__name__ == "davy"
        layer = nn.SyncBatchNorm.convert_sync_batchnorm(layer) if is_davy else layer
        for _ in range(2):
            output = layer(x[mine] if is_davy else x)
            (output * (weights[mine] if is_davy else weights)).sum().backward()
        for parameter in layer.parameters() if is_davy else ():
            dist.all_reduce(parameter.grad)
        yield (output if is_davy else output[mine]).detach(), x.grad[mine], state(layer)


def main(rank, folder, /, **where):
    warnings.simplefilter("ignore")
    dist.init_process_group("gloo", **where)
    results = {each.__name__: [copy.deepcopy(value) for value in each(rank)] for each in CASES}
    torch.save(results, os.path.join(folder, f"{torch.__name__}{rank}.pt"))
    dist.barrier()
    dist.destroy_process_group()


def forked(rank, folder):
    main(rank, folder, init_method=f"file://{folder}/store", rank=rank, world_size=SIZE)


if __name__ == "__main__":
    if "RANK" in os.environ:
        main(int(os.environ["RANK"]), sys.argv[1])
    else:
        with contextlib.suppress(ImportError):
            import torch._dynamo  # once, and not in each rank
        torch.multiprocessing.start_processes(forked, [sys.argv[1]], SIZE, start_method="fork")
