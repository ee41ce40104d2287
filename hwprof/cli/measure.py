"""The `hwprof measure` command."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

import hwprof
from hwprof.cli.options import (
    BitstreamOption,
    DeviceOption,
    EnvOption,
    HostOption,
    JsonOption,
    ModelsArgument,
    ModeOption,
    PrecisionOption,
    ShapeOption,
    ThreadsOption,
    ValueOption,
    WorkdirOption,
)
from hwprof.cli.output import error_entry, print_json, print_warnings, progress_display, say, say_slow_state
from hwprof.errors import HwprofError
from hwprof.graph.sizes import parse_shapes, parse_values
from hwprof.units import milliseconds

if TYPE_CHECKING:
    from hwprof.profiler.timing.summary import Measurement


def measure(
    models: ModelsArgument,
    device: DeviceOption = None,
    shape: ShapeOption = None,
    value: ValueOption = None,
    budget: Annotated[
        str | None,
        Option(metavar="TIME", help="How long to run. Default: 4s for each model, and up to 2m more in a slow spell."),
    ] = None,
    threads: ThreadsOption = None,
    precision: PrecisionOption = None,
    mode: ModeOption = None,
    host: HostOption = None,
    env: EnvOption = None,
    bitstream: BitstreamOption = None,
    workdir: WorkdirOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure the real latency of ONNX files, side by side.

    Example: hwprof measure model.onnx --device cpu
    """
    with progress_display("measure") as progress:
        results = hwprof.measure(
            models,
            device,
            shapes=parse_shapes(shape),
            values=parse_values(value),
            budget=budget,
            threads=threads,
            precision=precision,
            mode=mode,
            host=host,
            env=env,
            bitstream=bitstream,
            workdir=workdir,
            progress=progress,
        )
    entries: list[Any] = []
    for model, result in zip(models, results, strict=True):
        if isinstance(result, HwprofError):
            entries.append(error_entry(model, result))
            continue
        entries.append(result)
        if not as_json:
            _show(result)
    if as_json:
        print_json(entries)
    statuses = [result.exit_status for result in results if isinstance(result, HwprofError)]
    if statuses:
        raise Exit(max(statuses))


def _show(result: "Measurement") -> None:
    state = "measured" if result.saw_fast_state else "measured while disturbed"
    say(
        f"{result.model}: {milliseconds(result.latency_ms)} ms on {result.device}, {state} "
        f"(90% interval: {milliseconds(result.low_ms)} to {milliseconds(result.high_ms)} ms; "
        f"95th percentile of calls: {milliseconds(result.p95_ms)} ms)"
    )
    if result.device_ms is not None and result.transfer_ms is not None:
        say(f"  {milliseconds(result.device_ms)} ms on the device, {milliseconds(result.transfer_ms)} ms in transfer")
    say_slow_state(result)
    print_warnings(result.warnings)
