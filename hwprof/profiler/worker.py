"""The host's end of a worker process."""

import json
import queue
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from hwprof.errors import DeviceError, WorkerLostError

_LONGEST_REASON = 400


class Worker:
    def __init__(self, command: Sequence[str]) -> None:
        # A session of its own keeps Ctrl-C from the worker, which ends when its input closes.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._replies: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._chatter: deque[str] = deque(maxlen=3)
        self._requests = 0
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, command: str, timeout_s: float, **arguments: Any) -> dict[str, Any]:
        assert self._process.stdin
        self._requests += 1
        with suppress(OSError):  # The listener reports a dead worker, with its last words.
            request = {"hwprof": self._requests, "command": command, "arguments": arguments}
            print(json.dumps(request), file=self._process.stdin, flush=True)
        try:
            reply = self._replies.get(timeout=timeout_s)
        except queue.Empty:
            self.close()
            raise WorkerLostError(f"the worker gave no answer to '{command}' within {timeout_s:.0f} s") from None
        if reply is None:
            self.close()
            raise WorkerLostError(f"the worker ended with status {self._process.returncode}: {' '.join(self._chatter)}")
        if "error" in reply:
            # Runtimes put the cause last, after a trail of source locations.
            raise DeviceError(" ".join(reply["error"].split())[-_LONGEST_REASON:])
        return dict(reply["result"])

    def close(self) -> None:
        assert self._process.stdin
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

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
                    self._chatter.append(line.strip())
        self._replies.put(None)
