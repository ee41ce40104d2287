"""The predictor that a profile is adapted from. The work folder keeps a copy, so that every later fit adapts too."""

from pathlib import Path

from hwprof.data.workdir import PathLike, Workdir
from hwprof.errors import InputError
from hwprof.predictors.file import read_predictor, write_predictor
from hwprof.predictors.model.correction import PREVIOUS
from hwprof.predictors.model.latency import FittedParameters
from hwprof.starters import starter_names


def find_base(folder: Workdir, name: PathLike) -> Path:
    """The file that --from names."""
    try:
        return folder.choose_predictor(name)
    except InputError as error:
        choices = ", ".join([*folder.fitted(), *starter_names()])
        raise InputError(f"There is no predictor {str(name)!r}. Give --from a file, or one of: {choices}.") from error


def remembered_base(folder: Workdir, profile: str, corrects_itself: bool) -> FittedParameters | None:
    """With `corrects_itself`, the profile has both kernels' and whole networks' rows, so its own fit looks adapted."""
    cure = "Give that predictor with --from again, or pass --from-scratch."
    if folder.base(profile).exists():
        try:
            return read_predictor(folder.base(profile))
        except InputError as error:
            raise InputError(
                f"{folder.base(profile)}, which the profile is adapted from, is damaged. {cure}"
            ) from error
    try:
        last = read_predictor(folder.predictor(profile))
    except InputError:
        return None
    looks_adapted = bool(last.corrections) and PREVIOUS in last.corrections[-1].terms and not corrects_itself
    if looks_adapted if last.adapted is None else last.adapted:
        raise InputError(f"Profile {profile!r} was adapted from a predictor of which there is no copy. {cure}")
    return None


def remember_base(folder: Workdir, profile: str, base: FittedParameters | None) -> None:
    if base:
        write_predictor(base, folder.base(profile))
    else:
        folder.base(profile).unlink(missing_ok=True)
