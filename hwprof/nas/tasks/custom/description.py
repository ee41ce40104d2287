"""The custom task's entry in the registry."""

from hwprof.nas.tasks.custom.loading import load_space
from hwprof.nas.tasks.custom.space import SearchSpace
from hwprof.nas.tasks.custom.task import CustomTask
from hwprof.nas.tasks.description import TaskDescription, TaskKind, TaskOptions

_STORED_NAME = "own"


class CustomDescription(TaskDescription):
    """Searches a user's `SearchSpace`, given as such or as FILE.py:NAME. The user's code does all of the training."""

    subject = "a space of your own"
    spaces = (_STORED_NAME,)
    chosen_by_name = False
    can_be_trained = False

    def owns_space(self, space: object) -> bool:
        return isinstance(space, SearchSpace) or ".py" in str(space).lower()

    def space_title(self, space: str) -> str:
        return "your own space"

    def prepare_search(self, space: object, options: TaskOptions, seed: int) -> TaskKind:
        user_space = space if isinstance(space, SearchSpace) else load_space(str(space))
        return TaskKind(
            name=_STORED_NAME, strategy="guided", load=lambda profile, resumed: CustomTask(user_space, seed)
        )


CUSTOM = CustomDescription()
