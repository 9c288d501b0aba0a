"""Apple's Metal backend, which davy is built without."""


def is_available() -> bool:
    return False


def is_built() -> bool:
    return False
