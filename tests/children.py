"""Runs code in an interpreter of its own, for tests of what could end or hang a process."""

import os
import subprocess
import sys
import textwrap


def run(code, *launcher, **environment):
    command = [sys.executable, *launcher, "-c", "import davy\n" + textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | environment)


def printed(*pieces):
    """The lines that the code prints. It must end well."""
    result = run("\n".join(map(textwrap.dedent, pieces)))
    assert result.returncode == 0 and not result.stderr, (result.returncode, result.stderr[-2000:])
    return result.stdout.splitlines()
