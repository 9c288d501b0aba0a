"""Turns a seed and a number into a call: a valid one that is then spoiled, or a wholly random one."""

import functools
import random
from dataclasses import dataclass

from arrays import DTYPES
from samples import Definite, N, T

import davy
from sweep import spoiling
from sweep.operands import FILLS, LARGEST, LAYOUTS, VAST, Array, Source
from sweep.targets import Target

MODES = ["eager"] * 86 + ["compile"] * 9 + ["autocast"] * 2 + ["no_grad"] * 2 + ["inference_mode"]
# These ask for so many rounds of work, so a vast value would be no hang.
COUNTS_OF_ROUNDS = {"niter"}


@dataclass
class Call:
    target: Target
    arguments: dict
    mode: str = "eager"
    # How many times the results are differentiated.
    order: int = 0
    # Whether an argument is not even of its parameter's type.
    has_junk: bool = False

    def __str__(self):
        arguments = ", ".join(f"{name}={value!r:.400}" for name, value in self.arguments.items())
        return f"{self.target.name}({arguments}) [{self.mode}, {self.order} backward]"

    def items(self):
        """The arguments, with lists taken apart."""
        for value in self.arguments.values():
            yield from value if type(value) in (list, tuple) else (value,)

    def arrays(self):
        return [item for item in self.items() if type(item) is Array]

    def change(self, function, kind=Array):
        def changed(value):
            if type(value) in (list, tuple):
                return type(value)(map(changed, value))
            return function(value) if type(value) is kind else value

        self.arguments = {name: changed(value) for name, value in self.arguments.items()}


def _described(value, n):
    """A value of `samples`, at the size `n`."""
    if isinstance(value, list):
        return [_described(item, n) for item in value]
    if isinstance(value, T):
        fill = ("definite",) if isinstance(value, Definite) else ("between", *value.bounds.values())
        shape = tuple(n if size == N else size for size in value.shape)
        return Array(shape, value.dtype, fill, learns=value.learns)
    if isinstance(value, davy.Tensor):
        return Array(tuple(value.shape), "int64", ("listed", tuple(value.tolist())))
    return _described(value(n), n) if callable(value) else value


@functools.lru_cache(8192)
def _valid(target, n):
    return {param.name: _described(param.valid, n) for param in target.params if param.valid is not None}


def _replace_size(rng, call, old, new):
    """Changes one size wherever it occurs, so that the operands still fit each other."""
    call.change(lambda x: x._replace(shape=tuple(new if size == old else size for size in x.shape)))
    if old > 2 and rng.random() < 0.7:
        call.change(lambda size: new if size == old else size, int)


def _sizes(call):
    return sorted({size for array in call.arrays() for size in array.shape}) or [3]


def _resize(rng, call):
    _replace_size(rng, call, rng.choice(_sizes(call)), rng.choice((0, 0, 0, 1, 1, 2, 5, 8, 9, 17, 33)))


def _size_for(call, old, elements):
    """What `old` must become for the largest operand to have about so many elements."""

    def root(array):
        count = array.shape.count(old)
        return (elements * max(old, 1) ** count / array.span) ** (1 / count)

    return int(min((root(array) for array in call.arrays() if old in array.shape), default=elements))


def _enlarge(rng, call):
    """Past the size of a tile, or past that from which threads share the work."""
    old = rng.choice(_sizes(call))
    elements = rng.choices((300, 1100, 4400, 40_000, 140_000), (30, 55, 7, 7, 1))[0]
    _replace_size(rng, call, old, _size_for(call, old, elements) + 1)


def _make_vast(rng, call, old, width=1):
    most = _size_for(call, old, LARGEST // width)
    _replace_size(rng, call, old, min(rng.choice(spoiling.VAST_SIZES), most - most // 1000))


def _hollow(rng, call):
    """No elements, but a vast size: a loop over that would never end."""
    sizes = _sizes(call)
    if len(sizes) > 1 and rng.random() < 0.6:
        empty, vast = rng.sample(sizes, 2)
        _replace_size(rng, call, empty, 0)
        return _make_vast(rng, call, vast)
    arrays = call.arrays()
    if not arrays:
        return None
    first, rank = arrays[0], len(arrays[0].shape)
    shape = list(first.shape) if rank > 1 and rng.random() < 0.7 else [1, 1, *first.shape]
    empty, vast = rng.sample(range(len(shape) if len(shape) == rank else 2), 2)
    shape[empty], shape[vast] = 0, 1
    shape[vast] = spoiling.vast_size(rng, Array(shape).span)
    return call.change(lambda x: x._replace(shape=tuple(shape)) if x.shape == first.shape else x)


def _expand(rng, call):
    """Many elements in little memory. At times the result fits under the cap, but a work space may not."""
    old = rng.choice(_sizes(call))
    if rng.random() < 0.1:
        return _replace_size(rng, call, old, _size_for(call, old, 2**27) + 1)
    return _make_vast(rng, call, old)


def _to_meta(rng, call):
    call.change(lambda x: x._replace(memory="meta"))
    if rng.random() < 0.4:
        _make_vast(rng, call, rng.choice(_sizes(call)), width=rng.choice((4, 16)))


def _retype(rng, call):
    dtype = rng.choice(DTYPES)
    old = "float32" if rng.random() < 0.9 else "int64"
    call.change(lambda x: x._replace(dtype=dtype) if x.dtype == old else x)


def _rearrange(rng, call):
    layout = rng.choice([*LAYOUTS, "channels_last"])
    call.change(lambda x: x._replace(layout=layout))


def _refill(rng, call):
    fill = rng.choice(FILLS)
    call.change(lambda x: x._replace(fill=fill) if x.dtype != "int64" else x)


def _change_rank(rng, call):
    rank = max((len(array.shape) for array in call.arrays()), default=0)
    added = rng.choice(((2,), (1,), (0,), (2, 3), (1,) * (63 - rank), (1,) * (64 - rank), None, None))

    def change(array):
        shape = array.shape[1:] if added is None else added + array.shape
        return array._replace(shape=shape) if len(array.shape) == rank else array

    call.change(change)


def _alias(rng, call):
    if arrays := call.arrays():
        first, same = rng.choice(arrays), rng.random() < 0.4
        layouts = ("contiguous", "reversed", "shifted", "gaps")

        def share(array):
            if array.shape != first.shape and rng.random() < 0.7:
                return array
            return (
                first._replace(memory="same")
                if same
                else first._replace(memory="shared", layout=rng.choice(layouts))
            )

        call.change(share)


def _spoil_one(rng, call):
    if call.target.params:
        params = call.target.params
        param = rng.choice(params)
        # Flags and options are many and harmless, so they get a second draw.
        if param.name not in call.arguments and param.kind not in ("int", "int | Sequence[int]", "float"):
            param = rng.choice(params)
        call.arguments[param.name] = spoiling.spoil(rng, param, call.arguments.get(param.name))


def _spoil_together(rng, call):
    """A vast window is refused unless the padding is vast too, and so on."""
    vast = rng.choice(spoiling.VAST_SIZES)
    for param in call.target.params:
        if "int" in param.kind and "dim" not in param.name and param.name != "groups" and rng.random() < 0.7:
            old, new = call.arguments.get(param.name), rng.choice((vast, vast, max(vast // 2, VAST)))
            call.arguments[param.name] = [new] * len(old) if type(old) is list else new


def _add_junk(rng, call):
    if call.target.params:
        call.has_junk = True
        junk = spoiling.JUNK if rng.random() < 0.8 else spoiling.DATA
        call.arguments[rng.choice(call.target.params).name] = rng.choice(junk)


SPOILERS = {
    _spoil_one: 510,
    _spoil_together: 30,
    _retype: 85,
    _resize: 70,
    _hollow: 70,
    _rearrange: 45,
    _to_meta: 40,
    _change_rank: 35,
    _refill: 30,
    _enlarge: 30,
    _alias: 25,
    _add_junk: 20,
    _expand: 6,
}
_SPOILERS = [spoiler for spoiler, weight in SPOILERS.items() for _ in range(weight)]


def _add_out(rng, call):
    like = (call.arrays() or [Array((3, 4))])[0]

    def out(dtype):
        array = rng.choice((like, like, Array((0,), like.dtype)))._replace(dtype=dtype, learns=False)
        return spoiling.spoil_array(rng, array) if rng.random() < 0.3 else array

    dtypes = [like.dtype, *(rng.choice((like.dtype, "int64", "int32")) for _ in range(call.target.outs - 1))]
    call.arguments["out"] = tuple(map(out, dtypes)) if len(dtypes) > 1 else out(like.dtype)


def draw(targets, seed, number):
    rng = random.Random(seed << 40 | number)
    target = rng.choices(targets.all, cum_weights=targets.weights)[0]
    call = Call(target, {}, rng.choice(MODES), rng.choice((0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2)))
    if rng.random() < 0.06:
        for param in target.params:
            if param.required or rng.random() < 0.3:
                call.arguments[param.name] = spoiling.spoil(rng, param, None)
    else:
        call.arguments = dict(_valid(target, rng.choice((3, 3, 3, 1, 2, 5, 5, 6, 7))))
        like = (call.arrays() or [None])[0]
        for param in target.params:
            is_choice = param.kind in ("bool", "str")
            if param.name not in call.arguments or is_choice:
                chance = 0.4 if is_choice else 0.12
                if rng.random() < chance or (param.required and param.name not in call.arguments):
                    call.arguments[param.name] = spoiling.plausible(rng, param, like)
        for _ in range(rng.choice((1, 1, 1, 2, 2, 3))):
            rng.choice(_SPOILERS)(rng, call)
    if target.outs and rng.random() < 0.12:
        _add_out(rng, call)
        call.order = 0
        if rng.random() < 0.2:
            _alias(rng, call)
    for name in COUNTS_OF_ROUNDS & call.arguments.keys():
        if type(call.arguments[name]) in (int, float, Source) and call.arguments[name] not in range(9):
            call.arguments[name] = -1
    return call
