"""The host's end of a worker process, with which it exchanges lines of JSON."""

import base64
import json
import os
import queue
import re
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hwprof.errors import DeviceError, WorkerLostError
from hwprof.profiler.devices.launch import WorkerLocation

_FIRST_CHARACTERS_KEPT = 160
_LAST_CHARACTERS_KEPT = 400
_SOURCE_LOCATION = re.compile(r"(?<!\S)\S+\.[ch]pp:\d+:? ")
# The workers' exceptions whose text is written for users, and is shown as it is.
_USER_FACING_ERRORS = ("Unavailable", "BadSetting")
# How many lines of a worker's other output are kept, to explain a crash.
_OUTPUT_LINES_KEPT = 3
_LONGEST_OUTPUT_LINE_CHARACTERS = 400
_EXIT_GRACE_S = 3.0
_UPLOAD_CHUNK_BYTES = 2 << 20
_UPLOAD_TIMEOUT_S = 60.0


class RefusalError(DeviceError):
    """An exception that a worker raised. The message is a shortened form of its text.

    Attributes:
        error_type: The name of the exception's class.
        text: All that it said, on one line.
    """

    def __init__(self, error_type: str, text: str) -> None:
        self.error_type = error_type
        self.text = " ".join(text.split())
        if error_type in _USER_FACING_ERRORS:
            super().__init__(self.text)
        else:
            super().__init__(f"{error_type}: {_shortened(self.text)}")


def _shortened(text: str) -> str:
    """Drops C++ source locations, and the middle of a long text, since runtimes put the cause first or last."""
    reason = _SOURCE_LOCATION.sub("", text)
    if len(reason) <= _FIRST_CHARACTERS_KEPT + _LAST_CHARACTERS_KEPT:
        return reason
    first_words, _, _ = reason[:_FIRST_CHARACTERS_KEPT].rpartition(" ")
    _, _, last_words = reason[-_LAST_CHARACTERS_KEPT:].partition(" ")
    return f"{first_words} … {last_words}"


class Worker:
    """A running worker script, which answers one request at a time. A local one has `scratch` for temporary files."""

    def __init__(self, location: WorkerLocation, script: Path, scratch: Path) -> None:
        program = location.program(script)
        # A session of its own keeps Ctrl-C from the worker, which ends when its input closes.
        self._process = subprocess.Popen(
            location.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            env=None if location.host else os.environ | {"TMPDIR": str(scratch)},
        )
        # In both queues, None marks the end.
        self._outgoing: queue.Queue[str | None] = queue.Queue()
        self._replies: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._last_output: deque[str] = deque(maxlen=_OUTPUT_LINES_KEPT)
        self._request_number = 0
        self._outgoing.put(program)
        # Writing has a thread too, so that a stalled connection meets the time-out.
        for job in (self._write_requests, self._read_replies):
            threading.Thread(target=job, daemon=True).start()

    def ask(self, command: str, timeout_s: float, **arguments: Any) -> dict[str, Any]:
        """Sends a request, and returns its result.

        Raises:
            RefusalError: The worker raised an exception, and can go on.
            WorkerLostError: The worker ended, did not answer in time, or cannot go on. It is then closed.
        """
        self._request_number += 1
        request = {"hwprof": self._request_number, "command": command, "timeout_s": timeout_s, "arguments": arguments}
        self._outgoing.put(json.dumps(request))
        try:
            reply = self._replies.get(timeout=timeout_s)
        except queue.Empty:
            self.close(grace_s=0)
            raise WorkerLostError(f"the worker gave no answer to '{command}' within {timeout_s:.0f} s") from None
        if reply is None:
            self.close()
            output = " ".join(self._last_output)
            raise WorkerLostError(f"the worker ended with status {self._process.returncode}: {output}")
        if "error" not in reply:
            return dict(reply["result"])
        refusal = RefusalError(reply["type"], reply["error"])
        if reply["fatal"]:
            self.close()
            raise WorkerLostError(str(refusal))
        raise refusal

    def upload(self, folder: Path, names: Sequence[str]) -> str:
        """Copies a model's files to a worker on another machine, and returns the first one's path there."""
        remote_paths: list[str] = []
        for name in names:
            path = folder / name
            with path.open("rb") as file:
                # An empty file needs a chunk too.
                for _ in range(path.stat().st_size // _UPLOAD_CHUNK_BYTES + 1):
                    data = base64.b64encode(file.read(_UPLOAD_CHUNK_BYTES)).decode()
                    reply = self.ask("upload", _UPLOAD_TIMEOUT_S, name=name, data=data, first=not remote_paths)
                    remote_paths.append(reply["path"])
        return remote_paths[0]

    def close(self, grace_s: float = _EXIT_GRACE_S) -> None:
        """Ends the worker. It first gets `grace_s` to end by itself, and so to release its device in good order."""
        self._outgoing.put(None)
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_s)
        finally:
            self._process.kill()
            self._process.wait()

    def _write_requests(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # The reading thread reports a dead worker.
            for line in iter(self._outgoing.get, None):
                print(line, file=pipe, flush=True)

    def _read_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                try:
                    message = json.loads(line)
                except ValueError:
                    message = None
                if isinstance(message, dict) and message.get("hwprof") == self._request_number:
                    self._replies.put(message)
                elif line.strip():
                    self._last_output.append(line.strip()[:_LONGEST_OUTPUT_LINE_CHARACTERS])
        self._replies.put(None)
