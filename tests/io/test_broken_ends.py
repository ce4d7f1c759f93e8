"""A recording that breaks off gives all of its whole frames, and then an error."""

import warnings
from contextlib import suppress

import av
import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr
from flowrecon.io import Recording
from tests.io.marked import expected, mark, marked, ome_set, pictures, stack
from tests.io.samples import noise
from tests.io.test_axes import BY_TIME

pytestmark = pytest.mark.filterwarnings("ignore:.*frames before that are used")


def whole_frames(source, name, **options):
    """What the stream gives before its error, and what the index and the pairs must give too."""
    frames = []
    with pytest.raises(ValueError, match=name) as caught:
        frames.extend(frame.image for frame in Recording(source, **options).stream())
    assert f"at frame {len(frames)}." in str(caught.value)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        recording = Recording(source, **options)
        assert len(recording) == len(list(recording.stream(0, len(frames)))) == len(frames)
        assert torch.equal(recording[-1], frames[-1])
    assert [name in str(w.message) for w in warned if w.category is UserWarning] == [True]
    assert sum(1 for _ in fr.datasets.Recordings(source, **options)) == len(frames) - 1
    return frames


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])
    return path


def film(path, codec, options=(), container=()):
    """A texture that pans, so that each packet has a middle to cut in."""
    scene = noise(32, 128, dtype=np.uint8)
    with av.open(path, "w", options=dict(container)) as file:
        layout = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        options = {"g": "8", **dict(options)}
        stream = file.add_stream(codec, 25, options, width=48, height=32, pix_fmt=layout)
        for index in range(24):
            samples = scene[:, index : index + 48] // 2 + scene[::-1, 3 * index :][:, :48] // 8
            file.mux(stream.encode(av.VideoFrame.from_ndarray(samples, "gray")))
        file.mux(stream.encode(None))
    with av.open(path) as file:
        return path, [(p.pts, p.pos, p.size) for p in file.demux() if p.size]


REORDERED = {"x264-params": "b-adapt=0:scenecut=0:qp=10"}


@pytest.mark.parametrize("lost", [13, 14, 16, 23])
@pytest.mark.parametrize(
    ("name", "codec", "options", "share"),
    [
        ("a.avi", "mjpeg", {}, 0.5),
        ("a.avi", "ffv1", {}, 0),
        ("a.mkv", "libx264", REORDERED, 0.5),
        ("a.webm", "libvpx", {}, 0.5),
        ("a.mp4", "libx264", REORDERED, 0.5),
        ("a.mp4", "libx264", REORDERED, 0),
        ("a.ts", "libx264", {**REORDERED, "bf": "0"}, 0.7),
        ("a.y4m", "rawvideo", {}, 0.5),
    ],
)
def test_a_video_gives_each_frame_up_to_the_first_that_is_lost(
    tmp_path, name, codec, options, share, lost
):
    path, packets = film(tmp_path / name, codec, options, {"movflags": "faststart"})
    sound = list(Recording(path))
    _, start, size = packets[lost]
    first_lost = min(stamp for stamp, _, _ in packets[lost:])
    count = sum(stamp < first_lost for stamp, _, _ in packets)
    frames = whole_frames(cut(path, start + int(share * size)), name)
    assert torch.equal(torch.stack(frames), torch.stack(sound[:count]))


@pytest.mark.parametrize("name", ["a.avi", "a.h264"])
def test_a_video_without_true_times_gives_no_frame_from_beyond_a_gap(tmp_path, name):
    path, packets = film(tmp_path / name, "libx264", REORDERED)
    sound = list(Recording(path))
    frames = whole_frames(cut(path, packets[18][1] + packets[18][2] // 2), name)
    assert 15 <= len(frames) <= 18
    assert torch.equal(torch.stack(frames), torch.stack(sound[: len(frames)]))


@pytest.mark.parametrize("share", [0.5, 0.8])
@pytest.mark.parametrize("lost", [4, 5, 7])
@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [
        ("a.hevc", "libx265", "yuv420p"),
        ("a.ts", "libx265", "yuv420p"),
        ("a.h264", "libx264", "yuv420p"),
        ("a.m2v", "mpeg2video", "yuv420p"),
        ("a.mjpeg", "mjpeg", "yuvj420p"),
        ("a.gif", "gif", "gray"),
    ],
)
def test_no_decoder_makes_up_the_rest_of_a_frame(tmp_path, name, codec, layout, lost, share):
    """These formats state no sizes. Groups of four frames put some before their key frame."""
    options = {"g": "4", "bf": "2" if codec == "mpeg2video" else "0"}
    options["x265-params"] = "log-level=none:pools=none:bframes=2:b-adapt=0:scenecut=0"
    with av.open(path := tmp_path / name, "w") as file:
        stream = file.add_stream(codec, 25, options, width=128, height=128, pix_fmt=layout)
        for samples in noise(8, 128, 128, dtype=np.uint8):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(samples // 4, "gray")))
        file.mux(stream.encode(None))
    with av.open(path) as file:
        start, size = [(packet.pos, packet.size) for packet in file.demux()][lost]
    sound, end = list(Recording(path)), start + int(share * size)
    frames = whole_frames(cut(path, end - end % 188), name)  # a transport stream's own packets
    assert len(sound) == 8 and lost - 3 <= len(frames) <= lost
    assert torch.equal(torch.stack(frames), torch.stack(sound[: len(frames)]))


def test_half_of_an_mxf_file_is_cut_short(tmp_path):
    path, packets = film(tmp_path / "a.mxf", "mpeg2video", {"bf": "2"})
    sound = list(Recording(path))
    frames = whole_frames(cut(path, packets[13][1]), "a.mxf")
    assert len(sound) == 24 and len(frames) >= 10
    assert torch.equal(torch.stack(frames), torch.stack(sound[: len(frames)]))


def test_an_avi_that_lost_only_its_index_is_whole(tmp_path):
    path, _ = film(tmp_path / "a.avi", "mjpeg")
    assert len(list(Recording(cut(path, -100)))) == 24


def after_page(path, page):
    """Cut a file in the middle of the page that shows this mark."""
    return cut(path, path.read_bytes().index(np.full(48, page, "u2").tobytes()) + 40)


@pytest.mark.parametrize("kind", [{}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_a_stack_gives_the_frames_that_have_all_their_channels(tmp_path, kind):
    path = after_page(stack(tmp_path / "a.tif", marked("TC", T=6, C=2), "TC", **kind), 301)
    assert list(map(mark, whole_frames(path, "a.tif"))) == expected(3, 0, 2)


@pytest.mark.parametrize("contiguous", [False, True])
def test_a_plain_stack_gives_its_whole_pages(tmp_path, contiguous):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for page in marked("T", T=6):
            writer.write(page, metadata=None, contiguous=contiguous)
    assert list(map(mark, whole_frames(after_page(tmp_path / "a.tif", 400), "a.tif"))) == expected(
        4
    )


def test_an_ome_stack_that_lost_its_description_needs_the_option(tmp_path):
    path = after_page(stack(tmp_path / "a.tif", marked("T", T=6), "T", ome=True), 400)
    with pytest.raises(ValueError, match=r"lost name.*--pages time"):
        Recording(path)
    assert list(map(mark, whole_frames(path, "a.tif", pages="time"))) == expected(4)


@pytest.mark.filterwarnings("ignore:.*may be cut short")
@pytest.mark.parametrize("kind", [{}, {"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_no_cut_turns_channels_into_times_or_ends_in_silence(tmp_path, put, kind, compression):
    path = stack(tmp_path / "a.tif", marked("TC", T=4, C=2), "TC", compression=compression, **kind)
    data = path.read_bytes()
    for size in range(9, len(data), 37):
        frames = []
        with suppress(ValueError):
            frames.extend(
                mark(frame.image) for frame in Recording(put("b.tif", data[:size])).stream()
            )
            assert len(frames) in (1, 4), size
        assert frames in (expected(len(frames), 0, 2), [[0]]), size


def test_an_ome_set_may_lack_its_last_file(tmp_path):
    (ome_set(tmp_path, BY_TIME, T=4, C=2) / "s_2.ome.tif").unlink()
    assert list(map(mark, whole_frames(tmp_path, "s_0.ome.tif"))) == expected(2, 0, 2)


def test_an_array_gives_its_whole_frames(tmp_path):
    np.save(tmp_path / "a.npy", marked("T", T=6))
    assert list(map(mark, whole_frames(after_page(tmp_path / "a.npy", 400), "a.npy"))) == expected(
        4
    )


@pytest.mark.parametrize("size", [0, 20, -30])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_the_last_picture_of_a_folder_may_be_cut(tmp_path, suffix, size):
    pictures(tmp_path, {f"{t}{suffix}": 100 * t for t in range(4)})
    cut(tmp_path / f"3{suffix}", size)
    for source in tmp_path, sorted(tmp_path.iterdir()):
        assert list(map(mark, whole_frames(source, f"3{suffix}"))) == expected(3)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_full_disk_may_have_left_several_broken_pictures(tmp_path, suffix):
    pictures(tmp_path, {f"{t}{suffix}": 100 * t for t in range(6)})
    for t in (3, 4, 5):
        cut(tmp_path / f"{t}{suffix}", 20 * (t < 5))
    assert list(map(mark, whole_frames(tmp_path, f"3{suffix}"))) == expected(3)


def test_the_last_time_of_a_folder_may_lack_a_channel_or_an_exposure(tmp_path):
    values = {f"t{t}_c{c}.png": 100 * t + c for t in range(4) for c in (0, 1)}
    (pictures(tmp_path / "c", values) / "t3_c1.png").unlink()
    assert list(map(mark, whole_frames(tmp_path / "c", "t3_c0.png"))) == expected(3, 0, 2)
    pictures(tmp_path / "d", {f"{name}.png": 0 for name in ("1a", "1b", "2a", "2b", "3a")})
    assert len(fr.datasets.Recordings(tmp_path / "d")) == 2
    with pytest.raises(ValueError, match=r"3a\.png: the second exposure.*frame 5"):
        list(Recording(tmp_path / "d"))


@pytest.mark.parametrize("size", [0, -700])
def test_only_the_last_of_joined_videos_may_be_cut(tmp_path, size):
    paths = [film(tmp_path / f"{n}.mkv", "ffv1")[0] for n in (0, 1)]
    cut(paths[1], size)
    assert len(fr.datasets.Recordings(tmp_path, join=True)) == (46 if size else 23)
    with pytest.raises(ValueError, match=r"1\.mkv"):
        len(Recording(paths[::-1]))
