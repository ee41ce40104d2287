"""Temporary folders that are removed even when the command is killed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# This waits for its standard input to close, which happens however the command ends. It then tries for five seconds to
# remove the folder, since a worker may still be writing there.
_REMOVER_SCRIPT = """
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
    """Yields a new temporary folder, and removes it afterwards.

    If the command gets SIGKILL, a small process in a separate session outlives it and removes the folder.
    """
    with tempfile.TemporaryDirectory(prefix="hwprof-") as folder:
        remover = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REMOVER_SCRIPT, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield Path(folder)
        finally:
            remover.kill()
            remover.communicate()
