import runpy
from pathlib import Path


def test_the_stubs_match_the_table_of_ops():
    stubs = runpy.run_path(str(Path(__file__).parent.parent / "tools/stubs.py"))["stubs"]()
    stale = [path.name for path, text in stubs.items() if path.read_text() != text]
    assert stubs and not stale, "run `make dev`"
