"""The report's section on the user's models: a chart across devices, where their time goes, and what changed."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, takewhile
from typing import NamedTuple

from hwprof.data.results import format_axes
from hwprof.errors import HwprofError
from hwprof.predictors.predict import Target, UnsuitedError
from hwprof.predictors.prediction import Prediction
from hwprof.predictors.tables import by_model, subject_of

# Colours that people with any common colour blindness can tell apart, after Okabe and Ito.
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_REST_COLOUR = "#c4cad2"
# Outlines around the origin: a circle, a square, a diamond, and two triangles.
_MARKS = (
    "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
    "M-4.5-4.5h9v9h-9z",
    "M0-6l6 6l-6 6l-6-6z",
    "M0-6l6 10h-12z",
    "M0 6l6-10h-12z",
)
# The axis reaches this factor beyond the outermost times.
_AXIS_MARGIN = 1.25
_LEAST_AXIS_RATIO = 3
_MOST_TICKS = 7


class Row(NamedTuple):
    """One model at one size. `label` lacks the folder that all share. `answers` has an entry for each device."""

    label: str
    answers: list[Prediction | HwprofError]

    @property
    def predictions(self) -> list[Prediction]:
        return [answer for answer in self.answers if isinstance(answer, Prediction)]


class Series(NamedTuple):
    """A device, with its mark in the chart."""

    name: str
    source: str
    colour: str
    mark: str


class Segment(NamedTuple):
    """One operator's part of a bar."""

    name: str
    colour: str
    share: float


class ModelsSection:
    """What the report shows of the models.

    Attributes:
        results: The predictions, and the errors in their place.
        limit_ms: The limit on latency, if there is one.
        devices: The devices that have a predictor.
        folder: The folder that all the models are in, which their labels leave out.
        rows: Those that have a prediction on any device, fastest first.
        errors: Why each that could not be read was not.
        refusals: For each that was read and suits no device, the reasons.
        names: The models that were read.
        baseline: The name of the baseline, if there is one.
        colours: The colour of each of the operators that take the most time.
    """

    def __init__(
        self, results: Sequence[Prediction | HwprofError], targets: Sequence[Target], limit_ms: float | None
    ) -> None:
        self.results = results
        self.limit_ms = limit_ms
        self.devices = [
            Series(target.name, target.latency_model.parameters.source, colour, mark)
            for target, colour, mark in zip(targets, cycle(_COLOURS), cycle(_MARKS), strict=False)
        ]
        predictions = [result for result in results if isinstance(result, Prediction)]
        self.folder = _shared_folder([prediction.model for prediction in predictions])
        self.rows: list[Row] = []
        self.errors: dict[str, str] = {}
        self.refusals: dict[str, str] = {}
        for by_device in by_model(results):
            first, *_ = answers = list(by_device.values())
            label = f"{first.model.removeprefix(self.folder)} {format_axes(first.axes)}".strip()
            row = Row(label, answers)
            if row.predictions:
                self.rows.append(row)
            elif isinstance(first, UnsuitedError):
                self.refusals[subject_of(first)] = " ".join(dict.fromkeys(map(str, answers)))
            else:
                self.errors[subject_of(first)] = str(first)
        read = [result for result in results if isinstance(result, Prediction | UnsuitedError)]
        self.names = list(dict.fromkeys(result.model for result in read))
        self.baseline = next((prediction.baseline for prediction in predictions), None)

        times_ms = [prediction.latency_ms for prediction in predictions] + ([limit_ms] if limit_ms else [])
        times_ms = [time_ms for time_ms in times_ms if 0 < time_ms < math.inf] or [1.0]
        self._low_ms = min(times_ms) / _AXIS_MARGIN
        self._high_ms = max(max(times_ms) * _AXIS_MARGIN, self._low_ms * _LEAST_AXIS_RATIO)
        shares: dict[str, float] = defaultdict(float)
        for total in (total for prediction in predictions for total in prediction.operators):
            shares[total.name] += total.share**2  # A large share in a few models counts most.
        self.colours = dict(zip(sorted(shares, key=lambda name: -shares[name]), _COLOURS, strict=False))

    def place(self, time_ms: float) -> str:
        """Returns where a time lies on the chart's logarithmic axis, as a percentage of its width."""
        on_axis_ms = min(max(time_ms, self._low_ms), self._high_ms)
        return f"{math.log(on_axis_ms / self._low_ms) / math.log(self._high_ms / self._low_ms):.2%}"

    @property
    def ticks(self) -> list[float]:
        """Round times along that axis, as many as a phone has room for."""
        decades = range(math.floor(math.log10(self._low_ms)), math.ceil(math.log10(self._high_ms)))
        for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            times_ms = [step * 10.0**decade for decade in decades for step in steps]
            ticks = [time_ms for time_ms in times_ms if self._low_ms <= time_ms <= self._high_ms]
            if len(ticks) <= _MOST_TICKS:
                return ticks
        return ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]

    def segments(self, prediction: Prediction | None = None) -> list[Segment]:
        """Returns a prediction's bar, with the operators in one order for all. Without one, it gives the legend."""
        shares = {total.name: total.share for total in prediction.operators} if prediction else {}
        segments = [Segment(name, colour, shares.get(name, 0.0)) for name, colour in self.colours.items()]
        return [*segments, Segment("others, and the call", _REST_COLOUR, 1 - sum(part.share for part in segments))]


def _shared_folder(names: Sequence[str]) -> str:
    """Returns the folder that all the names begin with, with its last separator."""
    levels = zip(*(name.split(os.sep)[:-1] for name in names), strict=False)  # noqa: PTH206 - names stay as typed.
    return "".join(level[0] + os.sep for level in takewhile(lambda level: len(set(level)) == 1, levels))
