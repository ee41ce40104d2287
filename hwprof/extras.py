"""Names a missing optional dependency before any work is done."""

from importlib.util import find_spec

from hwprof.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    """Raises an `InputError` with the command that installs `extra`, if any of its `modules` is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"This needs hwprof's '{extra}' extra ({', '.join(missing)} not found). "
            f"In a clone of hwprof, run: pip install '.[{extra}]'"
        )
