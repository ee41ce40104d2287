"""Loads the search space that `--space FILE.py:NAME` names."""

import sys
from pathlib import Path
from types import ModuleType

import cloudpickle

from hwprof.errors import InputError
from hwprof.nas.tasks.custom.space import SearchSpace
from hwprof.nas.tasks.custom.user_code import UserCodeError, call_user_code

_MODULE_NAME = "hwprof_own_space"


def load_space(text: str) -> SearchSpace:
    """Returns the space that `text` names as FILE.py:NAME.

    NAME may also be a function that returns the space. It may be left out if the file defines only one space.
    """
    if text.lower().endswith(".py"):
        file, name = text, ""
    else:
        file, _, name = text.rpartition(":")
    try:
        variables = vars(_run_file(file, text))
        space_names = [key for key, value in variables.items() if isinstance(value, SearchSpace)]
        only_name = space_names[0] if len(space_names) == 1 else ""
        found = variables.get(name or only_name)
        if callable(found):
            found = call_user_code(f"`{name}`", found)
    except UserCodeError as error:
        raise InputError(f"{str(error).rstrip('.')}. Fix that.") from error
    if not isinstance(found, SearchSpace):
        named = f" named {name!r}" if name else ""
        advice = f"Choose --space {file}:NAME from: {', '.join(space_names)}." if space_names else "Define one there."
        raise InputError(f"{file} has no hwprof.SearchSpace{named}. {advice}")
    return found


def _run_file(file: str, option_text: str) -> ModuleType:
    """Runs the file as Python runs a script, but under another `__name__`."""
    path = Path(file).resolve()
    try:
        code = compile(path.read_bytes(), path, "exec")
    except OSError as error:
        problem = f"Cannot read {file or option_text}: {error.strerror}."
        raise InputError(f"{problem} Write --space like space.py:name.") from error
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}. Fix that.") from error
    module = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    sys.modules[_MODULE_NAME] = module
    sys.path.insert(0, str(path.parent))
    cloudpickle.register_pickle_by_value(module)  # A cluster's workers need not have the file.
    call_user_code(file, eval, code, vars(module))
    return module
