"""What only a real GPU can show. The other `test_xla_*` files also run on one if there is one."""

import pytest
import torch
from on_xla import count, fresh_device  # noqa: F401
from oracle import values

import davy

pytestmark = pytest.mark.skipif(not davy.cuda.is_available(), reason="there is no GPU")


def distance(got, exact):
    return ((torch.from_numpy(got.detach().double().cpu().numpy()) - exact).norm() / exact.norm()).item()


@pytest.fixture
def modules(monkeypatch):
    """The text of each module that is compiled."""
    runtime, texts = davy.xla._device.runtime(), []
    compile = runtime.compile
    monkeypatch.setattr(runtime, "compile", lambda text: (texts.append(text), compile(text))[1])
    davy._C._xla_forget_executables()
    return texts


def attend(lib, device, dtype, sizes, **options):
    heads, key_heads, queries, keys, features = sizes
    shapes = [(heads, queries), (key_heads, keys), (key_heads, keys), (heads, queries)]
    drawn = torch.Generator().manual_seed(0)
    *operands, grad = (
        lib.from_numpy(torch.randn(2, *shape, features, generator=drawn).numpy()).to(device, dtype)
        for shape in shapes
    )
    operands = [operand.requires_grad_() for operand in operands]
    out = lib.nn.functional.scaled_dot_product_attention(*operands, enable_gqa=True, **options)
    return out, *lib.autograd.grad(out, operands, grad)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("dtype", "sizes", "by_cudnn"),
    [
        (davy.bfloat16, (3, 3, 128, 128, 64), True),
        (davy.float16, (4, 2, 37, 101, 8), True),
        (davy.bfloat16, (4, 1, 197, 33, 128), True),
        (davy.float16, (1, 1, 32, 32, 40), True),
        (davy.bfloat16, (2, 2, 1, 64, 64), False),
        (davy.bfloat16, (2, 2, 64, 64, 20), False),
        (davy.float32, (2, 2, 64, 64, 64), False),
    ],
)
def test_attention_and_its_gradients(dtype, sizes, by_cudnn, causal, modules):
    options = {"is_causal": causal, "scale": 0.15}
    exact = attend(torch, "cpu", torch.float64, sizes, **options)
    for got, wanted in zip(attend(davy, "xla", dtype, sizes, **options), exact, strict=True):
        assert not wanted.any() or distance(got, wanted) < max(2 * davy.finfo(dtype).eps, 1e-5)
    assert "".join(modules).count("__cudnn$") == 2 * by_cudnn and count("host_fallbacks") == 0


def test_cudnn_can_be_kept_from_attention(modules):
    with davy.nn.attention.sdpa_kernel(davy.nn.attention.SDPBackend.MATH):
        attend(davy, "xla", davy.bfloat16, (1, 1, 64, 64, 64))[0].cpu()
    assert modules and "__cudnn$" not in "".join(modules)


@pytest.mark.parametrize("allowed", [False, True])
def test_tf32_is_used_only_when_it_is_allowed(allowed, monkeypatch):
    monkeypatch.setattr(davy.backends.cuda.matmul, "allow_tf32", allowed)
    monkeypatch.setattr(davy.backends.cudnn, "allow_tf32", allowed)

    def products(lib, device, dtype):
        shapes = [(512, 512), (8, 64, 28, 28), (64, 64, 3, 3)]
        a, images, kernel = (lib.from_numpy(values(*shape)).to(device, dtype) for shape in shapes)
        return a @ a, lib.conv2d(images, kernel)

    pairs = zip(products(davy, "xla", davy.float32), products(torch, "cpu", torch.float64), strict=True)
    errors = [distance(*pair) for pair in pairs]
    assert max(errors) < (1e-3 if allowed else 1e-5) and (errors[0] > 1e-5) == allowed


def test_memory_is_counted_and_running_out_is_an_error():
    before = davy.cuda.memory_allocated()
    kept = davy.ones(1 << 24, device="xla")
    davy.xla.sync()
    assert davy.cuda.memory_allocated() - before >= kept.nbytes
    with pytest.raises(davy.OutOfMemoryError):
        davy.ones(davy.cuda.get_device_properties(0).total_memory, device="xla").cpu()
    assert kept.sum().item() == 1 << 24
