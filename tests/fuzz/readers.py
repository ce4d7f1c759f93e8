"""Fuzz the file readers with atheris; docs/dev/readers.md says how to run it."""

import struct
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

# The first byte of an input chooses among the chosen readers, and the rest is the file.
READERS = ("flo", "pfm", "npy", "npz", "png", "flo5", "picture")


def with_checksums(data):
    """Mend a PNG's checksums, at which nearly every mutation would stop."""
    data, start = bytearray(data), 8
    while start + 12 <= len(data):
        end = start + 8 + int.from_bytes(data[start : start + 4])
        if end + 4 > len(data):
            break
        struct.pack_into(">I", data, end, zlib.crc32(data[start + 4 : end]))
        start = end + 4
    return bytes(data)


def main():
    import atheris

    with atheris.instrument_imports(include=["flowrecon"]):
        import flowrecon.io  # noqa: F401
    from tests.io.contract import is_read
    from tests.io.samples import flow_files, picture_files

    flags = [argument for argument in sys.argv[1:] if argument.startswith("-")]
    readers = [argument for argument in sys.argv[1:] if argument not in flags] or READERS
    folder = Path(tempfile.mkdtemp(prefix="flowrecon-fuzz-"))
    corpus = folder / "corpus"
    corpus.mkdir()
    seeds = [(name.split(".")[1], data) for name, data in flow_files().items()]
    seeds += [("picture", data) for data in picture_files().values()]
    for index, (reader, data) in enumerate(seeds):
        if reader in readers:
            (corpus / str(index)).write_bytes(bytes([readers.index(reader)]) + data)

    def read_one(data):
        if not data:
            return
        reader, data = readers[data[0] % len(readers)], data[1:]
        path = folder / f"input.{reader}"
        path.unlink(missing_ok=True)
        path.write_bytes(with_checksums(data) if data.startswith(b"\x89PNG") else data)
        is_read(path, as_flow=reader != "picture")

    warnings.simplefilter("error")
    limits = ["-rss_limit_mb=3072", "-timeout=20", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], *limits, *flags, str(corpus)], read_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
