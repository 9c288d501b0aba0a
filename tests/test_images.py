"""Resizing, warping, patches, shuffles and the rarer poolings, against PyTorch."""

import itertools

import pytest
from oracle import FLOATS, check, check_raises, values

import davy
import davy.nn.functional as F

MODES = {
    1: ["nearest", "nearest-exact", "linear", "area"],
    2: ["nearest", "nearest-exact", "bilinear", "bicubic", "area"],
    3: ["nearest", "nearest-exact", "trilinear"],
}
SMOOTH = ["bilinear", "bicubic", "lanczos"]


def call(name, *args, **kwargs):
    return lambda lib, *tensors: getattr(lib.nn.functional, name)(*tensors, *args, **kwargs)


@pytest.mark.parametrize(("rank", "mode"), [(rank, mode) for rank in MODES for mode in MODES[rank]])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_interpolate(rank, mode, dtype):
    x = values(2, 3, *(5, 11, 19)[-rank:], dtype=dtype)
    corners = [True, False] if "linear" in mode or "cubic" in mode else [None]
    amounts = [dict(size=size) for size in (1, (3, 20, 7)[-rank:], (7, 4, 41)[-rank:], (5, 11, 9)[-rank:])]
    amounts += [dict(scale_factor=factor) for factor in (2, 0.5, 1.7, 0.6)]
    for amount, aligned in itertools.product(
        [*amounts, dict(scale_factor=1.3, recompute_scale_factor=True)], corners
    ):
        check(call("interpolate", mode=mode, align_corners=aligned, **amount), x, order=2)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_nearest_picks_pytorchs_element_at_every_size(mode, dtype):
    def program(lib):
        rows = [lib.arange(n).to(getattr(lib, dtype)).view(1, 1, 1, n) for n in range(1, 46, 3)]
        sizes = itertools.product(rows, (1, 130), range(1, 100, 7))
        resized = [lib.nn.functional.interpolate(row, size, mode=mode) for row, *size in sizes]
        resized += [
            lib.nn.functional.interpolate(row, None, (h, w), mode)
            for row in rows
            for h in (1, 130)
            for w in (1.1, 2.19)
        ]
        return lib.cat([row[0, 0, 0] for row in resized])

    check(program)


@pytest.mark.parametrize("mode", SMOOTH)
@pytest.mark.parametrize(
    "amount", [((4, 9), None), ((30, 5), None), ((17, 50), None), (None, 0.37), (1, None)]
)
def test_antialias(mode, amount):
    check(call("interpolate", *amount, mode, antialias=True), values(2, 2, 17, 40), order=2)
    check(
        call("interpolate", *amount, mode, mode != "lanczos", antialias=True),
        values(1, 2, 17, 40, dtype="float32"),
    )


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [*itertools.product(SMOOTH, [True]), *itertools.product([*SMOOTH[:2], "inter-area"], [False])],
)
def test_bytes_give_pytorchs_pixels(mode, antialias):
    pixels = values(2, 45, 70, 3, dtype="uint8", high=256)
    for size in [(13, 17), (64, 100), (45, 33), (2, 90)]:
        resize = call("interpolate", size, mode=mode, antialias=antialias)
        check(lambda lib, x, resize=resize: resize(lib, x.permute(0, 3, 1, 2)), pixels)


@pytest.mark.parametrize(
    "amount", [((4, 9), None), ((30, 5), None), ((22, 26), None), (None, 0.45), (None, 1.7)]
)
def test_inter_area(amount):
    check(call("interpolate", *amount, "inter-area"), values(2, 2, 11, 13, dtype="float32"), order=0)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [True, False])
def test_grid_sample(rank, mode, padding, aligned):
    grid = values(2, *(3, 9, 30)[-rank:], rank, low=-3.5, high=3.5)
    for sizes in [(3, 4, 5), (2, 1, 3)]:
        check(call("grid_sample", mode, padding, aligned), values(2, 18, *sizes[-rank:]), grid)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_grid_sample_has_second_derivatives(mode):
    inputs = [
        davy.from_numpy(x).requires_grad_()
        for x in (values(1, 2, 4, 5), values(1, 3, 3, 2, low=-1.2, high=1.2))
    ]
    steps = [davy.from_numpy(values(*x.shape, seed=1)) for x in inputs]

    def gradients(*inputs):
        return davy.autograd.grad(
            F.grid_sample(*inputs, mode, "reflection").square().sum(), inputs, create_graph=True
        )

    ahead, behind = (
        gradients(*(x + h * step for x, step in zip(inputs, steps, strict=True))) for h in (1e-6, -1e-6)
    )
    for exact, a, b in zip(davy.autograd.grad(gradients(*inputs), inputs, steps), ahead, behind, strict=True):
        assert davy.allclose(exact, (a - b) / 2e-6, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "padding"), [("bilinear", "zeros"), ("bilinear", "border"), ("nearest", "zeros")]
)
def test_grid_sample_at_edges_and_wild_points(mode, padding):
    x, sample = values(1, 1, 4, 5), call("grid_sample", mode, padding, True)
    check(sample, x, [[[[-1.0, 1.0], [1.0, 0.0], [0.25, 0.0]]]])
    check(sample, x, [[[[davy.nan, 0.0], [davy.inf, 0.0], [1e30, -1e300]]]], order=0)


@pytest.mark.parametrize("size", [(2, 1, 4, 5), (2, 3, 1, 2), (2, 1, 3, 4, 2)])
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.filterwarnings("ignore:Since version")
def test_affine_grid(size, aligned):
    check(call("affine_grid", size, aligned), values(2, len(size) - 2, len(size) - 1), order=2)


@pytest.mark.parametrize("window", [(2,), ((2, 3), (2, 1), (1, 4), (1, 2)), (3, 1, 1, 3), (7, 1, 3, 2)])
@pytest.mark.parametrize("dtype", ["float64", "complex64", "bool"])
@pytest.mark.parametrize("batch", [(), (2,), (0,)])
def test_unfold_and_fold(window, dtype, batch):
    def program(lib, x):
        columns = lib.nn.functional.unfold(x.mT, *window)
        return columns, lib.nn.functional.fold(columns, (5, 6), *window)

    check(program, values(*batch, 2, 6, 5, dtype=dtype), order=2)


@pytest.mark.parametrize("name", ["pixel_shuffle", "pixel_unshuffle", "channel_shuffle"])
@pytest.mark.parametrize("factor", [1, 2])
def test_shuffles_copy(name, factor):
    def program(lib, x):
        return getattr(lib, name)(x.mT, factor).mul_(2), x

    check(program, values(2, 8, 4, 6), order=2)
    check(program, values(8, 4, 6, dtype="int8"))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_unpooling_and_power_pooling(rank, batch):
    x = values(*batch, 2, *(5, 6, 7)[-rank:])

    def unpool(lib, x):
        maxima, indices = call(f"max_pool{rank}d", 2, return_indices=True)(lib, x)
        sized = call(f"max_unpool{rank}d", 2, output_size=x.shape[-rank:])(lib, maxima, indices)
        return sized, call(f"max_unpool{rank}d", 4, 2)(lib, maxima, indices)

    check(unpool, x, order=2)
    for p in (2, 1, 1.5, davy.inf, -davy.inf):
        check(call(f"lp_pool{rank}d", p, 3, 2, True), abs(x) if p == 1.5 else x, order=2)
    check(call(f"lp_pool{rank}d", 2, 2), x * 0)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fractional_pooling_draws_pytorchs_windows(rank, batch, dtype):
    x = values(*batch, 2, *(9, 14, 20)[-rank:], dtype=dtype)
    check(call(f"fractional_max_pool{rank}d", 2, (4, 6, 8)[-rank:], return_indices=True), x, order=2)
    check(call(f"fractional_max_pool{rank}d", (1, 3, 2)[-rank:], output_ratio=(0.4,) * rank), x)
    check(call(f"fractional_max_pool{rank}d", 2, 1), x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("batch", [0, 2])
def test_strided_and_empty_inputs_of_each_type(dtype, batch):
    def program(lib, x):
        f, x = lib.nn.functional, x.to(getattr(lib, dtype)).permute(0, 3, 1, 2)
        return (
            f.interpolate(x, (7, 3)),
            f.interpolate(x, (7, 3), mode="bilinear"),
            f.grid_sample(
                x.to(lib.promote_types(x.dtype, lib.float32)),
                x[:, :2].movedim(1, 3).to(lib.promote_types(x.dtype, lib.float32)),
                align_corners=True,
            ),
            f.fold(f.unfold(x, 2), 5, 2),
            f.local_response_norm(x.float(), 2, 0.5),
            f.lp_pool2d(x, 2, 2),
        )

    check(program, values(batch, 5, 5, 4), tolerance=3e-2 if "16" in dtype else 2e-5)


def test_channels_stay_last():
    def program(lib, x):
        f, x = lib.nn.functional, x.permute(0, 3, 1, 2)
        results = (
            f.interpolate(x, 3),
            f.interpolate(x, 3, mode="bilinear"),
            f.pixel_shuffle(x, 2),
            f.channel_shuffle(x, 2),
        )
        return [result.stride() for result in results]

    check(program, values(2, 5, 5, 8), order=0)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("interpolate(x)", "one of"),
        ("interpolate(x, 2, 2.0)", "one of"),
        ("interpolate(x, (2,))", "2 new sizes"),
        ("interpolate(x, (2.0, 2.0))", "size"),
        ("interpolate(x, 0)", "positive"),
        ("interpolate(x, scale_factor=-1.0)", "-1"),
        ("interpolate(x, 2, align_corners=False)", "align_corners"),
        ("interpolate(x, 2, mode='linear')", "3 dimensions"),
        ("interpolate(x, 2, mode='cubic')", "cubic"),
        ("interpolate(x, 2, mode='lanczos')", "antialias"),
        ("interpolate(x, 2, antialias=True)", "antialias"),
        ("interpolate(x, 2**40)", "overflow"),
        ("interpolate(x[:, :, :0], 2)", "empty"),
        ("interpolate(x[0, 0], 2)", "shape"),
        ("interpolate(x.long(), 2)", "int64"),
        ("grid_sample(x, x, align_corners=True)", "grid"),
        ("grid_sample(x, x[..., :2].float(), align_corners=True)", "float32"),
        ("grid_sample(x, x[..., :2], 'cubic')", "cubic"),
        ("affine_grid(x[0], (2, 1, 3, 3), True)", "theta"),
        ("unfold(x, 7)", "does not fit"),
        ("unfold(x, 2, stride=0)", "stride"),
        ("unfold(x.long(), 2)", "int64"),
        ("fold(x[0], 3, 2)", "4 columns"),
        ("pixel_shuffle(x, 2)", "multiple of 4"),
        ("pixel_unshuffle(x, 0)", "positive"),
        ("channel_shuffle(x, 3)", "multiple of 3"),
        ("max_unpool2d(x, x.long() + 99, 2)", "index"),
        ("max_unpool2d(x, x.long(), 2, output_size=(20, 20))", "20"),
        ("lp_pool2d(x, 0, 2)", "zero"),
        ("fractional_max_pool2d(x, 2)", "output_size"),
        ("fractional_max_pool2d(x, 2, 4)", "fit"),
        ("local_response_norm(x[0, 0], 2)", "3 or more"),
    ],
)
def test_bad_arguments(text, word):
    check_raises(
        lambda lib, x: eval(text, {**vars(lib.nn.functional), "x": x}), values(1, 2, 4, 5), match=word
    )
