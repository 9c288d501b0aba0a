"""Downloads weights, into the folder that PyTorch uses."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import Request, urlopen

import davy

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_SECONDS_OF_SILENCE = 300
_chosen_dir: str | None = None


class tqdm:
    """Shows the share that is done, on a terminal. Libraries borrow it for their own downloads."""

    def __init__(self, total: int | None = None, disable: bool = False, **style: Any) -> None:
        self.total, self.n, self._shown = total, 0, not disable and sys.stderr.isatty()

    def update(self, n: int) -> None:
        self.n += n
        if self._shown:
            print(f"\r{self.n / self.total:.0%}" if self.total else f"\r{self.n}", end="", file=sys.stderr)

    def close(self) -> None:
        if self._shown:
            print(file=sys.stderr)

    def __enter__(self) -> tqdm:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    """Where downloads are kept: what `set_dir` was given, or `hub` in `$TORCH_HOME` or `~/.cache/torch`."""
    return _chosen_dir or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Chooses where downloads are kept."""
    global _chosen_dir
    _chosen_dir = os.path.expanduser(d)


def download_url_to_file(url: str, dst: str, hash_prefix: str | None = None, progress: bool = True) -> None:
    """Writes `dst` only once all has arrived, and its SHA-256 starts with `hash_prefix`."""
    target, digest = Path(dst).expanduser(), hashlib.sha256()
    partial = target.with_name(f"{target.name}.{uuid.uuid4().hex}.partial")
    try:
        with urlopen(Request(url, headers={"User-Agent": "davy"}), timeout=_SECONDS_OF_SILENCE) as reply:
            promised = int(reply.headers.get("Content-Length", 0))
            with partial.open("wb") as file, tqdm(promised, not progress) as bar:
                while piece := reply.read(1 << 20):
                    digest.update(piece)
                    bar.update(file.write(piece))
        if bar.n < promised:
            raise RuntimeError(f"the download of {url} ended after {bar.n} of {promised} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"the hash of {url} must start with {hash_prefix}, but is {digest.hexdigest()}"
            )
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> dict[str, Any]:
    """Loads a checkpoint, downloading it the first time. `check_hash` reads names like `net-1a2b.pth`."""
    folder = model_dir or os.path.join(get_dir(), "checkpoints")
    name = file_name or os.path.basename(urlparse(url).path)
    if not os.path.isfile(path := os.path.join(folder, name)):
        os.makedirs(folder, exist_ok=True)
        named_hash = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, named_hash[1] if named_hash else None, progress)
    return davy.load(path, map_location, weights_only=weights_only)
