"""The real CPU worker with a fault: `fake_worker.py FAULT FOLDER` strikes once, at the sixth model."""

import os
import sys
import time
from pathlib import Path

fault, folder = sys.argv[1:]
sys.path.insert(0, folder)

from openvino_worker import OpenVino  # noqa: E402
from serve import serve  # noqa: E402


class Faulty(OpenVino):
    loads = 0

    def compile(self, path, feed, counters):
        print('Welcome!\n42\n{"result": "a banner"}\nno line break', end="")
        self.loads += 1
        if self.loads == 6 and not Path("struck").exists():
            Path("struck").touch()
            if fault == "crash":
                print("\nlast words", flush=True)
                os._exit(7)
            if fault == "hang":
                time.sleep(600)
            raise MemoryError("out of device memory")
        return super().compile(path, feed, counters)


serve(Faulty)
