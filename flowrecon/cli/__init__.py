"""The ``flowrecon`` command."""

import click

import flowrecon as fr
from flowrecon.cli import (
    apply,
    assess,
    check,
    convert,
    demo,
    evaluate,
    fit,
    show,
    stabilize,
    track,
    train,
    warp,
)
from flowrecon.cli._errors import OneLineGroup


@click.group(
    cls=OneLineGroup,
    commands=[
        fit.fit,
        train.train,
        apply.apply,
        assess.assess,
        stabilize.stabilize,
        track.track,
        warp.warp,
        show.show,
        evaluate.evaluate,
        convert.convert,
        demo.demo,
        check.check,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="flowrecon", prog_name="flowrecon")
def main() -> None:
    """Fit, learn, view, score and convert optical flow."""


@main.command()
def info() -> None:
    """Print versions, and what runs on each kind of device."""
    for name, value in fr.info().items():
        click.echo(f"{name:<10} {value}")
