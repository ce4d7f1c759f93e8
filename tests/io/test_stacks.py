"""TIFF stacks, and recordings of several files."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from flowrecon.io import Recording, read_frames, read_image
from tests.io.samples import noise, png, tiff

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PAGES = noise(5, 18, 20)
FRAMES = torch.tensor(PAGES / 65535).float()[:, None]
KINDS = {
    "plain": {"metadata": None},
    "shaped": {},
    "imagej-time": {"imagej": True, "metadata": {"axes": "TYX"}},
    "imagej-slices": {"imagej": True, "metadata": {"axes": "ZYX"}},
    "imagej-channels": {"imagej": True},
    "imagej-one-header": {"imagej": True, "truncate": True, "byteorder": ">"},
    "ome": {"ome": True, "metadata": {"axes": "TYX"}},
    "bigtiff": {"bigtiff": True, "byteorder": ">"},
    "tiled": {"tile": (16, 16), "compression": "zlib"},
    "lzw": {"compression": "lzw", "predictor": True, "rowsperstrip": 4},
}
# Cut within their second page, these look like one picture with careless tags.
ONE_HEADER_FIRST = ["plain", "imagej-one-header", "ome"]


def read(source, **options):
    return torch.stack(list(read_frames(source, **options)))


@pytest.mark.parametrize("kind", KINDS)
def test_every_page_is_a_frame(put, kind):
    path = put("a.tif", tiff(PAGES, **KINDS[kind]))
    assert torch.equal(read(path), FRAMES)
    assert torch.equal(read(path, start=1, stop=3), FRAMES[1:3])
    assert torch.equal(read_image(path), FRAMES[0])
    assert (Recording(path).stated_length(), Recording(path).fps) == (5, None)
    recording = pickle.loads(pickle.dumps(Recording(path)))
    assert torch.equal(torch.stack([recording[i] for i in (3, 0, -1)]), FRAMES[[3, 0, 4]])


@pytest.mark.parametrize("mode", ["RGB", "P", "CMYK", "1"])
def test_pages_may_have_any_colours(tmp_path, mode):
    pages = [Image.fromarray(page).convert(mode) for page in noise(3, 6, 7, 3, dtype=np.uint8)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    expected = torch.tensor(np.stack([page.convert("RGB") for page in pages])) / 255
    assert torch.equal(read(tmp_path / "a.tif").expand(3, 3, 6, 7), expected.permute(0, 3, 1, 2))


@pytest.mark.parametrize(("count", "flag"), [(5, 1), (1, 1), (1, 0)])
def test_pages_added_one_by_one_are_frames_and_previews_are_not(tmp_path, count, flag):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for page in PAGES[:count]:
            writer.write(page)
            writer.write(page[::2, ::2], subfiletype=flag)
    assert torch.equal(read(tmp_path), FRAMES[:count])


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_lone_grey_picture_gives_rgb_as_a_video_does(put, name):
    path = put(name, tiff(PAGES[0]) if name == "a.tif" else png(PAGES[0, ..., None]))
    assert torch.equal(read(path), FRAMES[:1].expand(1, 3, 18, 20))
    assert torch.equal(read(path.parent), FRAMES[:1])


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}])
def test_read_frames_yields_pages_whatever_their_axes(put, kind):
    path = put("a.tif", tiff(np.stack([PAGES, PAGES[::-1]]), metadata={"axes": "TZYX"}, **kind))
    assert torch.equal(read(path), torch.cat([FRAMES, FRAMES.flip(0)]))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stack_cut_short_raises_and_does_not_just_end(put, capfd, kind):
    data = tiff(PAGES, **KINDS[kind])
    for share in (0.48, 0.55, 0.7):
        with pytest.raises(ValueError, match=r"a\.tif: cannot be read"):
            read(put("a.tif", data[: int(share * len(data))]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", ONE_HEADER_FIRST)
def test_a_stack_that_may_be_cut_short_warns(put, kind):
    data = tiff(PAGES, **KINDS[kind])
    path = put(
        "a.tif",
        data[: data.index(PAGES[1].astype(">u2" if data[0] == 77 else "<u2").tobytes()) + 100],
    )
    with pytest.warns(UserWarning, match=r"a\.tif may be cut short"):
        assert torch.equal(read(path.parent), FRAMES[:1])


@pytest.mark.parametrize(
    "text", ['{"shape": [6, 18, 20]}', '{"shape": [2, 6, 18, 20]}', "ImageJ=1\nimages=6", "shape=("]
)
def test_a_picture_that_kept_the_description_of_a_stack_is_one_frame(tmp_path, text):
    Image.fromarray(PAGES[0]).save(tmp_path / "a.tif", description=text)
    assert torch.equal(read(tmp_path), FRAMES[:1])


def test_a_stack_that_cannot_be_opened_raises_at_the_call(put):
    with pytest.raises(ValueError, match=r"a\.tif: cannot be read"):
        read_frames(put("a.tif", tiff(PAGES)[:20]))


@pytest.mark.parametrize(("dtype", "white"), [("i2", 32767), ("f4", 1), ("f8", 1)])
def test_only_a_recording_takes_values_outside_0_to_1(put, dtype, white):
    pages = PAGES.view(np.int16).astype(dtype)
    path = put("a.tif", tiff(pages))
    expected = torch.tensor(pages / white).float()[:, None]
    assert torch.equal(torch.stack(list(Recording(path))), expected)
    with pytest.raises(
        ValueError, match=r"a\.tif: samples must be unsigned, or floats in \[0, 1\]"
    ):
        read(path)


def test_a_long_stack_is_not_held_in_memory(put):
    path = put("a.tif", tiff(np.zeros((60, 256, 256), np.uint16), imagej=True))
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_frames(path)) == 60
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("source", ["", "*", "part*.*", "**/*"])
def test_a_folder_or_pattern_joins_stacks_and_pictures(put, tmp_path, source):
    names = ["part2.tif", "part2.tif", "part3.png", "part10.TIFF", "part10.TIFF"]
    put(names[0], tiff(PAGES[:2]))
    put(names[2], png(PAGES[2, ..., None]))
    put(names[3], tiff(PAGES[3:]))
    put("part1.txt", b"notes")
    for start in range(5):
        assert torch.equal(read(tmp_path / source, start=start), FRAMES[start:])
    recording = Recording(tmp_path / source)
    assert [recording.origin(i).name for i in range(len(recording))] == names
    assert torch.equal(torch.stack([recording[i] for i in range(5)]), FRAMES)
    with pytest.raises(IndexError):
        recording[5]


def test_a_pattern_goes_folder_by_folder_and_a_list_as_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [Path(name) for name in ("s2/9.pgm", "s2/10.pgm", "s10/1.pgm", "s10/[2].pgm")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"P2 1 1 1 1")
    assert Recording("s*/*.pgm").paths == Recording("s*").paths == paths
    assert Recording(paths[::-1]).paths == paths[::-1]
    with pytest.raises(FileNotFoundError, match="none matches"):
        read_frames("s*/*.png")
