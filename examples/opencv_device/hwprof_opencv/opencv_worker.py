"""Runs in a process of its own, perhaps on another machine, so it imports nothing of hwprof but `hwprof_worker`."""

import cv2
import numpy as np
from hwprof_worker import Model, Runtime, in_sequence, serve


class OpenCvModel(Model):
    def __init__(self, path: str, feed: dict[str, np.ndarray]) -> None:
        self.net, self.feed = cv2.dnn.readNetFromONNX(path), feed
        self.outputs = self.net.getUnconnectedOutLayersNames()
        self.counted: list[np.ndarray] = []

    def call(self) -> None:
        for name, values in self.feed.items():
            self.net.setInput(values, name)
        self.net.forward(self.outputs)

    def kernels(self) -> list[dict]:
        layers = self.net.getLayerNames()
        return in_sequence(self.feed, [([n], "conversion" if n.startswith("trlayout.") else "compute") for n in layers])

    def start_counting(self) -> None:
        self.counted = []

    def after_call(self) -> None:
        self.counted.append(self.net.getPerfProfile()[1].ravel() * 1000 / cv2.getTickFrequency())

    def kernels_ms(self, calls_ms: list[float]) -> list[float]:
        return [0.0, *np.mean(self.counted, axis=0).tolist(), 0.0]


class OpenCv(Runtime):
    def __init__(self, settings) -> None:
        cv2.setNumThreads(settings.threads)

    def describe(self) -> dict:
        return {"runtime": f"OpenCV {cv2.__version__}"}

    def compile(self, path: str, feed: dict[str, np.ndarray], counters: bool) -> Model:
        return OpenCvModel(path, feed)


serve(OpenCv)
