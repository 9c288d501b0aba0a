"""The switch for the inference path of `nn.TransformerEncoder`, which gives zeros at padded positions."""

_fastpath = True


def get_fastpath_enabled() -> bool:
    """Whether `nn.TransformerEncoder` may give zeros at padded positions during inference."""
    return _fastpath


def set_fastpath_enabled(value: bool) -> None:
    """Sets what `get_fastpath_enabled` returns."""
    global _fastpath
    _fastpath = value
