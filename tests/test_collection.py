"""Cycles through autograd are collected, what is in use is not, and long chains drop without recursion."""

import gc
import weakref

import pytest
from children import printed

import davy


class Keep(davy.autograd.Function):
    @staticmethod
    def forward(ctx, x, owner):
        ctx.owner, ctx.result = owner, x * 2
        ctx.save_for_backward(x)
        return ctx.result

    @staticmethod
    def backward(ctx, grad):
        return grad * 2, None


class Owner:
    def __init__(self):
        self.calls = []

    def hook(self, *_):
        self.calls.append(None)


def leaf():
    return davy.ones(3, requires_grad=True)


def on_leaf(owner):
    (x := leaf()).register_hook(owner.hook)
    return x


def on_accumulation(owner):
    (x := leaf()).register_post_accumulate_grad_hook(owner.hook)
    return x


def on_result(owner):
    (y := leaf() * 2).register_hook(owner.hook)
    return y


def on_node(owner):
    (y := leaf() * 2).grad_fn.register_prehook(owner.hook)
    return y


def behind_a_diamond(owner):
    y = on_result(owner)
    return (y.sin() * y.cos() + y).exp()


def on_base(owner):
    return on_leaf(owner)[1:]


def on_unreachable_leaf(owner):
    return on_leaf(owner).square()


def in_function(owner):
    result = Keep.apply(leaf() * 2, owner)
    result.register_hook(owner.hook)
    return result


def in_packed(owner):
    with davy.autograd.graph.saved_tensors_hooks(
        lambda x: (x, owner), lambda pair: pair[1].hook() or pair[0]
    ):
        return leaf().sin()


CYCLES = [on_leaf, on_accumulation, on_result, on_node, behind_a_diamond, on_base, on_unreachable_leaf]
CYCLES += [in_function, in_packed]


@pytest.mark.parametrize("make", CYCLES)
def test_a_cycle_through_a_callback_is_collected(make):
    owner = Owner()
    owner.tensor, alive = make(owner), weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("make", CYCLES)
def test_a_callback_that_another_graph_still_needs_survives(make):
    owner = Owner()
    owner.tensor, alive = make(owner), weakref.ref(owner)
    loss, calls = owner.tensor.sum(), owner.calls
    del owner
    gc.collect()
    loss.backward()
    assert calls
    del loss
    gc.collect()
    assert alive() is None


def test_a_tensor_whose_hook_is_its_own_method_is_collected():
    class Marked(davy.Tensor):
        pass

    x = davy.Tensor._make_subclass(Marked, davy.ones(1), True)
    x.register_hook(x.mul)
    del x
    gc.collect()
    assert not any(type(thing) is Marked for thing in gc.get_objects())


def test_a_node_that_its_own_hook_holds_is_collected():
    owner = Owner()
    owner.node, alive = (leaf() * 2).grad_fn, weakref.ref(owner)
    owner.node.register_hook(owner.hook)
    del owner
    gc.collect()
    assert alive() is None


LINKS = {
    "custom functions": "x = Save.apply(x)",
    "hooks": "y = davy.ones(1, requires_grad=True) * 1; y.register_hook(lambda grad, x=x: grad); x = y",
    "gradients": "y = davy.ones(1); y.grad = x; x = y",
    "views": "x = x[:]",
    "writes to views": "x[:].mul_(2)",
    "shared parts": "x = davy.frombuffer(x.detach().numpy(), dtype=davy.float32)",
    "arrays": "x = davy.from_numpy(x.detach().numpy())",
    "capsules": "x = davy.from_dlpack(x.detach())",
}


@pytest.mark.parametrize("name", LINKS)
def test_a_long_chain_is_dropped_on_a_small_stack(name):
    code = f"""
        import threading
        class Save(davy.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.clone()
        def build():
            x = davy.ones(1, requires_grad=True) * 1
            for _ in range(20_000):
                {LINKS[name]}
            print("built")
        threading.stack_size(512 << 10)
        threading.Thread(target=build).start()
    """
    assert printed(code) == ["built"]


def test_the_collector_may_run_while_a_tensor_is_being_made():
    code = """
        import gc
        (x := davy.ones(1, requires_grad=True)).register_hook(print)
        gc.set_threshold(1)
        print(len([(x * 2, davy.nn.Parameter(x), x.exp().grad_fn, {}) for _ in range(2000)]))
    """
    assert printed(code) == ["2000"]
