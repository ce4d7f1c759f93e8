"""Frames of a video by their index. Each frame shows its own number, in black and white bars."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import av
import numpy as np
import pytest
import torch

from flowrecon.io import Recording, _decoding, _packets, read_frames
from flowrecon.io.video import video_writer
from tests.data import real_file

BITS = 1 << np.arange(8)
OPEN_GROUPS = {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}
VIDEOS = {
    "closed.mp4": ("libx264", {}),
    "open.mkv": ("libx264", OPEN_GROUPS),
    "open.ts": ("libx264", OPEN_GROUPS),
    "false-times.avi": ("libx264", OPEN_GROUPS),
    "no-times.h264": ("libx264", OPEN_GROUPS),
    "refresh.mp4": ("libx264", {"x264-params": "intra-refresh=1"}),
    "a.mpg": ("mpeg2video", {"bf": "2"}),
    "shared-positions.wmv": ("wmv2", {}),
    "a.webm": ("libvpx", {}),
}


def write(path, numbers=range(60), codec="libx264", options=(), time=0):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, {"g": "10", **dict(options)}, width=64, height=16)
        for tick, number in enumerate(numbers, time):
            bars = np.where(number & BITS, 255, 0).astype("u1").repeat(8)
            frame = av.VideoFrame.from_ndarray(np.tile(bars, (16, 1)), "gray")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def shown(frame):
    return int((frame[0, 8, 4::8] > 0.5).numpy() @ BITS)


def assert_any_order(path, numbers):
    recording, frames = Recording(path), list(read_frames(path))
    assert [shown(frame) for frame in frames] == list(numbers)
    assert (len(recording), recording.origin(0)) == (len(numbers), path)
    for index in random.Random(0).sample(range(len(numbers)), len(numbers)):
        assert torch.equal(recording[index], frames[index]), index


@pytest.mark.parametrize("name", VIDEOS)
def test_an_index_gives_the_frame_that_streaming_gives(tmp_path, name):
    assert_any_order(write(tmp_path / name, range(60), *VIDEOS[name]), range(60))


def test_an_old_x264_video_needs_its_first_packet_wherever_it_is_read():
    path = real_file("video/openfield_mouse/m3v1mp4.mp4")  # whose second key frame is 182
    assert torch.equal(Recording(path)[183], next(read_frames(path, start=183)))


def test_a_key_frame_that_seeking_misses_is_found_by_counting(tmp_path, monkeypatch):
    monkeypatch.setattr(_packets, "_seek", lambda stream, key: None)
    assert_any_order(write(tmp_path / "a.mp4", range(30)), range(30))


def test_frames_that_an_edit_list_hides_do_not_count(tmp_path):
    assert_any_order(write(tmp_path / "a.mp4", time=-7), range(7, 60))


@pytest.mark.parametrize(
    ("kind", "codec", "time"),
    [
        ("ts", "libx264", 0),
        ("ts", "libx264", 30),
        ("ts", "libx264", 40),
        ("m2ts", "libx264", 40),
        ("ts", "mpeg2video", 0),
    ],
)
def test_joined_transport_streams_give_all_their_frames(tmp_path, kind, codec, time):
    first = write(tmp_path / f"a.{kind}", range(30), codec).read_bytes()
    second = write(tmp_path / f"b.{kind}", range(30, 60), codec, time=time).read_bytes()
    (tmp_path / f"joined.{kind}").write_bytes(first + second)
    assert_any_order(tmp_path / f"joined.{kind}", range(60))


@pytest.mark.parametrize("lost", [25, 29])  # within a group of frames, and its last
def test_a_transport_stream_with_a_hole_is_damaged(tmp_path, lost):
    data = write(tmp_path / "a.ts", options={"sc_threshold": "0"}).read_bytes()
    with av.open(tmp_path / "a.ts") as container:
        start = [packet.pos for packet in container.demux()][lost]
    (tmp_path / "hole.ts").write_bytes(data[:start] + data[start + 188 :])
    with pytest.raises(ValueError, match=r"hole\.ts: .*damaged"):
        list(read_frames(tmp_path / "hole.ts"))


def test_a_pair_costs_one_group_of_frames(tmp_path, monkeypatch):
    recording, packets, count = (
        Recording(write(tmp_path / "a.mp4", range(200))),
        _decoding.packets,
        [],
    )
    assert (len(recording), recording.fps) == (200, 25)
    monkeypatch.setattr(_decoding, "packets", lambda s: (count.append(1) or p for p in packets(s)))
    assert [shown(recording[index]) for index in (187, 188)] == [187, 188]
    assert 0 < len(count) < 25


def test_a_recording_in_use_serves_threads_forks_and_pickles(tmp_path):
    recording, order = Recording(write(tmp_path / "a.mp4")), [3, 4, 41, 5, 42, 6, 59, 0]
    assert shown(recording[2]) == 2
    options = {"sampler": order, "num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    assert list(map(shown, torch.utils.data.DataLoader(recording, None, **options))) == order
    copy = pickle.loads(pickle.dumps(recording))
    with ThreadPoolExecutor(3) as pool:
        for source in (recording, copy):
            assert list(map(shown, pool.map(source.__getitem__, order))) == order


def test_a_video_that_is_replaced_is_read_anew(tmp_path):
    assert shown(Recording(write(tmp_path / "a.mp4"))[2]) == 2
    assert shown(Recording(write(tmp_path / "a.mp4", range(100, 110)))[3]) == 103


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cut", [False, True])
def test_seeking_gives_the_frames_times_and_end_of_the_stream(tmp_path, cut):
    def outcome(frames):
        found = []
        with suppress(ValueError):
            found.extend((frame.image.tolist(), *frame._replace(image=None)) for frame in frames)
            found.append("whole")
        return found

    with video_writer(path := tmp_path / "a.mkv", 30) as write:
        for frame in torch.rand(40, 3, 8, 10):
            write(frame)
    path.write_bytes(path.read_bytes()[: -1000 if cut else None])
    for start, stop in (0, 3), (17, None), (9, 99):
        streamed = outcome(Recording(path).stream(start, stop))
        assert outcome(Recording(path).seek(start, stop)) == streamed
        assert len(streamed) > 3 and (streamed[-1] == "whole") == (stop == 3 or not cut)
