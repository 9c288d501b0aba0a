"""Names that davy lacks or only stands in for, and the small modules that libraries rely on."""

import collections
import functools
import hashlib
import http.server
import importlib
import inspect
import pickle
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from oracle import assert_same, check, check_raises, values

import davy
from davy import _unsupported


def module_of(lib, name):
    return importlib.import_module(f"{lib.__name__}.{name}".rstrip("."))


def under_davy(code):
    return subprocess.run([sys.executable, "-m", "davy", "run", "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("torch.nothing", "AttributeError"),
        ("torch.nn.functional.nothing", "AttributeError"),
        ("torch.utils.data.nothing", "AttributeError"),
        ("from torch import nothing", "ImportError"),
        ("from torch.nn.functional import nothing", "ImportError"),
        ("import torch.nn.nothing", "ModuleNotFoundError"),
    ],
)
def test_a_missing_name_says_where_the_list_is(statement, kind):
    last = under_davy(f"import torch; assert not hasattr(torch, 'nothing'); {statement}").stderr.splitlines()[
        -1
    ]
    assert last.startswith(f"{kind}: davy lacks torch.") and "nothing; docs/compatibility.md" in last


@pytest.mark.parametrize("module", _unsupported.STAND_INS)
def test_a_stand_in_raises_when_it_is_used(module):
    for name in _unsupported.STAND_INS[module].split():
        stand_in = getattr(module_of(davy, module), name)
        assert stand_in is getattr(module_of(davy, module), name)
        assert not (isinstance(stand_in, type) and isinstance(davy.ones(1), stand_in))
        with pytest.raises(NotImplementedError, match=f"{name}: davy "):
            stand_in(davy.ones(1))


def test_each_member_that_tensors_lack_says_so():
    for name in TOOL["public_names"]("Tensor"):
        if name in _unsupported.TENSOR_LACKS.split():
            with pytest.raises(AttributeError, match=f"davy lacks torch.Tensor.{name}"):
                getattr(davy.ones(1), name)
        else:
            assert hasattr(davy.Tensor, name)


def test_marks_for_absent_compilers_change_nothing():
    for mark in (davy.jit.ignore, davy.jit.ignore(drop=True), davy.jit.unused, davy.fx.wrap):
        assert mark(values) is values
    assert davy.jit.is_scripting() is torch.jit.is_scripting()


@pytest.mark.parametrize(
    "name", "uint16 uint64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu".split()
)
def test_an_absent_dtype_describes_itself_and_holds_no_tensor(name):
    def program(lib):
        dtype = getattr(lib, name)
        limits = (lib.finfo if dtype.is_floating_point else lib.iinfo)(dtype)
        same = pickle.loads(pickle.dumps(dtype)) is dtype
        return isinstance(dtype, lib.dtype), str(dtype), dtype.itemsize, limits.min, limits.max, same

    check(program)
    for use in (lambda dtype: davy.zeros(2, dtype=dtype), davy.ones(2).to):
        with pytest.raises(TypeError, match=f"{name}, which davy lacks"):
            use(getattr(davy, name))


def test_a_custom_operator_has_its_own_derivative():
    def program(lib, x):
        def scaled(x: lib.Tensor, factor: float = 2.0, *, shift: float = 0.0) -> lib.Tensor:
            return x.sin() * factor + shift

        def keep(ctx, inputs, keyword_only_inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.factor = inputs[1]

        operator = lib.library.custom_op("tests::scaled", scaled, mutates_args=())
        operator.register_fake(lambda x, factor=2.0, *, shift=0.0: x.new_empty(7))
        operator.register_autograd(
            lambda ctx, grad: (grad * ctx.saved_tensors[0] * ctx.factor, None), setup_context=keep
        )
        return lib.ops.tests.scaled(x, shift=1.0), operator(x, 3.0), len(operator(x.detach().to("meta")))

    check(program, values(3))


def test_a_custom_operator_finds_meta_tensors_in_lists_and_keywords():
    def program(lib):
        def first(parts: list[lib.Tensor]) -> lib.Tensor:
            return parts[0].clone()

        operator = lib.library.custom_op("tests::first", first, mutates_args=())
        operator.register_fake(lambda parts: parts[0].new_empty(7))
        parts = [lib.ones(2, device="meta")]
        return len(operator(parts)), len(operator(parts=parts))

    check(program)


def test_the_package_is_its_own_attribute():
    check(lambda lib: lib.torch is lib)


@pytest.mark.parametrize(
    "call",
    [
        "fail(0)",
        "list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=fail))",
        "torch.multiprocessing.start_processes(fail, start_method='fork')",
    ],
)
def test_a_compiled_extension_is_never_loaded_and_the_error_says_why(call):
    done = under_davy(
        "import torch, torchvision; assert 'libtorch' not in open('/proc/self/maps').read()\n"
        f"def fail(_): torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)\n{call}"
    )
    assert (
        "RuntimeError" in done.stderr
        and "built on PyTorch's native library" in done.stderr.strip().splitlines()[-1]
    )


Pair = collections.namedtuple("Pair", "left right")
TREE = {"b": [1, (2, None)], "a": Pair(3, collections.OrderedDict(x=4)), "c": collections.deque([5.0])}


def test_trees():
    def program(lib):
        trees = module_of(lib, "utils._pytree")
        leaves, spec = trees.tree_flatten(TREE)
        paired = trees.tree_map(lambda a, b: (a, b), TREE, dict(reversed(TREE.items())))
        changed = trees.tree_map_only(int, lambda n: n + 1, TREE), trees.tree_unflatten(leaves[::-1], spec)
        return leaves, repr((paired, changed)), trees.tree_leaves(TREE["b"], lambda x: type(x) is tuple)

    check(program)
    check_raises(lambda lib: module_of(lib, "utils._pytree").tree_map(max, [1, 2], [1]))
    check_raises(lambda lib: module_of(lib, "utils._pytree").tree_structure([1, 2]).unflatten([1]))


def test_weights_are_downloaded_once_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    torch.save(weights := {"w": torch.arange(4.0)}, saved := tmp_path / "net-0badc0de.pth")
    good = tmp_path / f"net-{hashlib.sha256(saved.read_bytes()).hexdigest()[:8]}.pth"
    good.write_bytes(saved.read_bytes())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}"
            davy.hub.load_state_dict_from_url(f"{address}/{good.name}", check_hash=True)
            with pytest.raises(RuntimeError, match="0badc0de"):
                davy.hub.load_state_dict_from_url(f"{address}/{saved.name}", check_hash=True)
        finally:
            server.shutdown()
    assert_same(davy.hub.load_state_dict_from_url(f"{address}/{good.name}"), weights)
    assert davy.hub.get_dir() == torch.hub.get_dir()
    assert [path.name for path in (tmp_path / "home/hub/checkpoints").iterdir()] == [good.name]


def test_what_libraries_borrow():
    def program(lib, x, grad):
        with module_of(lib, "_tensor_str").printoptions(precision=1), lib.backends.cudnn.flags(enabled=False):
            inside = str(x), lib.backends.cudnn.enabled
        own = lib.get_device_module("cpu") is lib.cpu, str(x), lib.backends.cudnn.enabled
        return (
            lib._softmax_backward_data(grad, x.softmax(1), 1, x.dtype),
            lib._shape_as_tensor(x),
            inside,
            own,
        )

    check(program, values(2, 3), values(2, 3, seed=1), order=0)


TOOL = runpy.run_path(str(Path(__file__).parent.parent / "tools/compatibility.py"))


def test_the_page_on_compatibility_is_current():
    assert TOOL["PAGE"].read_text("utf-8") == TOOL["page"](), "run `python tools/compatibility.py`"


@pytest.mark.parametrize("place", TOOL["PLACES"])
def test_help_shows_a_signature_and_a_line(place):
    def is_explained(value):
        try:
            return bool(inspect.signature(value) and inspect.getdoc(value))
        except ValueError:
            # A native class, or a parameter that is a keyword of Python's. The text then has the signature.
            lines = (inspect.getdoc(value) or "").splitlines()
            return bool(lines) and (isinstance(value, type) or lines[0].startswith(f"{value.__name__}("))

    found = {name: getattr(TOOL["find"](davy, place), name, None) for name in TOOL["public_names"](place)}
    assert found
    assert [name for name, value in found.items() if callable(value) and not is_explained(value)] == []
