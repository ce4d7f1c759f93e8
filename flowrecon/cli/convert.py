"""``flowrecon convert``."""

from pathlib import Path

import click

import flowrecon as fr
from flowrecon.cli import _common, _files
from flowrecon.io import destinations
from flowrecon.io.flow import FLOW_SUFFIXES


@click.command()
@click.argument("source", type=_common.PATH)
@_common.output_option("A flow file for one flow, or a folder for many.", required=True)
@_common.format_option
@_common.encoding_option
@_common.force_option
def convert(
    source: Path, output: Path, extension: str | None, encoding: str | None, force: bool
) -> None:
    """Write a flow file, or a folder of them, in another format.

    The formats are .flo, .png (KITTI), .pfm, .npy, .npz and .flo5. Unknown pixels stay unknown.

    \b
      flowrecon convert flow.flo -o flow.npy
      flowrecon convert flows -o kitti --format png
    """
    if source.is_file():
        _common.refuse("is for folders; a file's extension sets its format", format=extension)
    targets = _files.targets(source, output, FLOW_SUFFIXES, f".{extension or 'flo'}", force)
    for path, target in _common.progress_bar(targets.items()):
        flow, valid = fr.read_flow(path, encoding=encoding)
        fr.write_flow(destinations.with_folder(target), flow, valid)
    _common.report(output, len(targets) if source.is_dir() else None)
