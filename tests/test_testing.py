"""`davy.testing`."""

import numpy as np
import pytest
from oracle import DTYPES, check, check_raises

import davy

COMPARISONS = """x,x+1e-6; x,x+1e-4; x.double(),x.double()+1e-6; x.half(),x.half()+2e-3
x.bfloat16(),x.bfloat16()+1e-2; x.long(),x.long()+1; x.long()<<62,(x.long()<<62)+1; x>0,x>1; x*1j,x*1j+1e-6
x*1j,x*1j+1e-3; x/0,x/0; x/0,-x/0; x,x/0; x*nan,x*nan; x*nan,x*nan,equal_nan=True; x*nan,x,equal_nan=True
x,x+1,rtol=0,atol=1; x,x+1,rtol=.4,atol=0; x,x+1,rtol=.5,atol=0; x,x,rtol=1; x,x[0]; x,x.double()
x,x.double(),check_dtype=False; x[:0],x[:0]; x.half(),x+1e-4,check_dtype=False; x,x.T
x,x.T,check_stride=True; x.to('meta'),x.to('meta'); x.to('meta'),x; x.sum(),x.sum()+1; P(x),x
P(x),x,allow_subclasses=False; 1,2; 1,1; 1,1.; 1.,1+1e-6; 1.,1+1e-8; True,False; x.sum(),4.
np.ones(2),np.ones(2); np.ones(2),np.zeros(2); np.ones(2),x[0]; np.float32(1),1.; [1],(1,); [1],[1,2]
{1:1},{2:1}; {'a':[x]},{'a':[x]}; {'a':[x]},{'a':[-x]}; 'a','a'; None,None; None,1; x,[1]; {1},{1}"""


@pytest.mark.parametrize("arguments", COMPARISONS.replace("\n", "; ").split("; "))
def test_assert_close_gives_pytorchs_verdict(arguments):
    def program(lib):
        names = {"f": lib.testing.assert_close, "x": lib.ones(2, 2), "P": lib.nn.Parameter}
        try:
            eval(f"f({arguments})", {"np": np, "nan": np.nan, **names})
        except (AssertionError, TypeError, ValueError) as error:
            return type(error).__name__

    check(program)


def test_assert_close_says_where():
    expected = davy.arange(6.0).view(2, 3)
    actual = expected + davy.tensor([[0, 0.5, 0], [0, 0, 1]])
    with pytest.raises(AssertionError) as raised:
        davy.testing.assert_close({"w": [actual]}, {"w": [expected]}, msg=lambda text: f"step 3: {text}")
    first, absolute, relative = str(raised.value).splitlines()
    assert first == "step 3: assert_close: at ['w'][0], 2 of 6 elements are not close"
    assert "5.0 at index (1, 2), but got 6.0" in absolute and "(0, 1)" in relative


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options", [{}, {"low": -1.5, "high": 1.5, "exclude_zero": True}, {"noncontiguous": True, "low": -np.inf}]
)
def test_make_tensor_draws_pytorchs_values(dtype, options):
    def program(lib):
        x = lib.testing.make_tensor((2, 3), dtype=getattr(lib, dtype), device="cpu", **options)
        return x, x.stride()

    check(program)


@pytest.mark.parametrize(
    "options", [{"low": 3, "high": 2}, {"low": 300, "high": 400}, {"requires_grad": True}]
)
def test_make_tensor_refusals(options):
    check_raises(lambda lib: lib.testing.make_tensor(2, dtype=lib.uint8, device="cpu", **options))
