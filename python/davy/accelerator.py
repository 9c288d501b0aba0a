"""Answers the questions that scripts ask about accelerators. davy drives none."""


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def current_accelerator(check_available: bool = False) -> None:
    return None
