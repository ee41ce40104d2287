"""Waiting for a slow spell to end, which also shows whether the load itself causes it."""

import time

_FIRST_WORK_S = 2.0
_FIRST_REST_S = 1.0
_LONGEST_REST_S = 25.0
# The work before a rest grows faster than the rest does, so that rests take less and less of a long spell.
_WORK_GROWTH = 2.5
_SPELLS_THAT_SHOW_THROTTLING = 3


class RestPolicy:
    """Decides whether the device keeps working during a slow spell, or rests.

    It mostly works, since calm moments are short and a core that wakes is slow at first. But throttling ends only with
    rest, so a spell that goes on is tried with rests of growing length. If three spells in a row end with a rest, each
    after twice as much work as the one before, the device `throttles`. It then rests at the start of every spell.
    """

    def __init__(self) -> None:
        self.throttles = False
        # How long the device works in a spell before it rests, and how long it then rests.
        self._work_s = _FIRST_WORK_S
        self._rest_s = _FIRST_REST_S
        self._spells_ended_by_rest = 0
        self._working_since: float | None = None
        self._just_rested = False

    def rest_s(self) -> float:
        """Returns how long the device should rest now, in a spell that goes on. Zero means that it keeps working."""
        now = time.monotonic()
        if self._just_rested:
            self._rest_s = min(2 * self._rest_s, _LONGEST_REST_S)
            self._work_s *= _WORK_GROWTH
            self._working_since = None
        if self._working_since is None:
            self._working_since = now
        self._just_rested = self.throttles or now - self._working_since >= self._work_s
        return self._rest_s if self._just_rested else 0.0

    def end_spell(self) -> None:
        """Ends the slow spell, if there was one. Call this whenever the device is calm."""
        if self._just_rested:
            self._spells_ended_by_rest += 1
            self._work_s *= 2
        elif self._working_since is not None:
            self._spells_ended_by_rest = 0
            self._work_s = max(self._work_s, 2 * (time.monotonic() - self._working_since))
        if self._spells_ended_by_rest >= _SPELLS_THAT_SHOW_THROTTLING:
            self.throttles = True
        self._working_since = None
        self._just_rested = False
