"""Results lie in memory as PyTorch's do when an image has its channels last."""

import random

import pytest
from oracle import check, values

SHAPES = [(2, 4, 5, 6), (1, 4, 5, 6), (2, 1, 5, 6), (2, 4, 1, 6), (2, 4, 1, 1)]
# `x` has its channels last, `plain` has not, and `c` is their number of channels.
CALLS = """x; plain.contiguous(memory_format=last); x.contiguous(); x.clone(); x.float(); x.detach()
x.to(memory_format=lib.contiguous_format).contiguous(); plain.clone(memory_format=last); lib.zeros_like(x)
lib.rand_like(x); lib.ones_like(plain,memory_format=last); lib.empty(x.shape,memory_format=last).zero_()
x+1; x*x; x+plain; plain+x; x.relu(); F.gelu(x); F.silu(x); x*lib.ones(c,1,1); lib.ones(c,1,1)*x; x>0
F.dropout(x); F.prelu(x,x.new_ones(c)); lib.cat([x,x],1); lib.cat([x,plain],1); x[:,:,::2].clone()
F.conv2d(x,w,padding=1); F.conv2d(plain,w.to(memory_format=last),padding=1)
F.conv2d(x,w[:,:,:1,:1].clone()); F.conv_transpose2d(x,w); F.conv2d(x,w[:,:1].clone(),padding=1,groups=c)
F.max_pool2d(x,3,2,1); F.max_pool2d(x,3,1,1,return_indices=True)[1]; F.avg_pool2d(x,3,1,1)
F.adaptive_avg_pool2d(x,2); F.adaptive_avg_pool2d(x,1); F.adaptive_max_pool2d(x,2)
F.batch_norm(x,None,None,training=True); F.batch_norm(x[...,::2],x.new_zeros(c),x.new_ones(c))
F.group_norm(x,1); F.pad(x,(1,1,1,1)); F.pad(x,(1,1,1,1),'replicate'); F.layer_norm(x,x.shape[1:])
x.softmax(1); x.masked_fill(x>0,1)"""


def layout(lib, y, last):
    """A dimension of size 1 has no stride that matters."""
    strides = [stride for stride, size in zip(y.stride(), y.shape, strict=True) if size > 1]
    return y, strides, y.is_contiguous(), y.is_contiguous(memory_format=last)


@pytest.mark.parametrize("call", CALLS.replace("\n", "; ").split("; "))
def test_strides_values_and_gradients(call):
    def program(lib, plain, w):
        last = lib.channels_last
        names = {"lib": lib, "F": lib.nn.functional, "last": last, "plain": plain, "w": w, "c": len(w)}
        return layout(lib, eval(call, {"x": plain.to(memory_format=last), **names}), last)

    for shape in SHAPES:
        check(program, values(*shape), values(shape[1], shape[1], 3, 3), tolerance=1e-5)


def test_volumes():
    def program(lib, x):
        last, F = lib.channels_last_3d, lib.nn.functional
        x = x.to(memory_format=last)
        results = x + 1, F.max_pool3d(x, 2), F.avg_pool3d(x, 2), F.batch_norm(x, None, None, training=True)
        results += F.adaptive_max_pool3d(x, 2), F.conv3d(x, x[:, :, :2, :2, :2].contiguous())
        return [layout(lib, y, last) for y in results]

    check(program, values(2, 3, 4, 4, 4, dtype="float32"), order=0)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_converted_model_trains_alike(channels):
    def program(lib):
        nn = lib.nn
        layers = nn.Conv2d(channels, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)
        model = nn.Sequential(*layers, nn.Conv2d(4, 2, 1)).to(memory_format=lib.channels_last)
        optimizer = lib.optim.Adam(model.parameters())
        y = model(lib.rand(2, channels, 8, 8))
        y.square().sum().backward()
        optimizer.step()
        weight = model[0].weight
        return y, y.stride(), weight, weight.stride(), layout(lib, weight.grad, lib.channels_last)

    check(program, tolerance=1e-4)


def turned(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("seed", range(24))
def test_convolutions_of_operands_in_either_order(seed):
    rng = random.Random(seed)
    rank, transposed = 1 + seed % 3, seed % 4 == 3
    groups, inputs, outputs = rng.choice([(1, 3, 20), (1, 16, 32), (2, 5, 4), (24, 1, 1)])
    kernel, stride = rng.choice([(1, 1), (3, 1), (3, 2), (2, 2)])
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    shapes = [(2, groups * inputs, *[7, 6, 5][:rank]), (*channels, *[kernel] * rank), (groups * outputs,)]
    last = rng.choice([(True, False), (True, True), (False, True)])

    def program(lib, x, weight, bias):
        x, weight = (turned(t) if turn else t for t, turn in zip((x, weight), last, strict=True))
        conv = getattr(lib.nn.functional, f"conv{'_transpose' * transposed}{rank}d")
        return conv(x, weight, bias, stride, kernel // 2, groups=groups)

    check(program, *(values(*shape, dtype="float32") for shape in shapes), order=2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("channels", [3, 16, 21])
@pytest.mark.parametrize(
    "pool",
    [
        lambda F, x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
        lambda F, x: (F.max_pool2d(x, (2, 3), 1, dilation=2, ceil_mode=True),),
        lambda F, x: (F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),),
        lambda F, x: (F.adaptive_avg_pool2d(x, (3, 2)),),
        lambda F, x: F.adaptive_max_pool2d(x, (2, 4), return_indices=True),
    ],
)
def test_pooling_keeps_channels_last(pool, channels, dtype):
    def program(lib, x):
        results = pool(lib.nn.functional, turned(x))
        return *results, results[0].stride()

    check(program, values(2, channels, 9, 8, dtype=dtype), order=2)
