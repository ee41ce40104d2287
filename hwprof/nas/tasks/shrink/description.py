"""The shrinking task's entry in the registry."""

from hwprof.errors import InputError
from hwprof.nas.tasks.description import TaskDescription, TaskKind, TaskOptions

SPACE_NAME = "cuts"


class ShrinkDescription(TaskDescription):
    """Tells reports of shrinking. Its space comes from a model, so `hwprof shrink` starts its searches."""

    subject = "shrinking"
    spaces = (SPACE_NAME,)
    chosen_by_name = False
    can_be_trained = False
    score_name = "agreement"

    def space_title(self, space: str) -> str:
        return "the cuts of a trained model"

    def prepare_search(self, space: object, options: TaskOptions, seed: int) -> TaskKind:
        raise InputError("This space is made from a trained model. Run `hwprof shrink MODEL`.")


SHRINK = ShrinkDescription()
