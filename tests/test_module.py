"""`Module`, `Parameter` and the containers behave as PyTorch's."""

import copy
import gc
import pickle
import re
import weakref
from collections import OrderedDict

import pytest
from oracle import assert_same, check, check_raises

import davy
from davy import nn


def network(lib):
    """Has nested, shared and absent members of every kind."""
    shared = lib.nn.Linear(3, 3)
    model = lib.nn.Sequential(OrderedDict(a=shared, norm=lib.nn.BatchNorm1d(3), b=lib.nn.Sequential(shared)))
    model.scale = lib.nn.Parameter(lib.rand(2))
    model.count = lib.nn.Buffer(lib.arange(2))
    model.cache = lib.nn.Buffer(lib.rand(2), persistent=False)
    model.register_parameter("absent", None)
    return model


def flags(model):
    return [(type(x).__name__, x.requires_grad) for x in model.state_dict(keep_vars=True).values()]


def test_listing_members():
    def program(lib):
        model = network(lib)
        return [
            repr(model),
            dict(model.named_parameters()),
            dict(model.named_parameters("top", remove_duplicate=False)),
            dict(model.named_buffers(recurse=False)),
            [name for name, _ in model.named_modules(remove_duplicate=False)],
            [repr(module) for module in [*model.modules(), *model.children()]],
            model.get_parameter("b.0.bias"),
            model.get_buffer("norm.running_var"),
            model.state_dict(prefix="top."),
            [x.requires_grad for x in model.state_dict().values()],
            flags(model),
            model.state_dict()._metadata,
        ]

    check(program)


def test_a_name_moves_between_kinds_of_member():
    def program(lib):
        module, seen = lib.nn.Module(), []
        for value in [
            lib.nn.Buffer(lib.ones(1)),
            lib.zeros(1),
            lib.nn.ReLU(),
            lib.nn.Parameter(lib.ones(2)),
            None,
        ]:
            module.x = value
            seen.append(
                [module.x is value, *map(list, (module._parameters, module._buffers, module._modules))]
            )
        del module.x
        return seen, hasattr(module, "x")

    check(program)


def test_reads_follow_direct_writes_to_the_tables():
    layer, other = nn.Linear(2, 2), nn.Linear(2, 2)
    for _ in range(3):
        layer._parameters["weight"] = new = nn.Parameter(davy.ones(2, 2))
        assert layer.weight is new and other.weight is not new
    layer._parameters = {"weight": other.weight}
    assert layer.weight is other.weight and not hasattr(layer, "bias")
    layer._buffers["weight"] = layer._parameters.pop("weight").detach()
    assert layer.weight is layer._buffers["weight"]
    del layer.weight
    assert "weight" not in dir(layer) and "weight" in dir(other) and not hasattr(nn.Linear, "weight")
    layer.weight = 5
    assert layer.weight == 5
    layer.__dict__ = other.__dict__
    assert layer.weight is other.weight


def test_subclasses_can_intercept_a_member_that_their_base_has_read():
    assert nn.Linear(1, 1).bias is not None

    class Intercepting(nn.Linear):
        def __getattr__(self, name):
            reads.append(name)
            return super().__getattr__(name)

    class Mixin:
        bias = "mixed in"

    class Mixed(nn.Linear, Mixin):
        def __init__(self):
            nn.Module.__init__(self)

    reads = []
    layer = Intercepting(1, 1)
    reads.clear()
    assert layer.bias is layer.bias and reads == ["bias", "bias"]
    assert Mixed().bias == Mixed.bias == "mixed in"


def test_a_module_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        model = network(davy)
        model(davy.ones(2, 3))
        model.load_state_dict(model.state_dict())
        alive = weakref.ref(model.a)
        del model
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "convert",
    [
        lambda lib, model: model.double(),
        lambda lib, model: model.half().float(),
        lambda lib, model: model.bfloat16(),
        lambda lib, model: model.to(lib.float64).cpu(),
        lambda lib, model: model.to("cpu", dtype=lib.float16, non_blocking=True),
        lambda lib, model: model.to(lib.ones(1, dtype=lib.float64)),
        lambda lib, model: model.to(device=lib.device("meta")).to(lib.float64),
        lambda lib, model: model.type(lib.float64),
        lambda lib, model: model.requires_grad_(False),
    ],
)
def test_conversions(convert):
    def program(lib):
        model = network(lib)
        before = model.scale
        before.sum().backward()
        assert convert(lib, model) is model
        return (
            model.state_dict(keep_vars=True),
            model.scale is before,
            model.scale.grad,
            flags(model),
        )

    check(program, tolerance=1e-2)


@pytest.mark.parametrize("assign", [False, True])
def test_loading_into_a_model_built_on_meta(assign):
    def program(lib):
        with lib.device("meta"):
            model = lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.BatchNorm1d(3))
        state = lib.nn.Sequential(lib.nn.Linear(2, 3), lib.nn.BatchNorm1d(3)).state_dict()
        report = (model if assign else model.to_empty(device="cpu")).load_state_dict(state, assign=assign)
        state["0.bias"].zero_()
        return repr(report), model.state_dict(), flags(model)

    check(program)


def test_loading_reports_keys_that_do_not_match():
    def program(lib):
        state = dict(network(lib).state_dict())
        del state["a.bias"], state["norm.num_batches_tracked"]
        state |= dict.fromkeys(
            ["cache", "absent", "a.other", "c.weight", "scale.x", "b.0.weight.y"], lib.ones(2)
        )
        model = network(lib)
        return repr(model.load_state_dict(state, strict=False)), model.state_dict()

    check(program)


@pytest.mark.parametrize(
    "fault", [{"norm.bias": davy.ones(9)}, {"unknown": davy.ones(1)}, {"b.0.bias": None}]
)
def test_a_state_dict_that_does_not_fit_changes_nothing(fault):
    model = network(davy)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match=next(iter(fault))):
        model.load_state_dict(network(davy).state_dict() | fault)
    assert_same(model.state_dict(), before, tolerance=0)


def test_channels_last_applies_to_convolution_weights():
    def program(lib):
        layer = lib.nn.Conv2d(3, 4, 2).to(memory_format=lib.channels_last)
        return layer.weight.stride(), layer(lib.rand(1, 3, 4, 4))

    check(program)


def test_extra_state_and_state_hooks():
    def program(lib):
        class Tagged(lib.nn.Linear):
            tag = "old"

            def get_extra_state(self):
                return self.tag

            def set_extra_state(self, state):
                self.tag = state

        def rename(state, old, new):
            state[new] = state.pop(old)

        calls, layer = [], Tagged(1, 1)
        layer.register_state_dict_pre_hook(lambda module, *args: calls.append(args))
        layer.register_state_dict_post_hook(
            lambda module, state, prefix, _: rename(state, prefix + "bias", prefix + "b")
        )
        layer.register_load_state_dict_pre_hook(
            lambda module, state, prefix, *_: rename(state, prefix + "b", prefix + "bias")
        )
        layer._register_load_state_dict_pre_hook(lambda state, prefix, *_: calls.append(prefix))
        layer.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.clear())
        model = lib.nn.Sequential(layer)
        state = model.state_dict()
        model.load_state_dict(state | {"0._extra_state": "new", "0.ignored": 1})
        return state, calls, layer.tag

    check(program)


def test_forward_hooks():
    def program(lib):
        layer, calls = lib.nn.Linear(2, 2), []
        handles = [
            layer.register_forward_pre_hook(lambda module, args: args[0] * 2),
            layer.register_forward_pre_hook(
                lambda module, args, kwargs: ((), {"input": args[0] + 1}), with_kwargs=True
            ),
            layer.register_forward_hook(
                lambda module, args, kwargs, output: output + kwargs["input"], with_kwargs=True
            ),
            layer.register_forward_hook(lambda module, args, output: output * 3, prepend=True),
            lib.nn.modules.module.register_module_forward_hook(
                lambda module, args, output: calls.append(output)
            ),
            lib.nn.modules.module.register_module_forward_pre_hook(lambda module, args: calls.append(args)),
        ]
        try:
            hooked = layer(lib.ones(2))
        finally:
            for handle in handles:
                handle.remove()
        return hooked, layer(lib.ones(2)), calls, len(layer._forward_hooks_with_kwargs)

    check(program)


def test_the_first_error_survives_a_hook_that_is_always_called():
    layer = nn.Module()
    layer.register_forward_hook(lambda *_: pytest.fail("ran after an error"))
    layer.register_forward_hook(lambda *_: 1 / 0, always_call=True)
    with pytest.raises(NotImplementedError) as caught:
        layer()
    assert "ZeroDivisionError" in caught.value.__notes__[0]


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("requires_grad", [True, False])
def test_backward_hooks(requires_grad):
    def program(lib):
        class Branching(lib.nn.Linear):
            def forward(self, x, factor, constant):
                return super().forward(x) * factor + constant, "label", x * self.bias

        def triple(module, grad_input, grad_output):
            seen.append((grad_input, grad_output))
            return tuple(None if gradient is None else gradient * 3 for gradient in grad_input)

        layer, seen = Branching(2, 2), []
        layer.register_full_backward_pre_hook(
            lambda module, grad_output: (grad_output[0] * 2, *grad_output[1:])
        )
        layer.register_full_backward_hook(triple)
        x = lib.randn(2).requires_grad_(requires_grad)
        layer(x, 5, lib.ones(2))[0].sum().backward()
        return seen, x.grad, layer.weight.grad

    check(program)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_independent_and_keep_what_is_shared(duplicate):
    model = network(davy).eval()
    model.scale.requires_grad_(False).note = ["kept"]
    model.b.tied = model.scale
    twin, x = duplicate(model), davy.randn(2, 3)
    assert repr(twin) == repr(model) and twin(x).tolist() == model(x).tolist()
    assert twin.a is twin.b[0] and twin.b.tied is twin.scale and twin.scale.note == ["kept"]
    assert type(twin.scale) is nn.Parameter and not twin.scale.requires_grad and twin.a.weight.requires_grad
    nn.init.zeros_(twin.a.weight)
    assert twin(x).tolist() != model(x).tolist()


def test_parameters_and_buffers_as_types():
    def program(lib):
        parameter = lib.nn.Parameter(data := lib.ones(2))
        data.add_(1)
        values = [
            parameter,
            parameter * 2,
            parameter.data,
            parameter.detach(),
            lib.nn.Buffer(data),
            lib.nn.Parameter(),
        ]
        return [(x, isinstance(x, lib.nn.Parameter), isinstance(x, lib.nn.Buffer)) for x in values]

    check(program)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_zero_grad_apply_and_eval(set_to_none):
    def program(lib):
        model, order = network(lib), []
        model(lib.randn(4, 3)).sum().backward()
        model.eval().apply(lambda module: order.append((repr(module), module.training))).zero_grad(
            set_to_none
        )
        return order, [parameter.grad for parameter in model.parameters()]

    check(program)


@pytest.mark.parametrize(
    "script",
    [
        "c = Sequential(a, b, a); c.append(b).insert(1, d).insert(-1, d); del c[0]; c[-1] = a; c += c[1:3]",
        "c = Sequential(OrderedDict(x=a, y=b, z=d)); c[1] = a; c = Sequential(c[1:], c.pop(0), c)",
        "c = 2 * (Sequential(a) + Sequential(b)); c *= 2; del c[1::3]; c.set_submodule('0', d)",
        "c = ModuleList([a, a, b]); c += [Sequential(a)] * 2; c.insert(0, d); c[1] = c[-3]",
        "c = ModuleList([a, b, d]); c.pop(1); c = c[:-1] + c",
        "c = ModuleList([ModuleList(), ModuleDict(), Sequential(), ParameterList()])",
        "c = ModuleDict({'y': a, 'x': b}); c.update([('z', d)]); c['w'] = c.pop('y')",
        "c = ModuleDict([('y', a)]); c.clear(); c.update(ModuleDict({'x': a})); c = ModuleList(c.values())",
        "c = ParameterList([t, 3]); c.append(a.weight); c += [t[0]]; c[1] = t * 2; c = c[1:].append('text')",
        "c = ParameterDict({'y': t, 'x': a.bias}); c['n'] = 3; c.setdefault('z', t.double())",
        "c = ParameterDict([(k, t) for k in 'yxw']); c.popitem(); c = c | ParameterDict({'v': c.pop('y')})",
    ],
)
def test_containers(script):
    def program(lib):
        names = dict(a=lib.nn.Linear(1, 2), b=lib.nn.ReLU(), d=lib.nn.Tanh(), t=lib.rand(2, 3))
        exec(script, scope := {**vars(lib.nn), **names, "OrderedDict": OrderedDict})
        return repr(scope["c"]), len(scope["c"]), [repr(item) for item in scope["c"]], scope["c"].state_dict()

    check(program)


@pytest.mark.parametrize(
    ("script", "word"),
    [
        ("m.weight = t", "Parameter"),
        ("m.register_buffer('weight', t)", "weight"),
        ("m.register_buffer('a.b', t)", "a.b"),
        ("m.register_buffer('x', 3)", "int"),
        ("m.register_parameter(3, None)", "int"),
        ("m.add_module('x', t)", "Module"),
        ("m.x = nn.ReLU(); m.x = 3", "int"),
        ("nn.Linear.__new__(nn.Linear).x = m", "__init__"),
        ("nn.Linear.__new__(nn.Linear)(t)", "__init__"),
        ("m.load_state_dict(m.state_dict() | {'bias': t.long()}, assign=True)", "int64"),
        ("m.nothing", "nothing"),
        ("m.get_submodule('weight')", "weight"),
        ("m.train('yes')", "yes"),
        ("m.to(lib.int32)", "int32"),
        ("m.load_state_dict({'weight': t, 'bias': t})", "size mismatch for weight"),
        ("m.load_state_dict({'weight': m.weight})", '"bias"'),
        ("m.load_state_dict(m.state_dict() | {'x': t})", '"x"'),
        ("m.load_state_dict(m.state_dict() | {'bias': 3})", "int"),
        ("m.load_state_dict([])", "list"),
        ("nn.Sequential(m)[1]", "1"),
        ("nn.ModuleList([m])[-2]", "-2"),
        ("nn.ModuleList([m])(t)", "forward"),
        ("nn.Sequential([m])", "list"),
        ("nn.ParameterList(t)", "one tensor"),
        ("nn.Parameter(t.long())", "gradients"),
    ],
)
def test_misuse(script, word):
    check_raises(
        lambda lib: exec(script, dict(lib=lib, nn=lib.nn, m=lib.nn.Linear(2, 2), t=lib.ones(2))),
        match=re.escape(word),
    )


@pytest.mark.parametrize("use", [repr, lambda m: m.eval(), lambda m: m.state_dict(), lambda m: m.float()])
def test_a_module_that_holds_itself_is_an_error(use):
    def program(lib):
        module = lib.nn.Linear(2, 2)
        module.itself = module
        assert len(list(module.parameters())) == 2
        use(module)

    check_raises(program)
