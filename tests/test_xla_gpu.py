"""What only a real GPU can show. The other `test_xla_*` files also run on one if there is one."""

import pytest
import torch
from on_xla import fresh_device  # noqa: F401
from oracle import values

import davy

pytestmark = pytest.mark.skipif(not davy.cuda.is_available(), reason="there is no GPU")


def distance(got, exact):
    return ((torch.from_numpy(got.detach().double().cpu().numpy()) - exact).norm() / exact.norm()).item()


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
