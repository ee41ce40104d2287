"""Finds AMD's HLS tool, in whichever spelling, and runs a project through it."""

import hashlib
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hwprof.errors import DeviceError, InputError
from hwprof.hls.amd.reports import CosimReport, SynthesisReport, read_report
from hwprof.hls.codegen.project import SOURCES, write_files
from hwprof.hls.design import Design

# The newest first. v++ takes no Tcl, and cannot co-simulate by itself.
_SPELLINGS = {
    "vitis-run": ("--mode", "hls", "--tcl", "hls.tcl"),
    "vitis_hls": ("-f", "hls.tcl"),
    "vivado_hls": ("-f", "hls.tcl"),
    "v++": ("-c", "--mode", "hls", "--config", "hls.cfg", "--work_dir", "hls_component"),
}
_INSTALLATIONS = ("XILINX_VITIS", "XILINX_HLS", "XILINX_VIVADO")
_ENGINE_FILES = ("engine.h", *SOURCES, "hls.tcl")
Files = Mapping[str, bytes]


class ToolTimeoutError(DeviceError):
    """The tool was stopped, which says nothing against the design."""


@dataclass(frozen=True)
class Tool:
    name: str
    path: Path

    @property
    def cosimulates(self) -> bool:
        return self.name != "v++"


def find_tool() -> Tool | None:
    folders = [str(Path(os.environ[name], "bin")) for name in _INSTALLATIONS if os.environ.get(name)]
    search = os.pathsep.join([os.environ.get("PATH", ""), *folders])
    found = ((name, shutil.which(name, path=search)) for name in _SPELLINGS)
    return next((Tool(name, Path(path).absolute()) for name, path in found if path), None)


class ToolRunner:
    """Keeps every report in `cache`, under a hash of the tool and of the files that led to it."""

    def __init__(self, tool: Tool, design: Design, cache: Path) -> None:
        self._tool, self._design, self._cache = tool, design, cache.absolute()
        self._solution = "hls_project/solution" if tool.cosimulates else "hls_component/hls"

    def synthesise(self, files: Files, timeout_s: float, keep_project: bool = False) -> SynthesisReport:
        """`keep_project` is for `cosimulate`. A project takes far more room than its report."""
        project, kept = self._project(files), self._project(files).with_suffix(".xml")
        if not kept.exists() or (keep_project and not (project / self._solution / "syn/report/csynth.done").exists()):
            self._run(project, files, "synth", timeout_s)
            reports = project / self._solution / "syn/report"
            # Only the former has the loops of all modules, but old releases lack it.
            whole = reports / "csynth.xml"
            self._keep(whole if whole.exists() else reports / f"{self._design.top}_csynth.xml", kept, project)
            (reports / "csynth.done").touch()
            if not keep_project:
                shutil.rmtree(project)
        report = read_report(kept)
        assert isinstance(report, SynthesisReport)
        return report

    def cosimulate(self, files: Files, timeout_s: float) -> CosimReport:
        """Runs other data through an engine that was synthesised and kept."""
        project, kept = self._project(files), self._cache / f"{self._key(files, *files)}.rpt"
        if not kept.exists():
            written = project / self._solution / f"sim/report/{self._design.top}_cosim.rpt"
            written.unlink(missing_ok=True)
            self._run(project, files, "cosim", timeout_s)
            self._keep(written, kept, project)
        report = read_report(kept)
        assert isinstance(report, CosimReport)
        return report

    def _project(self, files: Files) -> Path:
        return self._cache / self._key(files, *_ENGINE_FILES)

    def _key(self, files: Files, *names: str) -> str:
        tool = self._tool.path.resolve()
        parts = [f"{tool} {tool.stat().st_mtime_ns}".encode(), *(files[name] for name in names)]
        return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:20]

    def _keep(self, report: Path, kept: Path, project: Path) -> None:
        try:
            read_report(report)
        except InputError as error:
            raise DeviceError(
                f"{self._tool.name} wrote no usable {report.name}. See {project / 'tool.log'}."
            ) from error
        write_files({kept.name: report.read_bytes()}, kept.parent)

    def _run(self, project: Path, files: Files, steps: str, timeout_s: float) -> None:
        write_files(files, project)
        name, log = self._tool.name, project / "tool.log"
        with log.open("wb") as output:
            try:
                process = subprocess.Popen(
                    [self._tool.path, *_SPELLINGS[name]], cwd=project, env=os.environ | {"HWPROF_STEPS": steps},
                    stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True,
                )  # fmt: skip
            except OSError as error:
                raise DeviceError(f"Cannot start {self._tool.path}: {error.strerror}. Install it again.") from error
        try:
            status = process.wait(max(timeout_s, 0))
        except subprocess.TimeoutExpired:
            raise ToolTimeoutError(f"{name} did not finish its step '{steps}' in {timeout_s:.0f} s.") from None
        finally:
            # The tool is a script, whose children would outlive it.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if status:
            errors = [line for line in log.read_text("utf-8", "replace").splitlines() if "ERROR" in line]
            raise DeviceError(f"{name} failed its step '{steps}'. {' '.join(errors[:2])[:400]} See {log}.")
