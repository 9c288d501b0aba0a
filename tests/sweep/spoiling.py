"""Values for each kind of parameter: plausible ones, and ones that an op is unlikely to expect."""

import math

from arrays import DTYPES

import davy
from sweep.operands import FILLS, LARGEST, LAYOUTS, MEMORIES, VAST, Array, Source

SMALL = [-3, -2, -1, -1, 0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5]
ODD = [-65, -64, -9, -5, -4, 6, 7, 8, 9, 16, 17, 31, 33, 63, 64, 65]
LARGE = [127, 128, 200, 255, 256, 300, 1100, 40_000, 2**24, 2**26, 2**28]
VAST_SIZES = [VAST, VAST + 1, 2**32, 2**32 + 1, 2**34, 2**60, 2**61, 2**62, 2**62 + 1, LARGEST - 1, LARGEST]
VAST_INTEGERS = [*VAST_SIZES, LARGEST, -VAST - 2, -(2**62), -LARGEST, -LARGEST - 1, -LARGEST - 1]
FLOATS = [0.0, -0.0, 0.1, 0.5, 1.0, 1.5, 2.0, 3.0, -0.5, -1.0, -2.0]
EXTREME_FLOATS = [math.nan, math.inf, -math.inf, 1e18, 2.0**63, -1e19, 1e39, 1e308, -1e308, 1e-30, 5e-324]
SIZES = [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7]

WORDS = {
    "reduction": "none mean sum batchmean",
    "reduce": "sum prod mean amax amin add multiply max min",
    "mode": "constant reflect replicate circular nearest nearest-exact linear bilinear bicubic trilinear "
    "area lanczos sum mean max reduced complete r LSTM GRU RNN_TANH RNN_RELU",
    "padding": "same valid",
    "padding_mode": "zeros border reflection",
    "pad_mode": "constant reflect replicate circular",
    "rounding_mode": "floor trunc",
    "indexing": "ij xy",
    "interpolation": "linear lower higher midpoint nearest",
    "norm": "forward backward ortho",
    "driver": "gels gelsy gelsd gelss",
    "kind": "sum mean sqrt max first last",
    "side": "left right",
    "UPLO": "L U",
    "approximate": "none tanh",
    "p": "fro nuc",
    "ord": "fro nuc",
    "compute_mode": "use_mm_for_euclid_dist donot_use_mm_for_euclid_dist",
    "equation": "ij,jk ii,ii->i ...,... i...,...j->... ij,ij-> ab,cd->dcba ->, ij->ijj ...a,a...->a... iij,k",
    "spec": "d .3f >9 s",
}
WORDS = {name: words.split() for name, words in WORDS.items()}
ALL_WORDS = ["", " ", "\0", "é…", "\ud800", "x" * 300, *(word for each in WORDS.values() for word in each)]


def _sources(text):
    return [Source(part.strip()) for line in text.strip().splitlines() for part in line.split(";")]


DATA = _sources("""
    []; [[]]; [[], []]; [[1, 2], [3]]; [[1], 2]; [1, [2]]; [[], 1]; [1.5, True, 2j]; [2**63]; [-2**63, 0.5]
    [1e39, math.nan]; [None]; ['a']; [[0, 1], (1, 0)]; [True, False, True]; range(3); range(0)
    nested(63); nested(64); nested(65); nested(100_000); nested(64, []); containing_itself()
    Liar(3); doubled(3, 1); [davy.ones(2), davy.ones(3)]
    [davy.ones(2), [1, 2]]; [davy.ones(()), 1]
    [davy.ones(2, device='meta')]; [np.ones(2), np.ones(2, 'int8')]; np.ones((3, 4))[::-1, ::-2]; np.ones(0)
    np.arange(4); np.ones(4, '>f4'); np.ones(4, 'uint64'); np.array([None]); np.array(['a']); np.float16(2)
    np.longdouble(1); np.zeros(17, 'uint8')[1:].view('float64'); np.array(1)
    np.ones((1,) * 64); np.ones(3, 'i1,f4')['f1']; np.full(4, 7, 'uint8').view(bool)
    b''; b'abcdefgh'; bytearray(16); memoryview(bytes(16))[::2]; memoryview(bytearray(17))[1:]
    davy.UntypedStorage(7); davy.FloatStorage(12)
""")
VAST_DATA = _sources("""
    range(2**62); [range(2**40)] * 2; Liar(2**62); doubled(40, 1.0); doubled(60, [])
    [davy.ones(1).expand(2**40)]; [davy.empty(2**62, 0)] * 2; davy.UntypedStorage(2**62, device='meta')
    np.broadcast_to(1.0, (2**40,)); np.empty((2**40, 0))
""")
DATA += VAST_DATA
JUNK = [
    *[
        None,
        None,
        True,
        1,
        0.5,
        1j,
        "",
        "mean",
        [],
        (),
        [None],
        [0.5],
        [[1]],
        2**63,
        -(2**63) - 1,
        2**64,
        10**400,
    ],
    *_sources(
        "...; object(); {}; slice(None); davy.float32; np.int64(1); np.float32(0.5); davy.Size([2]); len"
    ),
    *[Array(()), Array((), "int64"), Array((1,), "bool"), Array((2,), "int64"), Array((), memory="meta")],
]


def integer(rng):
    share = rng.random()
    return rng.choice(
        SMALL if share < 0.5 else ODD if share < 0.62 else LARGE if share < 0.63 else VAST_INTEGERS
    )


def real(rng):
    return rng.choice(rng.choice((FLOATS, EXTREME_FLOATS))) if rng.random() < 0.85 else integer(rng)


def number(rng):
    if rng.random() < 0.15:
        return rng.choice((True, False, 1j, complex(math.nan, math.inf), complex(1e39, 0)))
    return rng.choice((integer, real))(rng)


def vast_size(rng, others):
    """A size that leaves no tensor with `others` further elements beyond 63 bits."""
    return min(rng.choice(VAST_SIZES), LARGEST // max(others, 1))


def any_shape(rng):
    return tuple(rng.choices(SIZES, k=rng.choice((0, 1, 1, 2, 2, 2, 3, 3, 4, 5))))


def any_array(rng):
    dtype = rng.choice(DTYPES if rng.random() < 0.5 else ("float32", "int64"))
    array = Array(any_shape(rng), dtype, rng.choice(FILLS) if rng.random() < 0.4 else ("between", 0, 3))
    return spoil_array(rng, array) if rng.random() < 0.3 else array


def _reshaped(rng, shape):
    shape, at = list(shape), rng.randrange(len(shape) or 1)
    match rng.randrange(9):
        case 0:
            return ()
        case 1:
            del shape[at : at + 1]
        case 2:
            shape.insert(rng.randint(0, len(shape)), rng.choice((0, 1, 1, 2)))
        case 3:
            shape[at : at + 1] = [0]
        case 4:
            shape[at : at + 1] = [rng.choice(SIZES)]
        case 5:
            rng.shuffle(shape)
        case 6:
            at = rng.choice((0, len(shape)))
            shape[at:at] = [1] * (rng.choice((62, 63, 64, 64)) - len(shape))
        case 7:
            return any_shape(rng)
        case _:
            shape += [1] * (2 - len(shape))
            empty, vast = rng.sample(range(len(shape)), 2)
            shape[empty], shape[vast] = int(rng.random() < 0.06), 1
            shape[vast] = vast_size(rng, Array(shape).span)
    return tuple(shape)


def spoil_array(rng, array):
    share = rng.random()
    if share < 0.42:
        return array._replace(shape=_reshaped(rng, array.shape))
    if share < 0.57:
        return array._replace(dtype=rng.choice(DTYPES))
    if share < 0.8:
        return array._replace(fill=rng.choice(FILLS))
    if share < 0.94:
        return array._replace(layout=rng.choice(LAYOUTS))
    return array._replace(memory=rng.choice(("meta", *MEMORIES)))


def _spoil_list(rng, items, spoil_item):
    items = list(items) if type(items) in (list, tuple) else [items] * rng.randint(1, 3)
    match rng.randrange(10) if items else 0:
        case 0:
            items.append(spoil_item(items[-1] if items else None))
        case 1:
            del items[rng.randrange(len(items))]
        case 2:
            items = items[:1] * rng.choice((0, 0, 2, 3, 6, 64, 65))
        case 3:
            items = [spoil_item(items[0])] * len(items)
        case 4:
            items = [spoil_item(item) for item in items[:6]]
        case _:
            at = rng.randrange(len(items))
            items[at] = spoil_item(items[at])
    return items


def _index(rng):
    match rng.randrange(10):
        case 0 | 1:
            return integer(rng)
        case 2 | 3 | 4:
            return slice(*(None if rng.random() < 0.5 else integer(rng) for _ in range(3)))
        case 5:
            return rng.choice((None, None, ..., True, False))
        case 6:
            return rng.choice(DATA) if rng.random() < 0.3 else [integer(rng) for _ in range(rng.randrange(3))]
    shape = rng.choice(((), (1,), (2,), (3,), (4,), (3, 4), (2, 1), (0,)))
    array = Array(shape, rng.choice(("int64", "int64", "int32", "bool", "uint8")), ("between", 0, 2))
    return spoil_array(rng, array) if rng.random() < 0.4 else array


def _subscript(rng):
    if rng.random() < 0.04:
        return (rng.choice((None, True, 0)),) * rng.choice((62, 63, 64, 65, 300))
    return (
        _index(rng)
        if rng.random() < 0.4
        else tuple(_index(rng) for _ in range(rng.choice((0, 1, 2, 2, 2, 3))))
    )


def spoil(rng, param, value):
    """Another value of the parameter's kind, near `value` if there is one."""

    def tensor(value):
        return spoil_array(rng, value) if type(value) is Array else any_array(rng)

    match param.kind:
        case "Tensor":
            return tensor(value)
        case "Tensor | Number":
            return tensor(value) if rng.random() < 0.6 else number(rng)
        case "Sequence[Tensor]":
            return _spoil_list(rng, any_array(rng) if value is None else value, tensor)
        case "int":
            return integer(rng)
        case "float":
            return real(rng)
        case "Number":
            return number(rng)
        case "int | Sequence[int]" | "int | Sequence[int | None]" if rng.random() < 0.35:
            return integer(rng)
        case "Sequence[int]" | "int | Sequence[int]" | "int | Sequence[int | None]":
            return _spoil_list(rng, 1 if value is None else value, lambda _: integer(rng))
        case "Sequence[float]":
            return _spoil_list(rng, 1.0 if value is None else value, lambda _: real(rng))
        case "str" if rng.random() < 0.2:
            return rng.choice(ALL_WORDS)
        case "device | str":
            return rng.choice(
                ("cpu", "meta", "meta", "cpu:0", "cpu:-1", "meta:99999999999999999999", "", "cpu:")
            )
        case "subscript":
            return _subscript(rng)
        case "data":
            return rng.choice(DATA) if rng.random() < 0.8 else rng.choice((number, any_array))(rng)
        case "anything":
            draw = rng.choice((number, integer, any_array, any_array, None))
            return draw(rng) if draw else rng.choice(JUNK + DATA)
    return plausible(rng, param, None)


def plausible(rng, param, like):
    """A value that an op might well accept beside the tensor `like`."""
    match param.kind:
        case "Tensor" | "Tensor | Number":
            if like is None:
                return any_array(rng)
            shape = rng.choice((like.shape, like.shape, like.shape[:1], like.shape[1:2], like.shape[-1:]))
            return Array(shape, "bool" if "mask" in param.name else like.dtype)
        case "int" | "int | Sequence[int]" | "int | Sequence[int | None]":
            return rng.choice((0, 1, 1, 2, -1))
        case "Sequence[int]":
            return [rng.choice((1, 2, 3))] * rng.randint(1, 2)
        case "float" | "Number":
            return rng.choice((0, 0.25, 0.5, 1, 2))
        case "bool":
            return rng.random() < 0.5
        case "str":
            return rng.choice(WORDS.get(param.name, ALL_WORDS))
        case "dtype":
            return getattr(davy, rng.choice(DTYPES))
        case "device | str":
            return rng.choice(("cpu", "meta"))
        case "layout":
            return davy.strided
        case "memory_format":
            return getattr(
                davy,
                rng.choice(("channels_last", "channels_last_3d", "contiguous_format", "preserve_format")),
            )
        case "Generator":
            return Source("davy.Generator()")
        case "function":
            return Source(rng.choice(("lambda *xs: xs[0]", "lambda *xs: None", "lambda *xs: 2**70")))
    return spoil(rng, param, None)
