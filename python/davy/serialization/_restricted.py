"""The unpickler for files that nobody has vouched for.

A list of allowed names is not enough: a pickle could still set attributes on an allowed class, or ask
`bytearray` for a terabyte. So this one also checks each call and each change to an object. It builds on the
unpickler that is written in Python, since the one in C has no hooks for that.
"""

from __future__ import annotations

import _compat_pickle
import codecs
import pickle
import struct
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable
from pickle import UnpicklingError
from typing import IO, Any, ClassVar

import davy
from davy import _utils
from davy._creation import _TypedTensor
from davy.serialization import _allowed, _names
from davy.storage import _LegacyStorage

# Hashing a tuple recurses in C without a check, and visits a shared part each time that it appears.
MAX_TUPLE_DEPTH = 500
MAX_TUPLE_ITEMS = 100_000_000
# What hashing a key, or comparing it with an equal one, goes through.
_NESTING = (tuple, frozenset)

_REBUILDERS = (
    _utils._rebuild_tensor,
    _utils._rebuild_tensor_v2,
    _utils._rebuild_tensor_v3,
    _utils._rebuild_meta_tensor_no_storage,
    _utils._rebuild_parameter,
    _utils._rebuild_parameter_with_state,
    _utils._get_layout,
    davy.nn.Parameter,
)
_COLLECTIONS = (set, frozenset, OrderedDict, Counter, davy.Size)
_SCALARS = (complex, davy.device)
_BYTES = (bytes, bytearray, codecs.encode)
_OWN = (*_REBUILDERS, *_COLLECTIONS, _utils._rebuild_from_type_v2, davy.device)
# These may be named but not called.
_MARKERS = (davy.Tensor, davy.UntypedStorage, davy.TypedStorage)
_STANDARD = {
    f"{target.__module__}.{target.__name__}": target
    for target in (set, frozenset, OrderedDict, Counter, complex, *_BYTES)
}


def _among(value: Any, options: Any) -> bool:
    return any(value is option for option in options)


def modern(module: str, name: str) -> tuple[str, str]:
    """Protocol 2 spells names as Python 2 did."""
    return _compat_pickle.NAME_MAPPING.get((module, name)) or (
        _compat_pickle.IMPORT_MAPPING.get(module, module),
        name,
    )


def _refusal(what: str, hint: str = "") -> UnpicklingError:
    return UnpicklingError(
        f"load: weights_only=True refuses this file, which {what}\n"
        f"hint: if you trust it, {hint}pass weights_only=False, which lets it run any code"
    )


class _Bounded:
    """Refuses a read past the end before anything is allocated for it."""

    def __init__(self, file: IO[bytes], length: int) -> None:
        self.file, self.left = file, length

    def read(self, count: int) -> bytes:
        if count > self.left:
            raise EOFError
        self.left -= count
        return self.file.read(count)

    def readline(self) -> bytes:
        line = self.file.readline()
        self.left -= len(line)
        if not line.endswith(b"\n"):
            raise EOFError
        return line


class Restricted(pickle._Unpickler):
    """Builds tensors, plain containers and what `add_safe_globals` has allowed."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    metastack: list[list[Any]]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, file: IO[bytes], length: int, resolve: Callable[[Any], Any], **options: Any) -> None:
        super().__init__(_Bounded(file, length), **options)
        self.resolve, self.vouched = resolve, _allowed.by_name()
        self.vouched_ids = set(map(id, self.vouched.values()))
        self.allowance = 8 * length + 1_000_000
        self.nested: dict[int, tuple[int, int, object]] = {}
        self.outside_error: BaseException | None = None

    def load(self) -> Any:
        try:
            return super().load()
        except (UnpicklingError, NotImplementedError, MemoryError, OSError):
            raise
        except Exception as error:
            if error is self.outside_error:
                raise
            cause = "it ends too soon" if isinstance(error, EOFError) else f"{type(error).__name__}: {error}"
            raise UnpicklingError(f"load: the file's pickle is damaged or truncated: {cause}") from error

    def outside(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Calls code whose errors are its own, and no sign of a damaged pickle."""
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            self.outside_error = error
            raise

    def persistent_load(self, pid: Any) -> Any:
        return self.outside(self.resolve, pid)

    def allowed(self, module: str, name: str) -> Any:
        """The object of this name, or None if it is not allowed."""
        if (found := self.vouched.get(f"{module}.{name}", _STANDARD.get(f"{module}.{name}"))) is not None:
            return found
        if not (_names.is_in("torch", module) or _names.is_in("davy", module)):
            return None
        found = _names.find(module, name)
        is_type = isinstance(found, davy.dtype | _LegacyStorage | _TypedTensor)
        return found if is_type or _among(found, _OWN + _MARKERS) or id(found) in self.vouched_ids else None

    def find_class(self, module: str, name: str) -> Any:
        module, name = modern(module, name)
        if (found := self.allowed(module, name)) is not None:
            return found
        if _names.is_in("torch", module) and _names.find(module, name) is None:
            raise UnpicklingError(*_names.missing(module, name).args)
        raise _refusal(f"names {module}.{name}", f"allow that with add_safe_globals([{name}]), or ")

    def is_plain_call(self, function: Any, arguments: tuple[Any, ...]) -> bool:
        """Whether the result is no larger than the arguments, and the call runs nothing of theirs."""
        kinds = tuple(map(type, arguments))
        if _among(function, _SCALARS):
            return all(kind in (int, float, str) for kind in kinds)
        if _among(function, _BYTES):
            is_text = kinds == (str, str) and arguments[1] in ("latin1", "latin-1")
            plain = is_text or kinds in ((), (bytes,))
        elif _among(function, _COLLECTIONS):
            plain = kinds in ((), (list,), (tuple,), (dict,))
            if plain and function is OrderedDict and kinds in ((list,), (tuple,)):
                plain = all(type(pair) in (list, tuple) for pair in arguments[0])
        else:
            return _among(function, _REBUILDERS)
        return plain

    def count_copies(self, sources: tuple[Any, ...]) -> None:
        """One list could be given to `set` many times, so the items that calls may copy have a limit."""
        for source in sources:
            if type(source) in (list, tuple, dict, OrderedDict, Counter, str, bytes):
                self.spend(len(source))
            if type(source) is tuple and len(source) == 2:  # a state of attributes and slots
                self.spend(sum(len(table) for table in source if isinstance(table, dict)))

    def spend(self, items: int) -> None:
        self.allowance -= items
        if self.allowance < 0:
            raise _refusal("copies or hashes far more items than it holds")

    def count_keys(self, keys: Iterable[Any]) -> None:
        """So could one long key be hashed many times."""
        self.spend(sum(self.measured(key)[1] for key in keys))

    def measured(self, value: Any) -> tuple[int, int]:
        """How deep it nests, and the items that it holds. Of a text or a number, 64 bytes are an item."""
        if isinstance(value, _NESTING):
            return self.nested.get(id(value), (1, len(value)))[:2]
        if type(value) is int:
            return 0, value.bit_length() >> 9
        return 0, len(value) >> 6 if type(value) in (str, bytes) else 0

    def call(self, function: Any, arguments: Any) -> Any:
        if type(arguments) is not tuple:
            raise TypeError(f"a call's arguments are a {type(arguments).__name__}")
        if id(function) in self.vouched_ids and not _among(function, _OWN):
            return self.outside(function, *arguments)
        self.count_copies(arguments)
        if function is _utils._rebuild_from_type_v2:
            inner, cls, inner_arguments, state = arguments
            return function(self.call, cls, (inner, inner_arguments), state)
        if not self.is_plain_call(function, arguments):
            name = getattr(function, "__name__", None)
            name = name if isinstance(name, str) else f"a {type(function).__name__}"
            raise _refusal(f"calls {name} in a way that saving never does")
        if arguments and _among(function, _COLLECTIONS):
            in_pairs = function is OrderedDict and type(arguments[0]) is not dict
            self.count_keys((pair[0] for pair in arguments[0]) if in_pairs else arguments[0])
        return self.measure(function(*arguments))

    def create(self, cls: Any, arguments: Any, keywords: Any) -> Any:
        if id(cls) in self.vouched_ids and type(arguments) is tuple and type(keywords) is dict:
            return self.outside(cls.__new__, cls, *arguments, **keywords)
        return self.call(cls, arguments)

    def check_target(self, target: Any, *plain: type) -> None:
        if type(target) not in plain and id(type(target)) not in self.vouched_ids:
            raise _refusal(f"changes a {type(target).__name__}")

    def load_reduce(self) -> None:
        arguments = self.stack.pop()
        self.stack[-1] = self.call(self.stack[-1], arguments)

    def load_newobj(self) -> None:
        arguments = self.stack.pop()
        self.stack[-1] = self.create(self.stack[-1], arguments, {})

    def load_newobj_ex(self) -> None:
        keywords, arguments = self.stack.pop(), self.stack.pop()
        self.stack[-1] = self.create(self.stack[-1], arguments, keywords)

    def load_build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        self.check_target(target, OrderedDict)
        if type(target) is not OrderedDict:
            self.outside(_utils._with_state, target, state)
        elif type(state) is dict and not any(hasattr(OrderedDict, name) for name in state):
            self.count_copies((state,))
            vars(target).update(state)
        else:
            raise _refusal("replaces the methods of an OrderedDict")

    def load_bytearray8(self) -> None:
        self.stack.append(bytearray(self.read(*struct.unpack("<Q", self.read(8)))))

    def refuse_opcode(self) -> None:
        raise _refusal("builds an object in a way that saving never does")

    def measure(self, made: Any) -> Any:
        """Notes what a new tuple or frozen set holds, unless its length says that."""
        if isinstance(made, _NESTING) and any(map(any, inner := [self.measured(item) for item in made])):
            depth, items = 1 + max(depth for depth, _ in inner), len(made) + sum(items for _, items in inner)
            if depth > MAX_TUPLE_DEPTH or items > MAX_TUPLE_ITEMS:
                raise _refusal(f"nests tuples over {MAX_TUPLE_DEPTH} deep or to over {MAX_TUPLE_ITEMS} items")
            self.nested[id(made)] = depth, items, made
        return made


def _guard(
    opcode: bytes,
    *,
    before: Callable[[Restricted], None] | None = None,
    keys: slice | None = None,
    measure: bool = False,
) -> None:
    """`keys` is the part of the stack that the opcode hashes."""
    plain = Restricted.dispatch[opcode[0]]

    def run(self: Restricted) -> None:
        if before:
            before(self)
        if keys:
            self.count_keys(self.stack[keys])
        plain(self)
        if measure:
            self.measure(self.stack[-1])

    Restricted.dispatch[opcode[0]] = run


_DICTS = (dict, OrderedDict, Counter)
_ALL, _PAIRED = slice(None), slice(None, None, 2)
_guard(pickle.APPEND, before=lambda self: self.check_target(self.stack[-2], list))
_guard(pickle.APPENDS, before=lambda self: self.check_target(self.metastack[-1][-1], list))
_guard(pickle.SETITEM, before=lambda self: self.check_target(self.stack[-3], *_DICTS), keys=slice(-2, -1))
_guard(pickle.SETITEMS, before=lambda self: self.check_target(self.metastack[-1][-1], *_DICTS), keys=_PAIRED)
_guard(pickle.ADDITEMS, before=lambda self: self.check_target(self.metastack[-1][-1], set), keys=_ALL)
_guard(pickle.DICT, keys=_PAIRED)
_guard(pickle.FROZENSET, keys=_ALL, measure=True)
for _opcode in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3):
    _guard(_opcode, measure=True)
for _opcode in (pickle.INST, pickle.OBJ, pickle.EXT1, pickle.EXT2, pickle.EXT4):
    Restricted.dispatch[_opcode[0]] = Restricted.refuse_opcode
Restricted.dispatch |= {
    pickle.REDUCE[0]: Restricted.load_reduce,
    pickle.NEWOBJ[0]: Restricted.load_newobj,
    pickle.NEWOBJ_EX[0]: Restricted.load_newobj_ex,
    pickle.BUILD[0]: Restricted.load_build,
    pickle.BYTEARRAY8[0]: Restricted.load_bytearray8,
}
