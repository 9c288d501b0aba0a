"""The version of PyTorch that davy follows, and those of the GPU toolkits, of which it uses none."""

__version__ = "2.16.0"
debug = False
cuda: str | None = None
hip: str | None = None
rocm: str | None = None
xpu: str | None = None
