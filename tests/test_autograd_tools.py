"""`autograd.functional`, `gradcheck`, anomaly mode, and the edges and hooks of `autograd.graph`."""

import inspect

import pytest
from oracle import check, check_raises, values

import davy


def two_results(a, b):
    return (a * b.sum()).sin(), b.exp()[:2]


def one_number(a, b):
    return (a.square().sum(0) * b).sin().sum()


PAIR = values(2, 3), values(3, seed=1)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", ["jacobian", "hessian", "vjp", "jvp", "vhp", "hvp"])
def test_functional_derivatives(name, create_graph):
    def flat(value):
        return [x for item in value for x in flat(item)] if isinstance(value, tuple) else [value]

    def program(lib, a, b):
        func, method = one_number if "h" in name else two_results, getattr(lib.autograd.functional, name)
        v = (a.cos(), b[:2] if name == "vjp" else b * 2)
        both = method(func, (a, b), *[v] * ("v" in name), create_graph=create_graph)
        one = method(lambda a: flat(func(a, b))[0], a, *v[:1] * ("v" in name), create_graph=create_graph)
        assert create_graph or not any(x.requires_grad for x in flat((both, one)))
        return *flat((both, one)), len(both), type(one).__name__

    check(program, *PAIR)


def test_functional_derivatives_that_are_zero_or_of_one_tensor_twice():
    def program(lib, x):
        functional = lib.autograd.functional
        with lib.no_grad():
            unused = functional.jacobian(lambda a, b: a * 2, (x, x), vectorize=True)
        constant = functional.jvp(lambda a: lib.ones(2), x, x)
        return unused, constant, functional.hessian(lib.sum, x), functional.vjp(lib.sum, x)

    check(program, values(3), order=0)


@pytest.mark.parametrize(
    "call",
    """jacobian(lambda a: 1, x); jacobian(abs, [x]); vjp(abs, x); jvp(abs, x); vjp(abs, x, x[1:])
    vjp(abs, x, (x, x)); hessian(abs, x); hessian(lambda a: a.sum(), x, strict=True)
    jacobian(lambda a, b: a, (x, x), strict=True); jacobian(lambda a: a * 2, x, True, True)
    jacobian(abs, x, strategy='')""".replace("\n    ", "; ").split("; "),
)
def test_functional_refusals(call):
    program = lambda lib, x: eval(call, {**vars(lib.autograd.functional), "x": x})  # noqa: E731
    check_raises(program, values(3), match=call.partition("(")[0])


def with_derivative(lib, derivative):
    class Sine(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            return derivative(grad, *ctx.saved_tensors)

    return Sine.apply


DERIVATIVES = {
    "right": lambda grad, x: grad * x.cos().conj(),
    "off": lambda grad, x: grad * x.cos().conj() * 1.01,
    "unconjugated": lambda grad, x: grad * x.cos(),
    "unscaled": lambda grad, x: x.cos().conj(),
    "once": lambda grad, x: grad * x.detach().cos().conj(),
    "none": lambda grad, x: None,
}


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", DERIVATIVES)
def test_gradcheck_gives_pytorchs_verdict(name, dtype, fast):
    def program(lib, x):
        sine, options = with_derivative(lib, DERIVATIVES[name]), {"raise_exception": False, "fast_mode": fast}
        verdicts = [lib.autograd.gradcheck(sine, x.requires_grad_(), **options)]
        if name in ("right", "once"):
            verdicts.append(lib.autograd.gradgradcheck(sine, x, **options))
        return verdicts

    check(program, values(2, 2, dtype=dtype), order=0)


def test_gradcheck_of_several_arguments_and_of_weights():
    gradcheck, layer = davy.autograd.gradcheck, davy.nn.Linear(3, 2).double()
    a, b = (davy.from_numpy(array.copy()).requires_grad_() for array in PAIR)
    assert gradcheck(lambda a, n, b: (*two_results(a.T, b * n), a.argmax(), a[:0]), (a, 2, b))
    assert gradcheck(lambda *_: layer(a), tuple(layer.parameters()))
    assert davy.autograd.gradgradcheck(two_results, (a, b), gen_non_contig_grad_outputs=True)
    assert (a.detach().numpy() == PAIR[0]).all() and a.grad is None
    with pytest.raises(RuntimeError, match="output 1 by input 0"):
        gradcheck(lambda b: (b, b * b.detach()), b)
    with pytest.raises(RuntimeError, match="output 0"):
        gradcheck(davy.Tensor.detach, b)
    check_raises(lambda lib: lib.autograd.gradcheck(lib.sin, lib.ones(2).double()))


def test_anomaly_mode_names_the_forward_line():
    x = davy.zeros(2, requires_grad=True)
    with pytest.warns(UserWarning, match="slow"), davy.autograd.detect_anomaly():
        y, line = x.sqrt(), inspect.currentframe().f_lineno
        place = f"SqrtBackward0.*returned nan.*test_autograd_tools.py:{line}"
        with pytest.warns(UserWarning, match=r"x\.sqrt\(\)"), pytest.raises(RuntimeError, match=place):
            (y * 0).sum().backward()
    assert x.grad is None and not davy.is_anomaly_enabled()
    with davy.autograd.set_detect_anomaly(True, check_nan=False):
        (x.sqrt() * 0).sum().backward()
        y, line = x.exp(), inspect.currentframe().f_lineno
        with pytest.warns(UserWarning, match="x.exp"), pytest.raises(RuntimeError, match=f"inplace.*:{line}"):
            y.add_(1).sum().backward()
    assert x.grad.isnan().all()


def test_nodes_have_classes_and_edges_stand_for_tensors():
    def program(lib, x):
        edge_of = lib.autograd.graph.get_gradient_edge
        a, b = (x.requires_grad_() * 2).unbind()
        y = (a * b).exp()
        assert isinstance(y.grad_fn, lib.autograd.graph.Node)
        names = [type(node).__name__ for node in (y.grad_fn, y.grad_fn.next_functions[0][0], edge_of(x).node)]
        by_edges = lib.autograd.grad(
            edge_of(y), [edge_of(b), edge_of(x)], lib.ones_like(y), retain_graph=True
        )
        y.sum().backward(inputs=edge_of(x))
        return names, b.output_nr, edge_of(b).output_nr, by_edges, x.grad

    check(program, values(2, 3), order=0)


@pytest.mark.parametrize("mode", ["all", "any"])
def test_a_hook_over_several_gradients(mode):
    def program(lib, a, b):
        log = []
        c = a.requires_grad_() * b.requires_grad_()
        d = a.sin()
        handle = lib.autograd.graph.register_multi_grad_hook((a, b, c, d), log.append, mode=mode)
        c.sum().backward(retain_graph=True)
        c.sum().backward(inputs=[a], retain_graph=True)
        handle.remove()
        c.sum().backward()
        return log

    check(program, values(2), values(2, seed=1), order=0)


def test_callbacks_versions_and_variables():
    def program(lib, x):
        log, autograd = [], lib.autograd
        x = autograd.Variable(x, requires_grad=True)
        y = x.exp()
        y.register_hook(
            lambda _: autograd.Variable._execution_engine.queue_callback(lambda: log.append(x.grad))
        )
        y.sum().backward()
        autograd.graph.increment_version(y)
        with autograd.graph.allow_mutation_on_saved_tensors():
            z = x * 1
            w = z.sin()
            z.mul_(2)
            (grad,) = autograd.grad(w.sum(), x)
        return log, y._version, grad, isinstance(y, autograd.Variable), autograd.Variable(y).requires_grad

    check(program, values(2), order=0)
    with pytest.raises(RuntimeError, match="during a backward pass"):
        davy.autograd.graph.queue_callback(print)


@pytest.mark.parametrize("create_graph", [False, True])
def test_batched_seeds(create_graph):
    def program(lib, a, b, seeds):
        options = {"create_graph": create_graph, "is_grads_batched": True}
        return lib.autograd.grad((a * b).sin(), (a, b), seeds, **options)

    check(program, *PAIR, values(4, 2, 3))
    check_raises(lambda lib: lib.autograd.grad(x := lib.ones(2).requires_grad_(), x, is_grads_batched=True))


def test_inputs_by_name():
    def program(lib, a, b):
        one_number(a, b).backward(inputs={"b": b})
        return lib.autograd.grad(one_number(a, b), {"b": b, "a": a}), a.grad, b.grad

    check(program, *PAIR)


@pytest.mark.filterwarnings("ignore")
def test_a_function_under_its_other_names():
    def program(lib, x):
        class Square(lib.autograd.function.InplaceFunction):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                ctx.save_for_forward(x)
                return x * x

            @staticmethod
            def vjp(ctx, grad):
                return 2 * grad * ctx.saved_variables[0]

        with lib.autograd.set_multithreading_enabled(False), lib.enable_grad().clone():
            return Square.apply(x)

    check(program, values(3))
