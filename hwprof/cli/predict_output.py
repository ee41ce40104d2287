"""What `predict` prints: text, or a comment for a pull request."""

from collections import Counter
from collections.abc import Sequence

from hwprof.cli.output import print_summary, print_warnings, say
from hwprof.errors import InputError
from hwprof.predictors import tables
from hwprof.predictors.prediction import Prediction
from hwprof.tables import as_markdown

_MOST_MODELS_NAMED = 3
# GitHub refuses a comment of over 65,536 characters.
_MOST_COMMENT_CHARACTERS = 60_000

_Results = Sequence[Prediction | InputError]


def show(results: _Results, top: int, with_memory: bool) -> None:
    """Prints one prediction in full, or several as a table."""
    predictions = _predictions(results)
    if not predictions:
        return
    if len(results) == 1:
        print_summary(tables.prediction_summary(predictions[0], top))
        print_warnings(predictions[0].warnings)
        for line in _about_lines(predictions):
            say(line)
        return
    # The table comes last, where a terminal leaves it in view.
    print_warnings(_grouped_warnings(predictions))
    for line in _about_lines(predictions):
        say(line)
    for prediction in predictions:
        if top and prediction.changes:
            title = f"{_title(prediction)}: {tables.baseline_line(prediction)}"
            print_summary([title, tables.changes_table(prediction.changes, top), ""])
    for line in _problem_lines(predictions):
        say(line)
    print_summary([tables.comparison_table(results, with_memory), tables.sources_line(predictions)])
    if verdicts := _verdicts(results):
        say(verdicts)


def markdown(results: _Results, top: int, with_memory: bool) -> str:
    """Returns the table, then each failure and what changed, and folded away the totals and the warnings."""
    predictions = _predictions(results)
    parts = [f"### hwprof: {_verdicts(results) or 'predicted latency'}"]
    parts.append(tables.comparison_table(results, with_memory).markdown())
    if predictions:
        parts.append(as_markdown(tables.sources_line(predictions)))
    problems = _problem_lines(predictions)
    problems += dict.fromkeys(f"{tables.subject_of(one)}: {one}" for one in results if isinstance(one, InputError))
    parts += [_bullets(problems)] if problems else []
    for prediction in sorted(predictions, key=lambda one: not one.problems):
        if top and prediction.changes:
            title = as_markdown(f"{_title(prediction)}: {tables.baseline_line(prediction)}")
            parts.append(f"**{title}**\n\n{tables.changes_table(prediction.changes, top).markdown()}")
    if top and len(predictions) == 1:
        totals = "\n\n".join(table.markdown() for table in tables.totals_tables(predictions[0]))
        parts.append(_folded("Where the time goes", totals))
    if notes := [*_grouped_warnings(predictions), *_about_lines(predictions)]:
        parts.append(_folded("Warnings and notes", _bullets(notes)))
    kept = list(parts)
    while len(kept) > 1 and sum(map(len, kept)) > _MOST_COMMENT_CHARACTERS:
        kept.pop()
    if len(kept) < len(parts):
        kept.append("The rest is too long for a comment. `--format csv` and `--json` have it all.")
    return "\n\n".join(kept)


def _predictions(results: _Results) -> list[Prediction]:
    return [result for result in results if isinstance(result, Prediction)]


def _title(prediction: Prediction) -> str:
    return f"{tables.subject_of(prediction)} on {prediction.device}"


def _problem_lines(predictions: Sequence[Prediction]) -> list[str]:
    return [f"{_title(one)}: {'; '.join(one.problems)}." for one in predictions if one.problems]


def _verdicts(results: _Results) -> str:
    """Returns a line like "FAIL: 2 of 6 do not pass", or nothing if there is no limit and no error."""
    counts = Counter("error" if isinstance(result, InputError) else result.verdict for result in results)
    if counts["pass"] == len(results):
        return "PASS"
    failures = counts["fail"] + counts["unsure"]
    phrases = [f"{failures} of {len(results)} did not pass"] if failures else []
    phrases += [f"{counts['error']} of {len(results)} could not be predicted"] if counts["error"] else []
    return f"{'FAIL' if failures else 'ERROR'}: {', and '.join(phrases)}" if phrases else ""


def _grouped_warnings(predictions: Sequence[Prediction]) -> list[str]:
    """Returns each warning once, after the devices and the models that have it."""
    by_warning: dict[str, list[Prediction]] = {}
    for prediction in predictions:
        for warning in prediction.warnings:
            by_warning.setdefault(warning, []).append(prediction)
    lines = []
    for warning, having in by_warning.items():
        models = list(dict.fromkeys(prediction.model for prediction in having))
        named = ", ".join(models) if len(models) <= _MOST_MODELS_NAMED else f"{len(models)} models"
        devices = ", ".join(dict.fromkeys(prediction.device for prediction in having))
        lines.append(f"{named} on {devices}: {warning}")
    return lines


def _about_lines(predictions: Sequence[Prediction]) -> list[str]:
    """Returns, once for each starter predictor, what it says of itself."""
    abouts = {prediction.device: prediction.about for prediction in predictions}
    return [
        f"{topic.title()}{f' of {device}' if len(abouts) > 1 else ''}: {text}"
        for device, about in abouts.items()
        for topic, text in about.items()
    ]


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {as_markdown(line)}" for line in lines)


def _folded(title: str, content: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{content}\n\n</details>"
