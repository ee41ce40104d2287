"""Reads `--space FILE.py:NAME`."""

import sys
from pathlib import Path
from types import ModuleType

import cloudpickle

from hwprof.errors import InputError
from hwprof.nas.tasks.custom.space import SearchSpace, UserCodeError, call

_MODULE = "hwprof_own_space"


def load_space(text: str) -> SearchSpace:
    """Runs the file as Python runs a script, but under another `__name__`. NAME may also be a function to call."""
    file, _, name = (f"{text}:" if text.lower().endswith(".py") else text).rpartition(":")
    path, module = Path(file).resolve(), ModuleType(_MODULE)
    try:
        code = compile(path.read_bytes(), path, "exec")
    except OSError as error:
        raise InputError(f"Cannot read {file or text}: {error.strerror}. Write --space like space.py:name.") from error
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}. Mend that.") from error
    module.__file__, sys.modules[_MODULE] = str(path), module
    sys.path.insert(0, str(path.parent))
    cloudpickle.register_pickle_by_value(module)  # A cluster's workers need not have the file.
    try:
        call(file, eval, code, vars(module))
        spaces = [key for key, value in vars(module).items() if isinstance(value, SearchSpace)]
        found = vars(module).get(name or (spaces[0] if len(spaces) == 1 else ""))
        found = call(f"`{name}`", found) if callable(found) else found
    except UserCodeError as error:
        raise InputError(f"{str(error).rstrip('.')}. Mend that.") from error
    if not isinstance(found, SearchSpace):
        cure = f"Choose --space {file}:NAME from: {', '.join(spaces)}." if spaces else "Define one there."
        raise InputError(f"{file} has no hwprof.SearchSpace{f' named {name!r}' * bool(name)}. {cure}")
    return found
