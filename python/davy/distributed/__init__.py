"""Answers the questions that scripts ask about distributed training, which is unsupported."""


def is_available() -> bool:
    return False


def is_initialized() -> bool:
    return False
