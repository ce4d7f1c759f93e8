"""A user's virtual environment, outside the checkout."""

import json
import os
import re
import subprocess
from pathlib import Path


def run(*command, cwd=None, succeeds=True, **variables):
    """With none of the caller's settings of flowrecon, but the given ones."""
    ours = ("FLOWRECON_", "CUDACXX", "PYTHONPATH")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    result = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True, timeout=1800
    )
    assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
    return result


def _site_packages(python):
    found = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    return Path(found.stdout.strip())


class Environment:
    """Has every package of ``base`` but flowrecon, by links, which pip will not uninstall."""

    def __init__(self, folder, base):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        run(base, "-m", "venv", "--without-pip", folder / "venv")
        borrowed = folder / "borrowed"
        borrowed.mkdir()
        for entry in _site_packages(base).iterdir():
            if "flowrecon" not in entry.name:
                (borrowed / entry.name).symlink_to(entry)
        (_site_packages(self.bin / "python") / "borrowed.pth").write_text(str(borrowed))

    def run(self, program, *arguments, **variables):
        return run(self.bin / program, *arguments, cwd=self.folder, **variables)

    def install(self, *arguments, **variables):
        """The names of all that pip installed."""
        report = self.folder / "report.json"
        self.run("python", "-m", "pip", "install", "--report", report, *arguments, **variables)
        return [item["metadata"]["name"] for item in json.loads(report.read_text())["install"]]

    def info(self, **variables):
        lines = self.run("flowrecon", "info", **variables).stdout.splitlines()
        return dict(line.split(maxsplit=1) for line in lines)

    def demo(self, **variables):
        """The backend and the warnings of a demo that found the flow."""
        result = self.run("flowrecon", "demo", "--quick", "--force", **variables)
        before, after = re.search(r"error: (\S+) px before, (\S+) px after", result.stdout).groups()
        assert float(after) < float(before) / 4
        assert (self.folder / "demo.png").stat().st_size
        warnings = [line for line in result.stderr.splitlines() if "warning" in line.lower()]
        return re.search(r"Backend: (\w+)", result.stdout)[1], warnings
