"""The task of a user's own space: it calls their scoring function, and keeps the model."""

import hashlib
import json
from typing import Any

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.network_file import save_model
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.nas.tasks.base import CandidateError, Job, Score, Task
from hwprof.nas.tasks.custom.space import CustomSpace, SearchSpace, UserCodeError, as_network, call


class CustomTask(Task[str]):
    trains = False
    error_label = "1 − score (%)"
    space: CustomSpace

    def __init__(self, own: SearchSpace, seed: int) -> None:
        self.space, self._score = CustomSpace(own, seed), own.score

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "the choices": f"those with checksum {hashlib.sha256(repr(self.space.choices).encode()).hexdigest()[:8]}"
        }

    def train(self, job: Job[str]) -> Score:
        try:
            answer = call("`score`", self._score, json.loads(job.candidate))
            accuracy, trained = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
            score = Score(_fraction(accuracy))
            model = self.space.build(job.candidate) if trained is None else as_network(trained, "`score`")
        except InputError as error:
            raise CandidateError(str(error)) from error
        save_model(to_onnx(model, random_weights(model)) if isinstance(model, Graph) else model, job.out)
        return score

    def nominal_seconds(self, candidate: str, updates: int, final: bool) -> float:
        """The first scores set the pace."""
        return 1.0


def _fraction(accuracy: Any) -> float:
    try:
        if 0 <= float(accuracy) <= 1:
            return float(accuracy)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise UserCodeError(f"`score` returned {accuracy!r:.80}, not an accuracy from 0 to 1 where higher is better")
