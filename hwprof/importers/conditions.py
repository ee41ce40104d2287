"""Matches the conditions that imported files state against those of their profile, so that unlike rows never mix."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hwprof.data.table import Table
from hwprof.errors import InputError
from hwprof.importers.base import Measurements
from hwprof.importers.reports.base import RUNTIMES
from hwprof.profile import IMPORTED, UNKNOWN, Profile


class ProfileMatcher:
    """Gives each file of one import the profile to store it under, or refuses it.

    Args:
        table: The table, inside the import's transaction.
        name: The name of the profile.
        stated: The fields of the profile that the user gave as options.
        merge: Whether conditions that differ give only a warning.

    Attributes:
        reported: What this import's files said of conditions for which the profile has no value. The run stores it.
        warnings: One for each file that was merged although its conditions differ.
    """

    def __init__(self, table: Table, name: str, stated: Mapping[str, Any], merge: bool) -> None:
        self._table = table
        self._name = name
        self._stated = stated
        self._merge = merge
        self.reported: dict[str, str] = {}
        self.warnings: list[str] = []
        # Where runs that were merged disagree, the oldest counts.
        self._reported_before: dict[str, str] = {}
        for run in reversed(table.stored_runs(name)):
            if not run.dropped:
                self._reported_before |= run.settings.get("reported", {})

    def profile_for(self, measurements: Measurements) -> Profile:
        """Returns the stored profile if the measurements fit it, or a new one if there is none."""
        _require_true_precision(measurements, self._stated.get("precision"))
        conditions = {**measurements.conditions, **self._stated}
        stored = self._table.profile(self._name)
        if stored is None:
            self.reported |= measurements.reported
            return replace(_unknown_profile(self._name), **conditions)
        conditions, reported = self._comparable(stored, conditions, measurements.reported)
        differences = stored.differences(replace(stored, **{"kind": IMPORTED, **conditions}))
        known = self.reported | self._reported_before
        for key, value in reported.items():
            if key in known and known[key] != value:
                differences.append(f"{key} {known[key]} against {value}")
        self.reported = reported | self.reported
        if differences and not self._merge:
            raise InputError(
                f"Profile {self._name!r} holds rows from other conditions ({'; '.join(differences)}). "
                "Import under a new --device name, or pass --merge if they are truly the same."
            )
        if differences:
            self.warnings.append(f"Profile {self._name!r} keeps its own conditions ({'; '.join(differences)}).")
        return stored

    def _comparable(
        self, stored: Profile, conditions: Mapping[str, Any], reported: Mapping[str, str]
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Returns a file's conditions and reported conditions, without what only seems to differ from the profile."""
        conditions = dict(conditions)
        reported = dict(reported)
        if conditions.get("runtime") in RUNTIMES and stored.runtime not in RUNTIMES:
            conditions["runtime"] = stored.runtime  # The user may have worded it otherwise.
        precision = conditions.get("precision")
        if precision and "precision" not in self._stated:
            if stored.precision == UNKNOWN and precision not in (UNKNOWN, "int8"):
                # It need only agree with other files. But int8 must be the profile's, since it changes the graphs.
                reported["precision"] = conditions.pop("precision")
            elif _precisions_agree(stored.precision, precision):
                del conditions["precision"]
        return conditions, reported


def _unknown_profile(name: str) -> Profile:
    """Returns an imported profile of which nothing is stated."""
    return Profile(
        name=name,
        kind=IMPORTED,
        hardware=UNKNOWN,
        runtime=UNKNOWN,
        precision=UNKNOWN,
        threads=0,
        power_mode=UNKNOWN,
        drops_dead_branches=False,
    )


def _require_true_precision(measurements: Measurements, precision: str | None) -> None:
    """Refuses a `--precision` that the files contradict."""
    found = measurements.conditions.get("precision", UNKNOWN)
    if precision and found != UNKNOWN and not _precisions_agree(precision, found):
        raise InputError(
            f"{measurements.description} was run in {found}, not in {precision}. Leave --precision out, or run it "
            f"again in {precision}: a runtime may choose a lower one unasked."
        )


def _precisions_agree(stated: str, found: str) -> bool:
    # Reports do not tell tf32 from float32.
    return stated == found or (stated == "tf32" and found == "float32")
