"""Finds flow files, and names the output for each."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from flowrecon.io.destinations import check_apart, check_file, check_folder, check_free
from flowrecon.io.flow import FLOW_SUFFIXES
from flowrecon.io.paths import natural_key


def flow_files(folder: Path, keep: Callable[[list[Path]], list[Path]] = list) -> dict[Path, Path]:
    """The flow files in and below a folder in natural order, by relative name without extension."""
    found: dict[Path, Path] = {}
    paths = keep(list(_walk(folder)))
    # Beside flows of another format, an archive is more likely a calibration or a log.
    for path in [path for path in paths if path.suffix.lower() != ".npz"] or paths:
        name = path.relative_to(folder).with_suffix("")
        if found.setdefault(name, path) != path:
            raise ValueError(f"{found[name]} and {path} differ only in extension. Move one away.")
    if not found:
        raise ValueError(f"{folder}: the folder holds no flow files ({', '.join(FLOW_SUFFIXES)}).")
    return found


def _walk(folder: Path) -> Iterable[Path]:
    for path in sorted(folder.iterdir(), key=natural_key):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path)
        elif path.suffix.lower() in FLOW_SUFFIXES:
            yield path


def targets(
    source: Path, output: Path, suffixes: Collection[str], suffix: str, force: bool
) -> dict[Path, Path]:
    """A checked output path for a flow file, or for each flow file under a folder.

    A single output may have any of ``suffixes``. Those in a folder get ``suffix``.
    """
    source.stat()  # so that a missing folder is called missing
    if not source.is_dir():
        check_apart([output], [source])
        check_file(output, suffixes, force)
        return {source: output}
    check_folder(output)
    paths = {path: output / f"{name}{suffix}" for name, path in flow_files(source).items()}
    check_apart(paths.values(), paths)
    check_free(paths.values(), force)
    return paths
