"""Where davy may differ from PyTorch: the entries, their trials, and why. The docs give the same."""

import re

DIFFERENCES = [
    # PyTorch's result is wrong.
    ("as_strided_scatter", "complex128 second", "its gradient is that of the replaced elements"),
    ("block_diag", "empty", "after an empty vector, its gradients come from the row above"),
    ("linear_cross_entropy.chunked", "second", "with options, its second derivative is wrong"),
    ("matrix_exp", "float16 bfloat16", "it gives garbage in half precision"),
    ("logsumexp", "second", "it loses digits on complex numbers in the millions"),
    ("fft.ihfftn", "out", "it leaves `out` unwritten"),
    ("multi_margin_loss multilabel_margin_loss", "empty", "it gives unset memory"),
    ("pdist", "empty", "it crashes"),
    (
        "multi_margin_loss multilabel_margin_loss scaled_dot_product_attention mode",
        "nan",
        "it handles NaN otherwise",
    ),
    ("bessel_j0 bessel_j1 bessel_y0 bessel_y1 zeta", "inf", "it gives NaN, and davy the limit"),
    ("bilinear interpolate.bicubic stft trapz trapezoid", "inf", "infinity or NaN, by the order of a sum"),
    ("std_mean var_mean native_group_norm native_layer_norm", "inf", "the same, in the mean"),
    # PyTorch skips a step for empty tensors.
    (
        "repeat_interleave scaled_dot_product_attention linalg.tensorsolve",
        "empty",
        "it passes sizes that do not fit",
    ),
    ("bincount", "empty", "it ignores the type of the weights"),
    # Neither is wrong.
    ("byte char short int long", "nan inf", "the conversion depends on its processor"),
    ("linalg.pinv linalg.polar", "autocast", "it narrows their last product"),
    ("masked.std masked.var", "0-d", "where the result is NaN, its gradient is NaN and davy's 0"),
    ("linalg.norm.subgradients_at_zero", "second", "at zero, its second derivative is NaN and davy's 0"),
    ("norm.nuc", "inf", "its nuclear norm is NaN, and davy raises"),
    ("native_batch_norm", "out", "davy takes no `out`"),
    ("addbmm", "in-place", "it resizes the target"),
]


def is_explained(entry, trial):
    own = {re.sub(r"^(nn.functional|special)\.", "", name) for name in (entry.name, entry.full_name)}
    return any(own & {*names.split()} and trial in kinds.split() for names, kinds, _ in DIFFERENCES)
