"""The options that say how a recording is read."""

import click
import pytest
from click.testing import CliRunner

from flowrecon.cli import _sources


@click.command()
@click.option("--before", default=1)
@_sources.options
@click.option("--after", default=2)
def command(before, after, reading):
    click.echo((before, after, reading))


@pytest.mark.parametrize(
    ("words", "reading"),
    [
        ([], {}),
        (["--channel", "0", "--plane", " 02", "--join"], {"channel": 0, "plane": 2, "join": True}),
        (["--pages", "Z", "--pairs", "Double-frame"], {"pages": "planes", "pairs": "double"}),
    ],
)
def test_the_options_that_were_given_come_as_one_dict(words, reading):
    assert CliRunner().invoke(command, words).output == f"{(1, 2, reading)}\n"


@pytest.mark.parametrize("value", ["-1", "GFP", "1.5", "0,1", ""])
def test_a_channel_is_a_number_from_0(value):
    result = CliRunner().invoke(command, ["--channel", value])
    assert result.exit_code == 2 and "Invalid value for '--channel'" in result.output
