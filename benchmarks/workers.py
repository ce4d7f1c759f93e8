"""Runs the programs in ``scripts/``, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

from .case import Setting

SCRIPTS = Path(__file__).with_name("scripts")


class WorkFailed(Exception):
    pass


def worker_command(setting: Setting) -> list[str]:
    return [sys.executable, str(SCRIPTS / "worker.py"), setting.build, str(setting.threads)]


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise WorkFailed(f"{' '.join(command)} failed: {done.stderr.strip()}")
    return done.stdout
