"""Timing a whole process, with its peak memory."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Measured:
    seconds: float
    gigabytes: float
    stdout: str


def measure(command: list[str | Path], cache: Path) -> Measured:
    """Needs GNU time: a child of this process would inherit its peak."""
    with tempfile.NamedTemporaryFile("r") as peak:
        started = time.perf_counter()
        environment = os.environ | {"NEWKIND_CACHE": str(cache)}
        timed = ["time", "-f", "%M", "-o", peak.name, *command]
        done = subprocess.run(timed, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"{command} failed:\n{done.stderr}")
        return Measured(time.perf_counter() - started, int(peak.read()) * 1024 / 1e9, done.stdout)


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
