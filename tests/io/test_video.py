import gc
import struct
import sys

import av
import cv2
import numpy as np
import pytest
import torch

from flowrecon.io import Recording, read_flow, read_frames
from flowrecon.io.video import VIDEO_SUFFIXES, video_writer
from tests.data import real_file
from tests.io.samples import noise

COLORS = torch.tensor([[0.9, 0.1, 0.1], [0.1, 0.9, 0.1], [0.1, 0.1, 0.9], [0.5, 0.5, 0.5]])


def flat_frames(height=18, width=34):
    return COLORS[..., None, None].expand(-1, -1, height, width)


def write(path, frames, fps=25):
    with video_writer(path, fps) as append:
        for frame in frames:
            append(frame)
    return path


def read(path, **options):
    return torch.stack(list(read_frames(path, **options)))


def read_with_opencv(path, count=99):
    capture, frames = cv2.VideoCapture(str(path)), []
    while len(frames) < count and (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255


def assert_alike(frames, expected):
    # The codec is lossy. The wrong colour matrix would be off by 0.08.
    torch.testing.assert_close(frames, expected, rtol=0, atol=0.02)


@pytest.mark.parametrize("suffix", VIDEO_SUFFIXES)
@pytest.mark.parametrize("size", [(18, 34), (17, 35), (1, 1)])
def test_a_written_video_keeps_size_order_colours_and_rate(tmp_path, suffix, size):
    path = write(tmp_path / f"a{suffix}", flat_frames(*size), fps=30000 / 1001)
    assert_alike(read(path), flat_frames(*size))
    assert_alike(read_with_opencv(path), flat_frames(*size))
    assert Recording(path).fps == pytest.approx(29.97, abs=0.001)


def test_the_rate_of_a_video_with_pauses_is_its_average(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 30, width=16, height=16)
        for tick in (0, 1, 2, 3, 4, 5, 6, 7, 8, 19):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "u1"), "rgb24")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    assert Recording(tmp_path / "a.mp4").fps == pytest.approx(10 / (20 / 30))


def test_start_and_stop_select_frames_under_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write("12:30 мышь %d.MP4", flat_frames()[:, :1])
    assert_alike(read(path, start=1, stop=3), flat_frames()[1:3, [0, 0, 0]])
    assert len(read(path, start=3, stop=99)) == 1
    assert list(read_frames(path, start=4)) == []


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, 1, -1, 0), lambda frames: frames.rot90(-1, (2, 3))),  # a phone held upright
        ((-1, 0, 0, -1), lambda frames: frames.rot90(2, (2, 3))),
        ((0, -1, 1, 0), lambda frames: frames.rot90(1, (2, 3))),
        ((-1, 0, 0, 1), lambda frames: frames.flip(3)),
    ],
)
def test_frames_are_turned_as_the_track_header_says(tmp_path, put, matrix, turn):
    torch.manual_seed(0)
    path = write(tmp_path / "a.mp4", torch.rand(2, 3, 18, 34))
    data = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    assert torch.equal(read(put("turned.mp4", data)), turn(read(path)))


def test_a_16_bit_video_keeps_its_bits(tmp_path):
    samples = noise(6, 10)
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=10, height=6, pix_fmt="gray16le")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(samples, "gray16le")))
        container.mux(stream.encode(None))
    expected = torch.tensor(samples / 65535).float().expand(1, 3, 6, 10)
    torch.testing.assert_close(read(tmp_path / "a.mkv"), expected, rtol=0, atol=1e-7)


def test_a_16_bit_bayer_pattern_keeps_its_bits(tmp_path):
    with av.open(tmp_path / "a.nut", "w") as container:
        stream = container.add_stream("rawvideo", 25, width=8, height=8, pix_fmt="bayer_rggb16le")
        frame = av.VideoFrame(8, 8, "bayer_rggb16le")
        np.frombuffer(frame.planes[0], "<u2")[:] = 1000
        container.mux(stream.encode(frame))
    assert (65535 * read(tmp_path / "a.nut")).round().unique().tolist() == [1000]


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [(6, 0.299, 0.114), (1, 0.2126, 0.0722), (9, 0.2627, 0.0593)]
)
def test_colours_follow_the_matrix_and_range_of_the_file(
    tmp_path, matrix, red, blue, full_range, bits
):
    """The samples come from the formulas of BT.601, BT.709 and BT.2020."""
    luma = COLORS @ torch.tensor([red, 1 - red - blue, blue])
    chroma = (COLORS[:, 2] - luma) / (2 - 2 * blue), (COLORS[:, 0] - luma) / (2 - 2 * red)
    step, top = 2 ** (bits - 8), 2**bits - 1
    black, white, swing = (0, top, top) if full_range else (16 * step, 219 * step, 224 * step)
    codes = torch.stack([black + white * luma, *(128 * step + swing * c for c in chroma)], 1)
    layout, dtype = ("yuv420p", "u1") if bits == 8 else ("yuv420p10le", "<u2")
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=34, height=18, pix_fmt=layout)
        stream.colorspace, stream.color_range = matrix, 1 + full_range
        for values in codes.round().tolist():
            frame = av.VideoFrame(34, 18, layout)
            frame.colorspace, frame.color_range = matrix, 1 + full_range
            for plane, value in zip(frame.planes, values, strict=True):
                np.frombuffer(plane, dtype)[:] = value
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    assert_alike(read(tmp_path / "a.mkv"), flat_frames())


def test_a_pyav_that_misreads_colours_is_refused(put, monkeypatch):
    monkeypatch.setattr(av, "__version__", "17.1.0")
    with pytest.raises(ImportError, match="av>=18"):
        read_frames(put("a.mp4", b""))


def test_decoded_frames_do_not_pile_up(tmp_path):
    def alive():
        return sum(type(thing) is av.VideoFrame for thing in gc.get_objects())

    frames = read_frames(write(tmp_path / "a.mp4", flat_frames().repeat(10, 1, 1, 1)))
    gc.disable()
    try:
        before = alive()
        for _ in range(30):
            next(frames)
        assert alive() - before < 5
    finally:
        gc.enable()


def test_a_video_cut_short_raises_and_does_not_just_end(tmp_path, put):
    options = {"movflags": "faststart"}
    with av.open(tmp_path / "a.mp4", "w", options=options) as container:
        stream = container.add_stream("mpeg4", 25, width=32, height=16)
        for samples in noise(9, 16, 32, 3, dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(samples, "rgb24")))
        container.mux(stream.encode(None))
    data = (tmp_path / "a.mp4").read_bytes()
    with pytest.raises(ValueError, match=r"cut\.mp4: cannot be read as a video"):
        read(put("cut.mp4", data[:-500]))


def test_an_interrupt_keeps_the_frames_so_far(tmp_path):
    with pytest.raises(KeyboardInterrupt), video_writer(tmp_path / "a.mp4", 25) as append:
        for frame in flat_frames():
            append(frame)
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [tmp_path / "a.mp4"]
    assert_alike(read_with_opencv(tmp_path / "a.mp4"), flat_frames())


def test_a_failed_or_empty_video_leaves_no_file(tmp_path):
    path = tmp_path / "a.mp4"
    with pytest.raises(ValueError, match=r"the first, \(18, 34\), but has \(4, 6\)"):
        write(path, [flat_frames()[0], torch.zeros(3, 4, 6)])
    with pytest.raises(ValueError, match="none was written"):
        write(path, [])
    with pytest.raises(ValueError, match="fps"):
        write(path, flat_frames(), fps=0)
    with pytest.raises(ValueError, match=r"a\.mp4: .*2x20000"):
        write(path, flat_frames(20000, 2))
    with pytest.raises(KeyboardInterrupt), video_writer(path, 25):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("module", "extra", "reader", "name"),
    [("av", "video", read_frames, "a.mp4"), ("h5py", "hdf5", read_flow, "a.flo5")],
)
def test_a_missing_extra_is_named(put, monkeypatch, module, extra, reader, name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"flowrecon\[{extra}\]"):
        reader(put(name, b""))


def test_a_real_video_matches_opencv():
    path = real_file("video/mirror_mouse/test_vid.mp4")
    assert_alike(read(path, start=3, stop=6), read_with_opencv(path, 6)[3:])


def test_a_tag_that_is_not_utf8_does_not_matter(tmp_path):
    path = tmp_path / "a.mp4"
    with video_writer(path, 25) as write:
        write(torch.zeros(3, 16, 16))
    assert b"VideoHandler" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(list(read_frames(path))) == 1
