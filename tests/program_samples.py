"""Calls whose ops have names or fields that those of `samples.py` leave out."""

from samples import ROWS, Definite, N, Sample, T, whole

import davy
import davy.nn.functional as F

IMAGES = T(1, 2, 4, 4)
MODES = ["nearest", "nearest-exact", "bilinear", "inter-area"]
SMOOTH_MODES = ["bilinear", "bicubic", "lanczos"]
TYPES = [davy.bfloat16, davy.float16, davy.complex128, davy.int16, davy.int8, davy.uint8]


def _recurrent(x, weights, mode, **order):
    order = {name: davy.tensor(values) for name, values in order.items()}
    return davy._C.recurrent(x, [], weights, mode, False, 1, 0.0, False, **order)[0]


def _slope_of_root(matrix):
    root = davy.linalg.matrix_sqrth(matrix)
    return davy.autograd.grad(root, matrix, root, create_graph=True)


RARE = {
    "types": Sample(lambda x: (*((x.detach() * 9).to(dtype) for dtype in TYPES), x.detach() * 2j), [ROWS]),
    "channels_last": Sample(
        lambda x: (
            F.max_pool2d(x.contiguous(memory_format=davy.channels_last), 2),
            x.unsqueeze(2).clone(memory_format=davy.channels_last_3d),
        ),
        [IMAGES],
    ),
    "functions": Sample(
        lambda x: (
            x.detach().angle(),
            x.logit(0.2),
            x.clamp(x[0] / 2, x[0]),
            F.gelu(x, approximate="tanh"),
            x.norm(0),
            x.round(decimals=1),
        ),
        [ROWS],
    ),
    "least": Sample(lambda x, at: x.scatter_reduce(1, at, x / 2, "amin"), [ROWS, whole(N, 4)]),
    "categories": Sample(lambda x: x.multinomial(3, replacement=True), [ROWS]),
    "padding": Sample(lambda x: tuple(F.pad(x, [1, 2], mode) for mode in ("circular", "replicate")), [ROWS]),
    "summed_loss": Sample(lambda x, y: F.cross_entropy(x, y, reduction="sum"), [ROWS, whole(N)]),
    "resizing": Sample(lambda x: tuple(F.interpolate(x, (3, 5), mode=mode) for mode in MODES), [IMAGES]),
    "smoothing": Sample(
        lambda x: tuple(F.interpolate(x, (3, 2), mode=mode, antialias=True) for mode in SMOOTH_MODES),
        [IMAGES],
    ),
    "grids": Sample(
        lambda x, grid: (
            F.grid_sample(x, grid * 2, "bicubic", "border", align_corners=True),
            F.grid_sample(x, grid * 2, "nearest", "reflection", align_corners=False),
        ),
        [IMAGES, T(1, 2, 2, 2)],
    ),
    "fixed_divisor": Sample(lambda x: F.avg_pool2d(x, 2, divisor_override=3), [IMAGES]),
    "packed": Sample(lambda x, w: _recurrent(x, w, "LSTM", batch_sizes=[2, 2, 1]), [T(5, 2), [T(8, 2)] * 2]),
    "ragged": Sample(lambda x, w: _recurrent(x, w, "RNN_TANH", offsets=[0, 2, 5]), [T(5, 2), [T(2, 2)] * 2]),
    "full_rank": Sample(lambda a, b: davy.linalg.lstsq(a, b, driver="gels")[0], [T(4, 2), T(4, 1)]),
    "slope_of_root": Sample(_slope_of_root, [Definite(2, 2)]),
    "qr": Sample(
        lambda x: (*davy.linalg.qr(x, "complete"), davy.linalg.qr(x, "r")[1]), [T(3, 2, learns=False)]
    ),
    "unitary": Sample(lambda x: davy.fft.rfft(x, norm="ortho"), [ROWS]),
}
