"""The custom task of a search: calls the user's scoring function, and saves the candidate's model."""

import hashlib
import json
from contextlib import suppress
from typing import Any

from hwprof.errors import InputError
from hwprof.graph.graph import Graph
from hwprof.graph.onnx_io.network_file import save_model
from hwprof.graph.onnx_io.writer import to_onnx
from hwprof.graph.weights import random_weights
from hwprof.nas.tasks.base import CandidateError, Job, Score, Task
from hwprof.nas.tasks.custom.space import CustomSpace, SearchSpace
from hwprof.nas.tasks.custom.user_code import UserCodeError, as_network, call_user_code


class CustomTask(Task[str]):
    """The task of a user's `SearchSpace`, whose `score` does any training."""

    trains = False
    error_label = "1 − score (%)"
    space: CustomSpace

    def __init__(self, user_space: SearchSpace, seed: int) -> None:
        self.space = CustomSpace(user_space, seed)
        self._score = user_space.score

    @property
    def settings(self) -> dict[str, Any]:
        checksum = hashlib.sha256(repr(self.space.choices).encode()).hexdigest()[:8]
        return {"the choices": f"those with checksum {checksum}"}

    def train(self, job: Job[str]) -> Score:
        """Scores a candidate, and saves the trained model if `score` gives one, or else the built one."""
        try:
            answer = call_user_code("`score`", self._score, json.loads(job.candidate))
            has_model = isinstance(answer, tuple) and len(answer) == 2
            accuracy, trained = answer if has_model else (answer, None)
            score = Score(_checked_accuracy(accuracy))
            model = self.space.build(job.candidate) if trained is None else as_network(trained, "`score`")
        except InputError as error:
            raise CandidateError(str(error)) from error
        if isinstance(model, Graph):
            model = to_onnx(model, random_weights(model))
        save_model(model, job.out)
        return score

    def nominal_seconds(self, candidate: str, updates: int, final: bool) -> float:
        """Returns the same for every candidate. The search scales it by the times that the first scores take."""
        return 1.0


def _checked_accuracy(accuracy: Any) -> float:
    with suppress(TypeError, ValueError, RuntimeError):
        if 0 <= float(accuracy) <= 1:
            return float(accuracy)
    raise UserCodeError(f"`score` returned {accuracy!r:.80}, not an accuracy from 0 to 1 where higher is better")
