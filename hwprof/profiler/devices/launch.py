"""The command that starts a worker: here or over SSH, in hwprof's Python or in another."""

import json
import re
import secrets
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from hwprof.errors import InputError

WORKERS = Path(__file__).parents[2] / "workers"
# The current folder leaves the path before anything is imported. The first line of input is the program.
_BOOTSTRAP = "import sys; sys.path[:] = filter(None, sys.path); import json; exec(json.loads(sys.stdin.readline()))"
# Intel's script reads the arguments of the shell that sources it, so they are put aside.
_ENTER = (
    'place=$1; shift; words=("$@"); set --; '
    'if [ -x "$place/bin/python" ]; then '
    'export LD_LIBRARY_PATH="$place/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; exec "$place/bin/python" "${words[@]}"; '
    "fi; "
    'for script in "$place/setupvars.sh" "$place/bin/setupvars.sh"; do '
    'if [ -f "$script" ]; then . "$script" </dev/null; exec python3 "${words[@]}"; fi; '
    "done; "
    'exec "$place" "${words[@]}"'
)
_ENV_CURE = "Give --env a Python, the folder of an environment, or an OpenVINO folder with setupvars.sh."


@dataclass(frozen=True)
class Place:
    """`env` is a Python, an environment's folder or an OpenVINO installation. `isolated` hides the user's packages."""

    host: str | None = None
    env: str | None = None
    isolated: bool = False
    _token: str = field(default_factory=lambda: secrets.token_hex(8))

    def __post_init__(self) -> None:
        if self.host is not None and not re.fullmatch(r"\w[\w.@:/%+\[\]-]*", self.host):
            raise InputError(f"--host {self.host!r} is not usable. Write it like user@board or ssh://user@board:2222.")
        if self.host and not shutil.which("ssh"):
            raise InputError("--host needs the `ssh` command. Install OpenSSH's client.")
        if self.env and not self.host:
            entrances = (Path(self.env, name) for name in ("bin/python", "setupvars.sh", "bin/setupvars.sh"))
            if not (shutil.which(self.env) or any(path.is_file() for path in entrances)):
                raise InputError(f"No Python was found at {self.env}. {_ENV_CURE}")

    @property
    def command(self) -> list[str]:
        arguments = [*["-I"] * self.isolated, "-u", "-c", _BOOTSTRAP]
        if self.env and (self.host or Path(self.env).is_dir()):
            # A remote command starts in the home folder, and quoting keeps ~ from being expanded.
            words = ["bash", "-c", _ENTER, "hwprof", re.sub("^~/", "./", self.env), *arguments]
        else:
            words = [self.env or ("python3" if self.host else sys.executable), *arguments]
        return ["ssh", "-T", "-o", "BatchMode=yes", "--", self.host, shlex.join(words)] if self.host else words

    @property
    def cure(self) -> str:
        """For a worker that never answered."""
        if self.host:
            check = f"Check that `ssh {self.host} python3 --version` works without asking anything."
            return f"{check} {_ENV_CURE}" if self.env else check
        return _ENV_CURE if self.env else "Install hwprof again."

    def program(self, script: Path) -> str:
        """The line that `command` reads first. Another machine gets the sources in it."""
        if not self.host:
            start = f"import runpy; sys.path.insert(0, {str(WORKERS)!r}); "
            return json.dumps(f"{start}runpy.run_path({str(script)!r}, run_name='__main__')")
        sources = {path.name: path.read_text(encoding="utf-8") for path in (*WORKERS.glob("*.py"), script)}
        return json.dumps(f"{sources['remote.py']}\nrun('hwprof-{self._token}-', {sources!r}, {script.name!r})")
