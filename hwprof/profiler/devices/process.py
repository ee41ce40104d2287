"""The host's end of a worker process."""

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
from hwprof.profiler.devices.launch import Place

_LONGEST_REASON = 400
_SOURCE_LOCATION = re.compile(r"(?<!\S)\S+\.[ch]pp:\d+:? ")
_GRACE_S = 3.0
_PIECE_BYTES, _PIECE_TIMEOUT_S = 2 << 20, 60.0


class RefusalError(DeviceError):
    """What a worker raised: `type` is the name of its class, and `text` all that it said."""

    def __init__(self, type: str, text: str) -> None:
        self.type, self.text = type, " ".join(text.split())
        reason = _SOURCE_LOCATION.sub("", self.text)
        # Runtimes put the cause last.
        reason = "… " + reason[-_LONGEST_REASON:].partition(" ")[2] if len(reason) > _LONGEST_REASON else reason
        super().__init__(self.text if type in ("Unavailable", "BadSetting") else f"{type}: {reason}")


class Worker:
    def __init__(self, place: Place, script: Path, scratch: Path) -> None:
        program = place.program(script)
        # A session of its own keeps Ctrl-C from the worker, which ends when its input closes.
        self._process = subprocess.Popen(
            place.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            env=None if place.host else os.environ | {"TMPDIR": str(scratch)},
        )
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._replies: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._chatter: deque[str] = deque(maxlen=3)
        self._requests = 0
        self._lines.put(program)
        # Writing has a thread too, so that a stalled connection meets the time-out.
        for job in (self._speak, self._listen):
            threading.Thread(target=job, daemon=True).start()

    def ask(self, command: str, timeout_s: float, **arguments: Any) -> dict[str, Any]:
        self._requests += 1
        request = {"hwprof": self._requests, "command": command, "timeout_s": timeout_s, "arguments": arguments}
        self._lines.put(json.dumps(request))
        try:
            reply = self._replies.get(timeout=timeout_s)
        except queue.Empty:
            self.close(grace_s=0)
            raise WorkerLostError(f"the worker gave no answer to '{command}' within {timeout_s:.0f} s") from None
        if reply is None:
            self.close()
            raise WorkerLostError(f"the worker ended with status {self._process.returncode}: {' '.join(self._chatter)}")
        if "error" not in reply:
            return dict(reply["result"])
        refusal = RefusalError(reply["type"], reply["error"])
        if reply["fatal"]:
            self.close()
            raise WorkerLostError(str(refusal))
        raise refusal

    def upload(self, folder: Path, names: Sequence[str]) -> str:
        """Copies a model's files to a worker on another machine, and gives the first one's path there."""
        paths: list[str] = []
        for name in names:
            with (folder / name).open("rb") as file:
                for _ in range(0, (folder / name).stat().st_size + 1, _PIECE_BYTES):
                    data = base64.b64encode(file.read(_PIECE_BYTES)).decode()
                    paths.append(self.ask("upload", _PIECE_TIMEOUT_S, name=name, data=data, first=not paths)["path"])
        return paths[0]

    def close(self, grace_s: float = _GRACE_S) -> None:
        """A worker that may end by itself releases its device in good order."""
        self._lines.put(None)
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_s)
        finally:
            self._process.kill()
            self._process.wait()

    def _speak(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:  # The listener reports a dead worker.
            for line in iter(self._lines.get, None):
                print(line, file=pipe, flush=True)

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                try:
                    message = json.loads(line)
                except ValueError:
                    message = None
                if isinstance(message, dict) and message.get("hwprof") == self._requests:
                    self._replies.put(message)
                elif line.strip():
                    self._chatter.append(line.strip()[:_LONGEST_REASON])
        self._replies.put(None)
