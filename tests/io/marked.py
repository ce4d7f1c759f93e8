"""Recordings whose every page shows its own place: 100 t + 10 z + c."""

import struct

import numpy as np
import tifffile
from PIL import Image

from flowrecon.io import Recording

SIZE = 6, 8


def marked(axes="TZC", **sizes):
    """Uint16 pages along ``axes``."""
    places = np.indices([sizes.get(axis, 1) for axis in axes])
    weights = [{"T": 100, "Z": 10, "C": 1}[axis] for axis in axes]
    return np.tensordot(weights, places, 1).astype("u2")[..., None, None] + np.zeros(SIZE, "u2")


def expected(times, z=0, channels=1):
    times = range(times) if isinstance(times, int) else times
    return [[100 * t + 10 * z + c for c in range(channels)] for t in times]


def mark(image):
    return (image[:, 0, 0] * 65535).round().int().tolist()


def marks(source, **options):
    """Each frame's channels, which streaming and indexing must agree on."""
    recording = source if isinstance(source, Recording) else Recording(source, **options)
    streamed = list(map(mark, recording))
    assert [mark(recording[index]) for index in range(len(recording))] == streamed
    return streamed


def stack(path, pages, axes=None, **options):
    metadata = {**({"axes": axes + "YX"} if axes else {}), **options.pop("metadata", {})}
    tifffile.imwrite(path, pages, photometric="minisblack", metadata=metadata, **options)
    return path


def pictures(folder, values):
    """A picture of each value, under its name."""
    for name, value in values.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full(SIZE, value, "u2")).save(folder / name)
    return folder


def scanimage(path, pages, settings, first=None):
    """ScanImage's BigTIFF: a header after byte 16, which each page's software tag repeats."""
    header = "".join(f"SI.{name} = {value}\n" for name, value in settings.items()).encode() + b"\0"
    text = (f"frameNumberAcquisition = {first}\n" if first else "no frame numbers").encode() + b"\0"
    data = bytearray(struct.pack("<2sHHHQ", b"II", 43, 8, 0, 0))
    data += struct.pack("<4I", 0x07030301, 4, len(header), 3) + header + b"{}\0" + text
    link, (height, width) = 8, SIZE
    for page in pages.reshape(-1, *SIZE):
        data += bytes(len(data) % 2)
        data[link : link + 8] = struct.pack("<Q", len(data))
        tags = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 16), (262, 3, 1, 1)]
        tags += [(270, 2, len(text), 35 + len(header)), (273, 16, 1, len(data) + 16 + 20 * 9)]
        tags += [(278, 4, 1, height), (279, 16, 1, page.nbytes), (305, 2, len(header), 32)]
        data += struct.pack("<Q", 9) + b"".join(struct.pack("<HHQQ", *tag) for tag in tags)
        link = len(data)
        data += bytes(8) + page.astype("<u2").tobytes()
    path.write_bytes(data)
    return path


def ome_set(folder, parts, kind="full", pixels="", **sizes):
    """One OME image in several files. ``parts`` lists the (t, z, c) of each file's pages."""
    data = "".join(
        f'<TiffData FirstT="{t}" FirstZ="{z}" FirstC="{c}" IFD="{page}" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for name, places in parts.items()
        for page, (t, z, c) in enumerate(places)
    )
    shape = " ".join(f'Size{axis}="{sizes.get(axis, 1)}"' for axis in "TZC")
    image = (
        f'<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint16" {shape} '
        f'SizeY="{SIZE[0]}" SizeX="{SIZE[1]}" {pixels}>{data}</Pixels></Image>'
    )

    def xml(name, body):
        space = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        return f'<?xml version="1.0"?><OME xmlns="{space}" UUID="urn:uuid:{name}">{body}</OME>'

    main = {"companion": "set.companion.ome", "main": next(iter(parts))}.get(kind)
    if kind == "companion":
        (folder / main).write_text(xml(main, image))
    link = f'<BinaryOnly MetadataFile="{main}" UUID="urn:uuid:{main}"/>'
    for name, places in parts.items():
        pages = np.stack([marked(**sizes)[place] for place in places])
        description = xml(name, image if main in (None, name) else link)
        options = {"photometric": "minisblack", "description": description, "metadata": None}
        tifffile.imwrite(folder / name, pages, **options)
    return folder
