"""`__torch_function__`: subclasses, other objects and modes."""

import copy
import pickle
import threading

import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy


class Tagged(davy.Tensor):
    pass


def logging_subclass(lib, log):
    class Logged(lib.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            log.append(
                [lib.overrides.resolve_name(func), [type(arg).__name__ for arg in args[:1]], len(types)]
            )
            return super().__torch_function__(func, types, args, kwargs)

    return Logged


def classes(value):
    if isinstance(value, (tuple, list)):
        return [type(value).__name__, *map(classes, value)]
    return type(value).__name__


CALLS = """s+1; 1+s; 1-s; x-s; s*2; 2*s; s/2; 2/s; s//2; 2//s; s%2; 2%s; s**2; 2**s; s@x; x@s; s==1; s<1
s!=1; -s; +s; abs(s); ~s.bool(); s.bool()&True; s.__iadd__(1); s.__itruediv__(2); s.__ipow__(2); s[0]
x[s.long()*0]; x[0,s.long()*0]; x.__setitem__(0,s[0]); s.shape; s.T; s.data; s.grad; s._base; s.dtype
s.device; s.ndim; s.dim(); s.requires_grad; setattr(s,'requires_grad',False); s.requires_grad_(); s.grad_fn
s.is_leaf; len(s); repr(s); s.tolist(); s.detach(); s.float(); s.double(); s.cpu(); s.size()
s.to(lib.int32); s.clone(); s.as_subclass(lib.Tensor); lib.Tensor(s); type(s)(x); type(s)([1,2])
lib.Tensor._make_subclass(type(s),x); lib.cat([x,s]); lib.add(x,x,out=s); lib.add(x,other=s); s.max(0)
s.split(1); lib.zeros_like(s); s.new_zeros(2); s.new_tensor([1]); lib.nn.functional.relu(s)
lib.nn.functional.linear(s,x); x.type_as(s); x.add_(s); lib.nn.Parameter(x)+s; lib.nn.Parameter(x)+1
bool(s.sum()); s.sum().item(); f'{s.sum()}'; hash(s)*0; setattr(s,'data',x); setattr(s,'grad',x)
s.requires_grad_().sum().backward()"""


@pytest.mark.parametrize("call", CALLS.replace("\n", "; ").split("; "))
def test_a_subclass_sees_the_call_and_stays_in_the_result(call):
    def program(lib, x):
        log = []
        s = x.clone().as_subclass(logging_subclass(lib, log))
        result = eval(call, {"lib": lib, "s": s, "x": x})
        return list(log), classes(result), result

    check(program, values(2, 2, low=1, high=2, dtype="float32"), order=0)


def test_gradients_flow_through_subclasses_and_custom_functions():
    def program(lib, x):
        class Sub(lib.Tensor):
            pass

        class Double(lib.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            backward = staticmethod(lambda ctx, grad: grad * 2)

        y = lib.einsum("ij,jk", Double.apply(x.as_subclass(Sub)), x).sin()
        assert type(y) is Sub
        z = lib.zeros(3, 3, dtype=x.dtype).as_subclass(Sub)
        z[0].copy_(y[1])
        return y.as_subclass(lib.Tensor), z.as_subclass(lib.Tensor)

    check(program, values(3, 3), order=2)


def test_a_child_is_asked_before_its_parent_and_strangers_refuse():
    def family(lib):
        parent = type("Parent", (lib.Tensor,), {})
        return [
            lib.ones(1).as_subclass(cls)
            for cls in (parent, type("A", (parent,), {}), type("B", (parent,), {}))
        ]

    check(lambda lib: [classes(lib.add(*family(lib)[:2])), classes(lib.cat(family(lib)[1::-1]))])
    check_raises(lambda lib: lib.add(*family(lib)[1:]), match=r"\[A, B\]")
    check_raises(lambda lib: (lambda _, a, b: a + b)(*family(lib)), match="unsupported operand")
    check_raises(lambda lib: family(lib)[0] + "text", match="unsupported operand")


def test_an_object_that_is_no_tensor():
    def program(lib):
        class Duck:
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return NotImplemented if func is lib.sin else [func.__name__, len(args), sorted(kwargs or ())]

        x, duck = lib.ones(2), Duck()
        with pytest.raises(TypeError, match="Duck"):
            lib.sin(duck)
        calls = [lib.mean(duck), lib.add(x, other=duck), lib.stack([x, duck]), x * duck, x.mul(duck)]
        return calls, lib.einsum("i,i", x, duck), [lib.overrides.is_tensor_like(y) for y in (x, duck, 1)]

    check(program)


def test_a_subclass_that_unwraps_as_torchvision_does():
    def program(lib, x):
        keeping = {lib.Tensor.clone, lib.Tensor.to, lib.Tensor.detach, lib.Tensor.requires_grad_}

        class Image(lib.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                with lib._C.DisableTorchFunctionSubclass():
                    output = func(*args, **kwargs or {})
                if func in keeping or isinstance(output, cls):
                    return output.as_subclass(cls if func in keeping else lib.Tensor)
                return output

            @property
            def shape(self):
                with lib._C.DisableTorchFunctionSubclass():
                    return super().shape

        image = x.as_subclass(Image)
        results = [image + 1, image.clone(), image.to(lib.half), image.half(), image.detach(), image.mul_(2)]
        return classes(results), results, list(image.shape), classes(image.requires_grad_())

    check(program, values(2, 3), order=0)


def test_a_parameter_made_of_a_subclass_keeps_it():
    def program(lib):
        module = lib.nn.Module()
        module.weight = lib.nn.Parameter(lib.ones(2).as_subclass(type("Sub", (lib.Tensor,), {})))
        (module.weight * 3).sum().backward()
        is_parameter = isinstance(module.weight, lib.nn.Parameter)
        return classes(list(module.parameters())), is_parameter, module.weight.grad

    check(program)


def test_copies_keep_the_class_and_the_attributes():
    original = davy.arange(3.0).as_subclass(Tagged)
    original.tag = "t"
    for twin in (copy.copy(original), copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
        assert (type(twin), twin.tag) == (Tagged, "t")
        assert_same(twin, torch.arange(3.0))


def test_modes_nest_and_come_before_subclasses():
    def program(lib):
        log = []

        class Mode(lib.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                log.append([self is inner, func.__name__])
                if func is lib.sin:
                    raise KeyError
                return func(*args, **kwargs or {})

        s, outer, inner = lib.ones(1).as_subclass(logging_subclass(lib, log)), Mode(), Mode()
        with outer, inner:
            x = lib.ones(2) + lib.tensor([1.0])
            with pytest.raises(KeyError):
                lib.sin(x)
            _ = x.shape, x[0], s * 2, x.half()
            thread = threading.Thread(target=x.cos)
            thread.start()
            thread.join()
            with lib._C.DisableTorchFunction():
                x.tan()
            log.append(lib.overrides.has_torch_function([x]))
        x.exp()
        return log, lib.overrides.has_torch_function([x, lib.nn.Parameter(x)])

    check(program)


def test_a_users_function_can_be_made_overridable():
    def program(lib, x):
        @lib.overrides.wrap_torch_function(lambda a, scale=1: (a,))
        def halve(a, scale=1):
            return a.as_subclass(lib.Tensor) / 2 * scale

        result = halve(x.as_subclass(type("Sub", (lib.Tensor,), {})), scale=3)
        return classes(result), result, halve(x)

    check(program, values(3), order=0)


def test_a_dispatch_handler_is_refused_with_its_first_instance():
    class Dispatching(davy.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return NotImplemented

    x = davy.ones(2)
    for make in (
        lambda: Dispatching(x),
        lambda: x.as_subclass(Dispatching),
        lambda: davy.Tensor._make_subclass(Dispatching, x),
        lambda: davy.Tensor._make_wrapper_subclass(Dispatching, x.shape),
    ):
        with pytest.raises(NotImplementedError, match=r"Dispatching .* __torch_dispatch__"):
            make()
