import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

import flowrecon as fr
from flowrecon.cli import main

DOCS = Path(__file__).parents[2] / "docs"


def before_and_after(label, text):
    return [float(x) for x in re.search(rf"{label}: (\S+).* before, (\S+)", text).groups()]


def test_the_demo_brings_the_error_under_its_target(run):
    text = run("demo").stdout
    before, after = before_and_after("End-point error", text)
    assert before == 34.3 and after <= 2.1
    before, after = before_and_after("SSIM", text)
    assert before < 0.4 and after > 0.85
    before, after = before_and_after("Its loss", text)
    assert after < 0.7 * before
    before, after = before_and_after("Its end-point error", text)
    assert after < before / 8
    assert fr.read_image("demo.png").std() > 0.1


def test_the_quick_demo_runs_on_the_fallback(run, refused):
    Path("old.jpg").touch()
    assert "--force" in refused("demo -o old.jpg")
    with fr.use_backend("kornia"):
        text = run("demo --quick -o old.jpg --force").stdout
    before, after = before_and_after("End-point error", text)
    assert "Backend: kornia" in text and after < before / 10
    assert fr.read_image("old.jpg").shape[0] == 3


def test_info_runs_as_a_module():
    command = [sys.executable, "-m", "flowrecon", "info"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = dict(line.split(maxsplit=1) for line in text.splitlines())
    assert lines.keys() == fr.info().keys()
    assert lines["cpu"] == fr.info()["cpu"]


@pytest.mark.parametrize("name", main.commands)
def test_the_manual_names_every_command_and_the_help_explains_every_option(name):
    assert f"`{name}`" in (DOCS / "cli.md").read_text(encoding="utf-8")
    options = [p for p in main.commands[name].params if isinstance(p, click.Option)]
    assert [option.name for option in options if not (option.help or option.hidden)] == []


@pytest.mark.parametrize("page", ["cli", "training", "measuring", "guides/lab-recordings"])
def test_every_option_in_the_manual_exists(page):
    options = (option for command in main.commands.values() for option in command.params)
    known = {name for option in options for name in (*option.opts, *option.secondary_opts)}
    named = set(re.findall(r"--[a-z][a-z-]+", (DOCS / f"{page}.md").read_text(encoding="utf-8")))
    assert named and named - known <= {"--help", "--version", "--standalone", "--nproc-per-node"}
