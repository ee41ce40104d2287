"""What `nvidia-smi` tells of a card. Jetson boards have no such tool, or little in it, and so tell nothing."""

import subprocess
import time
from typing import Any, Dict, List

INTERVAL_S = 5.0
READINGS = {"clocks.sm": "clock_mhz", "clocks.mem": "memory_clock_mhz", "temperature.gpu": "temperature_c"}


class Card:
    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.due = 0.0
        self.state: Dict[str, Any] = {}

    def power_mode(self) -> str:
        limit = self.query("--query-gpu=power.limit")
        return "{:.0f} W".format(float(limit[0])) if limit and limit[0][:1].isdigit() else "unknown"

    def conditions(self) -> Dict[str, Any]:
        """Asking takes a tenth of a second, so an answer is kept for a while."""
        if time.monotonic() >= self.due:
            readings = self.query("--query-gpu=" + ",".join(READINGS))
            self.state = {key: int(text) for key, text in zip(READINGS.values(), readings) if text.isdigit()}
            # In a container the numbers are not ours to recognise, so one of them is taken to be this process.
            processes = [text for text in self.query("--query-compute-apps=pid") if text.isdigit()]
            if processes:
                self.state["other_processes"] = len(processes) - 1
            self.due = time.monotonic() + INTERVAL_S
        return self.state

    def query(self, option: str) -> List[str]:
        command = ["nvidia-smi", "--id=" + self.identity, option, "--format=csv,noheader,nounits"]
        try:
            text = subprocess.check_output(command, stdin=subprocess.DEVNULL, universal_newlines=True, timeout=5)
        except (OSError, subprocess.SubprocessError):
            return []
        return [cell.strip() for line in text.splitlines() for cell in line.split(",")]
