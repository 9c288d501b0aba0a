"""Older names for `davy.hub`."""

from davy.hub import load_state_dict_from_url as load_url
from davy.hub import tqdm

__all__ = ["load_url", "tqdm"]
