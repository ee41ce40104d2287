"""The real CPU worker with the fault that $FAULT names. It strikes once, at the sixth model."""

import os
import time
from pathlib import Path

from hwprof_worker import serve
from openvino_worker import OpenVino

fault = os.environ["FAULT"]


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
