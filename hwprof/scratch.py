"""Temporary folders that are removed even when the command is killed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Its input closes when the command ends in any way. It tries again, since a worker may still be writing.
_REMOVER = """
import os, shutil, sys, time
sys.stdin.read()
for _ in range(50):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    if not os.path.exists(sys.argv[1]):
        break
    time.sleep(0.1)
"""


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A small process in a session of its own outlives SIGKILL, and removes the folder."""
    with tempfile.TemporaryDirectory(prefix="hwprof-") as folder:
        command = [sys.executable, "-I", "-S", "-c", _REMOVER, folder]
        quiet = subprocess.DEVNULL
        remover = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
        try:
            yield Path(folder)
        finally:
            remover.kill()
            remover.communicate()
