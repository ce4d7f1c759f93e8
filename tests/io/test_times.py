"""The times of a video's frames, and recordings of several videos."""

from fractions import Fraction

import av
import numpy as np
import pytest

import flowrecon as fr
from flowrecon.datasets.scenes import find_scenes
from flowrecon.io import Recording
from tests.io.marked import marked, pictures, stack
from tests.io.test_seeking import shown, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def film(path, codec, rate, ticks=range(6), tick=None, options=(), **settings):
    """x265 corrupts its heap on frames that are much smaller."""
    with av.open(path, "w") as container:
        layout = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream = container.add_stream(
            codec, rate, dict(options), width=128, height=128, pix_fmt=layout
        )
        stream.time_base = stream.codec_context.time_base = tick or Fraction(1, rate)
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for index, stamp in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(np.full((128, 128), 100 + index, "u1"), "gray")
            frame.pts, frame.time_base = stamp, stream.codec_context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def times(source, **options):
    """Which streaming, even from a later frame, and the index must agree on."""
    recording = source if isinstance(source, Recording) else Recording(source, **options)
    streamed = [frame.time for frame in recording.stream()]
    assert [frame.time for frame in recording.stream(2)] == streamed[2:]
    assert streamed == (recording.times or [None] * len(recording))
    return recording.times


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_each_frame_has_its_own_time(tmp_path, name):
    ticks = [500, 520, 540, 560, 580, 680, 780, 880, 980]
    path = film(tmp_path / name, "libx264", 50, ticks, Fraction(1, 1000))
    assert times(path) == pytest.approx([(tick - 500) / 1000 for tick in ticks])
    assert times(path, fps=2) == [index / 2 for index in range(9)]


@pytest.mark.parametrize("codec", ["mjpeg", "libx264"])
def test_an_avi_keeps_the_place_of_dropped_frames(tmp_path, codec):
    ticks, options = [0, 1, 2, 4, 5, 9], {"bf": "0"}
    path = film(tmp_path / "a.avi", codec, 25, ticks, options=options)
    assert times(path) == pytest.approx([tick / 25 for tick in ticks])


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.h264", "libx264", 90),
        ("a.hevc", "libx265", 90),
        ("a.m2v", "mpeg2video", 50),
        ("reordered.avi", "libx264", 90),
        ("rounded.mkv", "libx264", 30),
    ],
)
def test_an_even_rate_gives_even_times(tmp_path, name, codec, rate):
    path = film(tmp_path / name, codec, rate, options={"x265-params": "log-level=none"})
    assert times(path) == pytest.approx([index / rate for index in range(6)])
    assert Recording(path).fps == rate


@pytest.mark.parametrize(("name", "codec"), [("a.hevc", "libx265"), ("a.mjpeg", "mjpeg")])
def test_a_bare_stream_that_states_no_rate_has_no_times(tmp_path, name, codec):
    options = {"x265-params": "log-level=none:vui-timing-info=0"}
    recording = Recording(film(tmp_path / name, codec, 90, options=options))
    assert times(recording) is recording.fps is None and len(recording) == 6


def test_time_goes_on_where_transport_streams_were_joined(tmp_path, put):
    data = write(tmp_path / "a.ts", range(30)).read_bytes()
    assert times(put("b.ts", data * 2)) == pytest.approx([index / 25 for index in range(60)])


def test_a_folder_of_videos_works_as_its_pattern_and_may_be_joined(tmp_path):
    for index, name in enumerate(["2.avi", "9.avi", "10.avi"]):
        write(tmp_path / name, range(3 * index, 3 * index + 3), "ffv1")
    (tmp_path / "timeStamps.csv").touch()
    pictures(tmp_path, {"snapshot.png": 0})
    for source in [tmp_path], [tmp_path / "*.avi"], sorted(tmp_path.glob("*.avi")):
        assert [scene.folder for scene in find_scenes(source)] == ["2/", "9/", "10/"]
        (scene,) = find_scenes(source, join=True)
        assert list(map(shown, scene.frames)) == list(range(9))
        assert times(scene.frames) == pytest.approx([index / 25 for index in range(9)])
        assert [len(fr.datasets.Recordings(source, join=j)) for j in (False, True)] == [6, 8]


def test_a_pattern_keeps_videos_beside_pictures_and_stacks(tmp_path):
    write(tmp_path / "a.mp4", range(3))
    stack(tmp_path / "b.tif", marked("T", T=5))
    np.save(tmp_path / "c.npy", marked("T", T=2))
    np.save(tmp_path / "points.npy", np.zeros((9, 9, 2)))
    (tmp_path / "notes.txt").touch()
    scenes = find_scenes([tmp_path / "*"])
    assert [(s.folder, len(s.frames)) for s in scenes] == [("a/", 3), ("b/", 5), ("c/", 2)]
    with pytest.warns(UserWarning, match=r"without a\.mp4"):
        assert len(find_scenes([tmp_path])) == 1


def test_each_source_gets_a_folder_of_its_own_on_any_file_system(tmp_path):
    names = ["a.avi", "a.avi.mp4", "a.mp4", "B.mp4", "b.mkv", "c.mp4", "C.mp4", "d.mp4", "...mp4"]
    data = write(tmp_path / "x.mp4", range(2)).read_bytes()
    for name in names:
        (tmp_path / name).write_bytes(data)
    folders = [scene.folder for scene in find_scenes([tmp_path / name for name in names])]
    assert folders == [f"{name}/" for name in [*names[:6], "C.mp4-2", "d", "...mp4"]]


def test_a_reserved_colour_matrix_is_read_and_an_unknown_one_is_named(tmp_path):
    frame = Recording(film(tmp_path / "a.mkv", "ffv1", 25, colorspace=3))[0]
    assert frame.mean() == pytest.approx(100 / 255, abs=0.01)
    with pytest.raises(ValueError, match=r"b\.mkv: .*YCgCo"):
        list(Recording(film(tmp_path / "b.mkv", "libx264", 25, colorspace=8)))


def test_a_camera_may_be_faster_than_matroskas_milliseconds(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as file:
        stream = file.add_stream("ffv1", 4000, width=8, height=8, pix_fmt="gray")
        for _ in range(20):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((8, 8), "u1"), "gray")))
    recording = Recording(tmp_path / "a.mkv")
    assert recording.times == pytest.approx([index / 4000 for index in range(20)])
    assert [frame.time for frame in recording.stream()] == recording.times
