"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

WorkdirOption = Annotated[
    Path | None, Option("--workdir", metavar="DIR", help="The work folder. Default: $HWPROF_WORKDIR, or ./hwprof-work.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON value.")]
DeviceOption = Annotated[
    str | None,
    Option("--device", help="A kind of device, a profile or a predictor file. Default: the work folder's one profile."),
]
ProfileOption = Annotated[str | None, Option("--device", help="A profile, or its kind. Default: the only one.")]
BudgetOption = Annotated[str, Option("--budget", metavar="TIME", help="How long to run: 300, 90s, 5m or 2h.")]
ThreadsOption = Annotated[int | None, Option("--threads", help="Threads for the runtime. Default: 1.")]
PrecisionOption = Annotated[
    str | None, Option("--precision", help="float32, float16, bfloat16, tf32 or int8, as far as the device has it.")
]
ModeOption = Annotated[str | None, Option("--mode", help="On gpu: eager (the default), or graph for CUDA graphs.")]
HostOption = Annotated[
    str | None, Option("--host", metavar="SSH", help="Reach the device on another machine, like user@board.")
]
EnvOption = Annotated[
    str | None,
    Option("--env", metavar="PATH", help="The Python, environment or OpenVINO installation that has the runtime."),
]
ShapeOption = Annotated[
    list[str] | None, Option("--shape", metavar="NAME=1x3x224x224", help="The shape of an input. Repeat it for others.")
]
DataOption = Annotated[
    Path | None, Option("--data", metavar="DIR", help="A KITTI 2015 folder. Default: Middlebury's Motorcycle pair.")
]
BoardOption = Annotated[
    str | None, Option("--board", help="On zynq: zcu104 (the default), zcu102, kv260, pynq-z2 or zc706.")
]
ClockOption = Annotated[float | None, Option("--clock", metavar="MHZ", help="On zynq. Default: the board's.")]
LanesOption = Annotated[
    int | None, Option("--lanes", help="On zynq: channels at once, 4, 8, 16 or 32. Default: as many as fit.")
]
TileOption = Annotated[int | None, Option("--tile", metavar="PIXELS", help="On zynq: a tile's size. Default: 1024.")]
BitstreamOption = Annotated[
    Path | None, Option("--bitstream", metavar="FILE", help="On zynq: engine.bit, with its .hwh beside it.")
]
SafeOption = Annotated[bool, Option("--safe", help="Compare --max-latency with the top of the 90% interval.")]
ModelsArgument = Annotated[list[str], Argument(metavar="MODEL...", help="ONNX files.")]


def split_names(entries: list[str] | None) -> list[str]:
    return [name for entry in entries or () for name in entry.split(",") if name.strip()]
