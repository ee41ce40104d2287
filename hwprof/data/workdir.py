"""The work folder: where each stored thing lives, and what `--device` means there."""

import math
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from hwprof.errors import HwprofError, InputError
from hwprof.profile import Profile
from hwprof.starters import starter_names, starter_path

PathLike = str | os.PathLike[str]
# How long predicting waits for a busy table, which it can do without.
BRIEF_WAIT_S = 0.2


def as_path(path: PathLike) -> Path:
    """Returns a path that Python code gave, and refuses anything else, such as a model in memory."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"This takes the path of a file, and not a {type(path).__name__}. Save it, and give its path.")
    return Path(path)


def as_paths(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    """Returns the paths as a list. One path counts as a list of one, not as its letters."""
    listed = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    for path in listed:
        as_path(path)
    return listed


class Workdir:
    """The paths in a work folder: `root`, else `$HWPROF_WORKDIR`, else `./hwprof-work`. It creates none of them.

    Attributes:
        root: The folder itself.
        table: The latency table.
        predictors: The folder of each profile's predictor.
        plots: The folder of plots.
        searches: The folder that has a subfolder for each search.
        fits: The folder of each profile's scores from its last `fit`.
        bases: The folder of the predictors that profiles are adapted from.
    """

    def __init__(self, root: PathLike | None = None) -> None:
        self.root = Path(root or os.environ.get("HWPROF_WORKDIR") or "hwprof-work")
        if self.root.is_file():
            raise InputError(f"The work folder {self.root} is a file. Name a folder with --workdir.")
        self.table = self.root / "latency.sqlite"
        self.predictors = self.root / "predictors"
        self.plots = self.root / "plots"
        self.searches = self.root / "searches"
        self.fits = self.root / "fits"
        self.bases = self.root / "adapted-from"

    @property
    def stores(self) -> list[Path]:
        """The files and folders that only hwprof's bookkeeping may write, and no output."""
        beside_table = [Path(f"{self.table}-{ending}") for ending in ("journal", "wal", "shm")]
        return [self.table, *beside_table, self.predictors, self.searches, self.fits, self.bases]

    def predictor(self, profile: str) -> Path:
        """Returns the path of a profile's predictor."""
        return self.predictors / f"{profile}.json"

    def comparison(self, profile: str) -> Path:
        """Returns the path of the regressors' scores from a profile's last `fit`."""
        return self.fits / f"{profile}.json"

    def base(self, profile: str) -> Path:
        """Returns the path of the copy of the predictor that the profile is adapted from."""
        return self.bases / f"{profile}.json"

    def fitted(self) -> list[str]:
        """Returns the names of the profiles that have a predictor. Files that begin with a dot are drafts."""
        return sorted(path.stem for path in self.predictors.glob("[!.]*.json"))

    def profiles(self, wait_s: float = math.inf) -> list[Profile]:
        """Returns the profiles in the table, waiting up to `wait_s` for it if it is busy."""
        if not self.table.exists():
            return []
        from hwprof.data.table import open_table  # Predicting by a profile's name never needs the table.

        with open_table(self.table, wait_s) as table:
            return table.profiles()

    def choose_collected(self, device: str | None) -> Profile:
        """Returns the table's profile that `device` means: by its name, by its kind, or by being the only one."""
        profiles = {profile.name: profile for profile in self.profiles()}
        device_kinds = {name: profile.kind for name, profile in profiles.items()}
        return profiles[self._choose(device, device_kinds)]

    def choose_predictor(self, device: PathLike | None) -> Path:
        """Returns the predictor file that `device` is, or that of the profile or starter that it names."""
        name = None if device is None else os.fspath(device)
        fitted = self.fitted()
        if name in fitted:
            return self.predictor(name)
        if name in starter_names():
            return starter_path(name)
        if name and (Path(name).is_file() or name.endswith(".json") or os.sep in name):
            return Path(name)
        # With only one predictor to choose, a busy or damaged table does not stop a prediction.
        has_one_choice = name is None and len(fitted) == 1
        try:
            profiles = self.profiles(BRIEF_WAIT_S if has_one_choice else math.inf)
        except HwprofError:
            if not has_one_choice:
                raise
            profiles = []
        # A predictor whose profile is not in the table has its name for its kind.
        device_kinds = {stem: stem for stem in fitted} | {profile.name: profile.kind for profile in profiles}
        name = self._choose(name, device_kinds)
        if name not in fitted:
            raise InputError(f"Profile {name!r} has no predictor yet. Run `hwprof fit --device {shlex.quote(name)}`.")
        return self.predictor(name)

    def _choose(self, device: str | None, device_kinds: Mapping[str, str]) -> str:
        """Returns the name of the profile that `device` means. `device_kinds` has each profile's kind, by its name."""
        if device is not None and device in device_kinds:
            return device
        matches = sorted(name for name, device_kind in device_kinds.items() if device in (None, device_kind))
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{self.root} holds several profiles. Choose one with --device: {', '.join(matches)}.")
        if known := ", ".join(sorted(device_kinds)):
            raise InputError(f"{self.root} has no profile {device!r}. Collect it, or choose --device from: {known}.")
        wanted = f"no profile {device!r}" if device else "no profile"
        raise InputError(
            f"{self.root} holds {wanted} yet. Run `hwprof collect --device cpu`, then `hwprof fit`, "
            "or start with `hwprof import`."
        )
