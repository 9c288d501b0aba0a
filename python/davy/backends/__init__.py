"""What each backend offers. Flags for absent ones can be set and read back, and affect nothing."""

from davy.backends import cpu, cuda, cudnn, mha, mps

__all__ = ["cpu", "cuda", "cudnn", "mha", "mps"]
