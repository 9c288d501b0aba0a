"""`autocast` and `GradScaler` on the CPU."""

import collections
import functools
import threading

import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy

# `x` is float32, `n` has the region's type, and both are 4 by 4.
CALLS = """x@x; x@n; x.double()@x.double(); x.long()@x.long(); x.mm(n); F.linear(x,x,x[0]); x.addmm(x,x)
x[None].bmm(x[None]); x.mv(x[0]); x[0].dot(x[1]); x[0].outer(x[1]); x.inner(x); x[0].inner(x[1])
x.clone().addmm_(x,x); lib.einsum('ij,jk',x,x); lib.einsum('i,j->ij',x[0],x[1])
lib.einsum('ij,ij->ij',x,x); lib.einsum('ij->j',x); lib.tensordot(x,x,1); F.conv1d(x[None],x[...,None])
F.conv2d(x[None],x[None,None],padding='same'); F.conv_transpose2d(x[None],x[None,None]); F.prelu(x,x[0])
F.scaled_dot_product_attention(x[None],n[None],x[None],x); F.mse_loss(n,x); F.l1_loss(n,n*2)
F.cross_entropy(n,lib.arange(4)); F.nll_loss(n,lib.arange(4)); F.kl_div(n,n.abs())
F.binary_cross_entropy_with_logits(n,x.sigmoid()); F.huber_loss(n,n*2); n.prod(); n.prod(0); n.sum()
n.softmax(0); n+x; F.layer_norm(n,[4],x[0],x[1]); F.batch_norm(n,None,None,x[0],x[1],True)
F.group_norm(n,2,x[0],x[1]); F.pad(n,(1,1),'reflect'); F.pad(n,(1,1),'replicate'); F.pad(n,(1,1))
F.avg_pool3d(n[None,None],1); F.avg_pool2d(n[None],2); F.max_pool3d(n[None,None],1); lib.cat([x,n])
lib.stack([n,n]); n.trace(); n.index_copy(0,lib.arange(4),x); x.to('meta')@x.to('meta')
lib.nn.RNN(4,4)(x)[0]; lib.nn.GRU(4,4)(x)[0]; lib.nn.GRU(4,4)(n)[0]; lib.nn.LSTM(4,4)(n)[0]
lib.nn.LSTMCell(4,4)(x)[0]; lib.nn.LSTMCell(4,4)(n)[0]; lib.nn.GRUCell(4,4)(n); lib.nn.RNNCell(4,4)(x)
lib.nn.MultiheadAttention(4,2)(x,x,x)[0]; lib.nn.MultiheadAttention(4,2)(x,x,x,attn_mask=x)
lib.nn.TransformerEncoderLayer(4,2,8,0.)(x); lib.fft.rfft(n); lib.fft.fft2(n); lib.linalg.inv(n); lib.lu(n)
lib.linalg.svdvals(n); lib.linalg.solve(n,n*n); lib.linalg.vecdot(x,x); lib.linalg.multi_dot([x,x,x])
lib.linalg.matrix_power(x,2); lib.cdist(n,n*2); lib.cov(x); lib.kron(x,x); n.quantile(0.5); lib.polar(n*n,n)
F.multi_margin_loss(n,lib.arange(4)); F.poisson_nll_loss(n,n.abs()); lib.linalg.matrix_power(n,-1)
F.grid_sample(n[None,None],n.view(1,2,4,2),align_corners=True)"""


def listed(calls):
    return calls.replace("\n", "; ").split("; ")


def in_region(call, dtype):
    def program(lib, x):
        narrow = getattr(lib, dtype)
        with lib.autocast("cpu", narrow):
            return eval(call, {"lib": lib, "F": lib.nn.functional, "x": x, "n": x.to(narrow)})

    return program


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("call", listed(CALLS))
def test_each_op_takes_its_type(call, dtype):
    check(in_region(call, dtype), values(4, 4, dtype="float32"), order="meta" not in call, tolerance=4e-2)


def model_and_batch(lib):
    nn = lib.nn
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)]
    return nn.Sequential(*layers), lib.randn(5, 2, 4, 4)


def test_out_keeps_its_type_and_regions_nest():
    def program(lib, x):
        seen = []

        def note():
            state = lib.is_autocast_enabled("cpu"), lib.get_autocast_dtype("cpu"), lib.is_autocast_enabled()
            seen.append([*state, (x @ x).dtype])

        with lib.autocast("cpu"):
            note()
            seen.append(lib.mm(x, x, out=lib.empty(0)))
            with lib.autocast("cpu", enabled=False):
                note()
            lib.autocast("cpu", lib.float16)(note)()
            thread = threading.Thread(target=note)
            thread.start()
            thread.join()
            note()
        with pytest.warns(UserWarning, match="(?i)disabl"), lib.autocast("cpu", lib.float32):
            note()
        note()
        return seen

    check(program, values(2, 2, dtype="float32"), order=0)
    check_raises(lambda lib: lib.autocast("abacus"))
    check_raises(lambda lib: lib.autocast(lib.device("cpu")))


def test_a_weight_is_converted_once_but_never_stale():
    weight, x = davy.ones(2, 2, requires_grad=True), davy.ones(2, 2)
    with davy.autocast("cpu"):
        with davy.no_grad():
            x @ weight
        first, second = x @ weight, x @ weight
        assert first.grad_fn.next_functions[1] == second.grad_fn.next_functions[1] != (None, 0)
        with davy.no_grad():
            weight.mul_(2)
        assert_same(x @ weight, first * 2)
    with davy.autocast("cpu", cache_enabled=False):
        assert (x @ weight).grad_fn.next_functions[1] != (x @ weight).grad_fn.next_functions[1]


def test_compiled_and_exported_models_convert_too():
    def run(wrap):
        davy.manual_seed(0)
        model, x = model_and_batch(davy)
        with davy.autocast("cpu"):
            y = wrap(model)(x)
        y.float().square().sum().backward()
        return y, [parameter.grad for parameter in model.parameters()]

    before = davy._C._defer_everything(True)
    try:
        assert_same(run(davy.compile), run(lambda model: model), 2e-2)
    finally:
        davy._C._defer_everything(before)
    model, x = model_and_batch(davy)
    with davy.autocast("cpu"):
        expected, exported = model.eval()(x), davy.export.export(model, (x,))
    assert_same(exported.module()(x), expected)


@pytest.mark.parametrize("cast_inputs", [None, "float32"])
def test_custom_functions(cast_inputs):
    def program(lib, x):
        seen = []

        class Square(lib.autograd.Function):
            @staticmethod
            @lib.amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs and lib.float32)
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x @ x

            @staticmethod
            @lib.amp.custom_bwd(device_type="cpu")
            def backward(ctx, grad):
                seen.append(lib.is_autocast_enabled("cpu"))
                return grad @ ctx.saved_tensors[0].T + ctx.saved_tensors[0].T @ grad

        with lib.autocast("cpu"):
            y = Square.apply(x.bfloat16())
        return y, seen

    check(program, values(3, 3, dtype="float32"), tolerance=3e-2)


def test_the_scaler_skips_overflows_and_follows_pytorchs_scale():
    def program(lib):
        model, x = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.Tanh(), lib.nn.Linear(4, 1)), lib.randn(6, 3)
        optimizer, scales = lib.optim.SGD(model.parameters(), 0.05), []
        scaler = lib.amp.GradScaler("cpu", 2.0**20, growth_interval=2)
        for step in range(14):
            optimizer.zero_grad()
            with lib.autocast("cpu", lib.float16):
                loss = lib.nn.functional.mse_loss(model(x), x[:, :1])
            scaler.scale(loss).backward()
            if step % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales != sorted(scales) != scales[::-1]
        return scales, scaler.state_dict(), model.state_dict()

    check(program, tolerance=5e-3)
    ours, theirs = davy.amp.GradScaler("cpu"), torch.amp.GradScaler("cpu", 8.0, 3.0, 0.25, 7)
    ours.load_state_dict(theirs.state_dict())
    assert ours.state_dict() == theirs.state_dict()


@pytest.mark.parametrize(
    "steps",
    ["step", "update", "scale update", "scale unscale unscale", "scale step step", "scale step unscale"],
)
def test_the_scaler_refuses_calls_out_of_order(steps):
    def program(lib):
        scaler, weight = lib.amp.GradScaler("cpu"), lib.ones(1, requires_grad=True)
        optimizer = lib.optim.SGD([weight], 0.1)
        actions = {
            "scale": lambda: scaler.scale(weight.sum()).backward(),
            "unscale": functools.partial(scaler.unscale_, optimizer),
            "step": functools.partial(scaler.step, optimizer),
            "update": scaler.update,
        }
        for step in steps.split():
            actions[step]()

    check_raises(program, match="GradScaler")


def test_inputs_are_cast_inside_any_dict():
    def program(lib):
        class Kind(lib.autograd.Function):
            @staticmethod
            @lib.amp.custom_fwd(device_type="cpu", cast_inputs=lib.float32)
            def forward(ctx, named):
                return named["x"]

        with lib.autocast("cpu"):
            return Kind.apply(collections.OrderedDict(x=lib.ones(2, dtype=lib.bfloat16)))

    check(program)
