"""The CPU, with the questions that programs ask of any device."""

from davy.cpu import amp

__all__ = ["amp", "current_device", "device_count", "is_available", "set_device", "synchronize"]


def is_available() -> bool:
    """Whether there is a CPU, which there is."""
    return True


def device_count() -> int:
    """The number of CPU devices: 1, however many cores it has."""
    return 1


def current_device() -> str:
    """The name of the one CPU device."""
    return "cpu"


def synchronize(device: object = None) -> None:
    """Waits for the CPU's ops, which have always finished."""


def set_device(device: object) -> None:
    """Chooses nothing, since all the cores are one device."""
