import pytest

from flowrecon.io import Recording, read_frames
from flowrecon.io.sources import list_files
from tests.data import real_file

NAMES = ["frame.pgm", "frame1.pgm", "Frame2.PGM", "frame2_1.pgm", "frame003.pgm", "frame10.pgm"]


@pytest.fixture
def folder(put, tmp_path):
    for index, name in enumerate(NAMES):
        put(name, b"P2 1 1 8 %d" % index)
    put("._frame1.pgm", b"a resource fork")
    put("notes.txt", b"no picture")
    (tmp_path / "folder.png").mkdir()
    return tmp_path


def test_a_folder_is_read_in_natural_order_without_its_other_files(folder):
    assert [path.name for path in list_files(folder)] == NAMES
    assert [8 * frame.item() for frame in read_frames(folder)] == [0, 1, 2, 3, 4, 5]
    assert [8 * frame.item() for frame in read_frames(str(folder), start=1, stop=3)] == [1, 2]
    assert (Recording(folder).stated_length(), Recording(folder).fps) == (6, None)


def test_a_picture_is_read_only_when_its_turn_comes(folder, put):
    frames = read_frames(folder)
    assert next(frames).item() == 0
    put("frame1.pgm", b"damaged")
    with pytest.raises(ValueError, match=r"frame1\.pgm"):
        next(frames)


@pytest.mark.parametrize("function", [read_frames, Recording])
def test_a_bad_source_raises_at_the_call(put, tmp_path, function):
    with pytest.raises(FileNotFoundError, match=r"missing\.mp4"):
        function(tmp_path / "missing.mp4")
    for name in ("a.mp4", "a.txt"):
        with pytest.raises(ValueError, match=f"{name}: cannot be read as a video"):
            function(put(name, b"no video\n" * 999))
    (tmp_path / "a.mp4").unlink()
    with pytest.raises(ValueError, match="no pictures"):
        function(tmp_path)
    with pytest.raises(TypeError, match="source must be a str or a Path"):
        function(0)


def test_a_bad_range_raises_at_the_call(folder):
    with pytest.raises(ValueError, match="start must be at least 0"):
        read_frames(folder, start=-1)
    with pytest.raises(ValueError, match="stop must be at least 3"):
        read_frames(folder, start=3, stop=2)


@pytest.mark.parametrize(
    ("name", "count", "rate"),
    [("openfield_mouse/m3v1mp4.mp4", 2330, 30), ("mirror_mouse/test_vid.mp4", 994, 250)],
)
def test_real_videos_state_their_length_and_rate(name, count, rate):
    path = real_file(f"video/{name}")
    assert (Recording(path).stated_length(), Recording(path).fps) == (
        count,
        pytest.approx(rate, rel=1e-3),
    )
