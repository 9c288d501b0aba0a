"""Fourier transforms against PyTorch."""

import pytest
from oracle import check, check_meta, check_raises, values

FAMILIES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
each_family = pytest.mark.parametrize("family", FAMILIES)


def types_of(family):
    return ["float32", "float64"] + ["complex64", "complex128"] * (family not in ("rfft", "ihfft"))


def call(name, *args, **kwargs):
    return lambda torch, x: getattr(torch.fft, name)(x, *args, **kwargs)


@each_family
def test_every_kind_of_length(family):
    lengths = [*range(1, 14), 64, 97, 210, 1021, 2048]
    for dtype in types_of(family):
        check(lambda torch, x: [call(family, n)(torch, x) for n in lengths], values(2, 100, dtype=dtype))


@each_family
@pytest.mark.parametrize("norm", [None, "forward", "ortho"])
def test_dimensions_sizes_and_norms(family, norm):
    programs = [
        call(family, dim=0, norm=norm),
        call(family, 5, 1, norm),
        call(family + "2", norm=norm),
        call(family + "2", (3, 8), (2, 0), norm),
        call(family + "n", norm=norm),
        call(family + "n", (6, -1), norm=norm),
    ]
    for program in programs:
        check(program, values(3, 4, 19, dtype=types_of(family)[-1]), order=2)
        check(lambda torch, x: program(torch, x.permute(2, 0, 1)[::2]), values(3, 4, 5), order=2)  # noqa: B023
        check_meta(program, values(3, 4, 5))


@each_family
def test_integers_and_empty_batches(family):
    for x in [values(3, 4, dtype="int64"), values(5, dtype="bool"), values(0, 4)]:
        check(call(family), x)


def test_many_lines():
    check(lambda torch, x: torch.fft.irfft2(torch.fft.rfft2(x).conj()), values(40, 30, 64), order=0)


def test_frequencies():
    for n in (0, 1, 6, 7):
        check(lambda torch: (torch.fft.fftfreq(n, 0.3), torch.fft.rfftfreq(n, dtype=torch.float64)))  # noqa: B023
    for name in ("fftshift", "ifftshift"):
        check(call(name), values(3, 4, 1))
        check(call(name, -2), values(5, 2, dtype="int64"))


@pytest.mark.parametrize(
    ("message", "program"),
    [
        ("at least one point", call("fft", 0)),
        ("at least one point", lambda torch, x: torch.fft.irfft(x[:, :1])),
        ("norm", call("fft", norm="unit")),
        ("must differ", call("fftn", dim=(0, -2))),
        ("3 sizes", call("fftn", (1, 2, 3))),
        ("no dimensions", lambda torch, x: torch.fft.fft(x[0, 0])),
        ("must be real", lambda torch, x: torch.fft.rfft(x * 1j)),
        ("float16", lambda torch, x: torch.fft.fft(x.half())),
        ("return_complex", lambda torch, x: x.stft(4)),
        ("window must have shape", lambda torch, x: x.stft(4, window=x[0, :3], return_complex=True)),
        ("must be complex", lambda torch, x: x.istft(4)),
        ("overlap", lambda torch, x: (x * 1j).istft(4, window=x.new_zeros(4))),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_refusals(message, program):
    check_raises(program, values(3, 6), match=message)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("options", [{}, {"center": False}, {"normalized": True, "onesided": False}])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_short_time_transform_and_its_inverse(options, dtype):
    def program(torch, x, window):
        settings = {"n_fft": 9, "hop_length": 2, "win_length": len(window), "window": window, **options}
        spectra = torch.stft(x, **settings, return_complex=True)
        inverses = [
            (spectra * spectra).istft(**settings, length=n, return_complex=x.is_complex())
            for n in (None, 12, 40)
        ]
        return spectra, *inverses

    for shape in [(2, 30), (25,)]:
        window = values(9, dtype=dtype, low=0.5, high=2)
        check(
            program,
            values(*shape, dtype=dtype),
            window,
            order=2,
            tolerance=1e-3 if dtype == "float32" else None,
        )


@pytest.mark.parametrize(
    "options",
    [
        {"pad_mode": "constant", "return_complex": False},
        {"center": False, "align_to_window": True, "win_length": 4, "return_complex": True},
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_framing(options):
    check(lambda torch, x: x.stft(8, **options), values(2, 21))


def test_a_window_shorter_than_its_frame():
    def program(torch, x, window):
        return x.stft(9, 2, 6, window, return_complex=True).square().istft(9, 2, 6, window)

    check(program, values(25), values(6, low=0.5, high=2))
