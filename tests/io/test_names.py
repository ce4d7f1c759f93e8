"""What the names of a folder's files say."""

import pytest

import flowrecon as fr
from flowrecon.datasets.scenes import find_scenes
from flowrecon.io import Recording
from flowrecon.io.sources import list_files
from flowrecon.training.pairs import Pairs
from tests.io.marked import expected, mark, marked, marks, pictures, stack

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def in_a_row(folder, names):
    return pictures(folder, {f"{name}.png": 100 * index for index, name in enumerate(names)})


@pytest.mark.parametrize(
    ("names", "ticks", "steps"),
    [
        ("t_0.0 t_0.25 t_0.5 t_1.0", [0, 0.25, 0.5, 1], [0, 1, 2, 4]),
        ("t_-1.5 t_-0.5 t_0.5 t_10.5", [0, 1, 2, 12], [0, 1, 2, 12]),
        ("0,05 0,1 0,15", [0, 0.05, 0.1], [0, 1, 2]),
        ("f8 f9 f12 f13", [0, 1, 4, 5], None),
        ("f-000 f-010 f-030 f-040", [0, 1, 3, 4], None),
        ("cam1.0001 cam1.0002 cam1.0004", [0, 1, 3], None),
        ("take1.8 take1.9 take1.10", [0, 1, 2], None),
        ("d_120058 d_120059 d_120100", [0, 1, 2], None),
        ("12_00 12_30 13_00 13_30 14_00", [0, 1, 2, 3, 4], None),
        ("2024.01.30 2024.01.31 2024.02.01", [0, 1, 2], None),
        ("t1_s1 t2_s1 t3_s1", [0, 1, 2], None),
        ("0840 0850 0900 0920", [0, 1, 2, 4], None),
        ("125800 125900 130000 130200", [0, 1, 2, 4], None),
        ("120059920 120059960 120100000", [0, 1, 2], None),
        ("it10000 it10100 it10200 it10400", [0, 1, 2, 4], None),
        ("f3 f4 f5 f103", [0, 1, 2, 100], None),
        ("20240228 20240229 20240301 20240303", [0, 1, 2, 4], None),
        ("202401312350 202402010000 202402010010", [0, 1, 2], None),
        ("240130 240131 240201", [0, 1, 2], None),
        ("30.12.2023 31.12.2023 01.01.2024", [0, 1, 2], None),
        ("30-01-2024 31-01-2024 01-02-2024", [0, 1, 2], None),
        ("12-30-2023 12-31-2023 01-01-2024", [0, 1, 2], None),
        ("31Jan2024 01Feb2024 01Apr2024", [0, 1, 2], None),
        ("2024-Jan-01 2024-Jan-15 2024-Feb-01 2024-Feb-15", [0, 1, 2, 3], None),
        ("20240101_06 20240101_12 20240102_06 20240102_12", [0, 1, 2, 3], None),
        ("Img-00002 Img-00001 Img000000 Img000001", [0, 1, 2, 3], None),
        ("u_5.0e-01 u_3.0e+00 u_5.5e+00 u_1.05e+01", [0, 2.5, 5, 10], [0, 1, 2, 4]),
        ("a b c", [0, 1, 2], None),
        ("z1 z2 z3", [0, 1, 2], None),
        ("s1_img1 s1_img2 s1_img3", [0, 1, 2], None),
        ("DSC_9998 DSC_9999 DSC_0001 DSC_0002", [0, 1, 2, 3], None),
        ("G0010998 G0010999 G0021000 G0021002", [0, 1, 2, 4], None),
        ("G0109998 G0109999 G0110001", [0, 1, 2], None),
        ("g0009999 g0010000 g0020000", [0, 1, 10001], None),
        ("f9999 f0000 f0001 f0003", [0, 1, 2, 4], None),
    ],
)
def test_frames_come_in_the_order_and_at_the_times_of_their_numbers(tmp_path, names, ticks, steps):
    recording = Recording(in_a_row(tmp_path, names.split()))
    assert marks(recording) == expected(len(ticks)) and recording.pairs == "consecutive"
    assert marks(find_scenes(sorted(tmp_path.iterdir()))[0].frames) == expected(len(ticks))
    assert recording.times is None
    assert [frame.tick for frame in recording.stream()] == pytest.approx(ticks)
    timed = Recording(tmp_path, fps=10)
    assert timed.times == pytest.approx([step / 10 for step in steps or ticks])
    assert [frame.time for frame in timed.stream(1)] == timed.times[1:]


@pytest.mark.parametrize(
    ("names", "times"),
    [
        ("at_500ms at_1s at_1.5s", [0, 0.5, 1]),
        ("0min_x 30min_x 1h_x 2h_x", [0, 1800, 3600, 7200]),
    ],
)
def test_names_may_mix_their_units_of_time(tmp_path, names, times):
    recording = Recording(in_a_row(tmp_path, names.split()))
    assert marks(recording) == expected(len(times)) and recording.times == pytest.approx(times)


@pytest.mark.parametrize("names", ["GH010128 GH020128 GH010129", "GOPR0007 GP010007 GOPR0008"])
def test_the_chapters_of_a_gopro_video_follow_each_other(tmp_path, names):
    for name in names.split():
        (tmp_path / f"{name}.MP4").touch()
    assert [path.stem for path in list_files(tmp_path)] == names.split()


def test_a_name_may_state_its_unit_of_time(tmp_path):
    recording = Recording(in_a_row(tmp_path, ["at_20ms", "at_60ms", "at_102.5ms"]))
    assert recording.times == pytest.approx([0, 0.04, 0.0825])


@pytest.mark.parametrize(
    ("template", "ends"),
    [
        ("run_{:03}_{}", "ab"),
        ("c{:03}{}", "ab"),
        ("B{:05}-{}", "AB"),
        ("jet{:06}.T000.D000.P000.H000.L{}", "AB"),
        ("flow_{}_img{}", "12"),
        ("shot{}_frame_{}", "01"),
    ],
)
def test_no_pair_spans_two_double_frames(tmp_path, template, ends):
    in_a_row(tmp_path, [template.format(n, end) for n in (8, 9, 10) for end in ends])
    for source in tmp_path, tmp_path / "*.png", sorted(tmp_path.iterdir()):
        pairs = fr.datasets.Recordings(source)
        doubles = [[0, 100], [200, 300], [400, 500]]
        assert [mark(pair.clip[0]) for pair in pairs] == doubles
        assert [mark(pairs[index].clip[0]) for index in range(len(pairs))] == doubles
    assert [Pairs(pairs).at_key_frame(index) for index in range(3)] == [0, 1, 2]
    assert len(fr.datasets.Recordings(tmp_path, pairs="consecutive")) == 5


@pytest.mark.parametrize("spare", ["background", "r2_a"])
def test_a_file_that_belongs_to_no_double_frame_is_named(tmp_path, spare):
    in_a_row(tmp_path, ["r1_a", "r1_b", "r3_a", "r3_b", spare])
    with pytest.raises(ValueError, match=f"{spare}.png belongs to no double.*--pairs consecutive"):
        Recording(tmp_path)


@pytest.mark.parametrize(
    "template",
    [
        "img_t{t:03}_z{z}_c{c}",
        "s_ch{c:02}_z{z:02}_t{t}",
        "T{t}Z{z}C{c}",
        "img_channel{c:03}_position000_time{t:09}_z{z:03}",
        "img_{t:09}_{stain}_{z:03}",
        "Chan{letter}_pos{z}_{t}",
    ],
)
def test_labelled_channels_and_planes_are_told_apart(tmp_path, template):
    values = {
        template.format(t=t, z=z, c=c, stain=("Cy5", "GFP")[c], letter="AB"[c]) + ".tif": value
        for t in range(3)
        for z in (0, 1)
        for c in (0, 1)
        for value in [100 * t + 10 * z + c]
    }
    scenes = find_scenes([pictures(tmp_path, values)], fps=2)
    assert [marks(scene.frames) for scene in scenes] == [expected(3, z, 2) for z in (0, 1)]
    assert scenes[1].frames.times == [0, 0.5, 1]
    assert marks(tmp_path, plane=1, channel=1) == [[11], [111], [211]]
    (tmp_path / list(values)[5]).unlink()
    with pytest.raises(ValueError, match="lacks the file"):
        find_scenes([tmp_path])


def test_a_movie_for_each_channel_is_one_recording(tmp_path):
    for c, pages in enumerate(marked("CT", T=5, C=2)):
        stack(tmp_path / f"C{c + 1}-cells.tif", pages, "T", imagej=True)
    assert marks(tmp_path) == expected(5, 0, 2)


@pytest.mark.parametrize(
    ("template", "series"),
    [
        ("f{t}_{s}", ("GFP", "mCherry")),
        ("{s}_{t:03}", ("Cy5", "DAPI")),
        ("{s}_{t:03}", "AB"),
        ("f{t}_{s}", "12"),
        ("f{t}_{s}nm", ("488", "561")),
    ],
)
def test_other_series_that_share_their_times_need_an_option(tmp_path, template, series):
    names = {(t, c): template.format(t=t, s=s) for t in range(3) for c, s in enumerate(series)}
    pictures(tmp_path, {f"{name}.png": 100 * t + c for (t, c), name in names.items()})
    with pytest.raises(ValueError, match=f"{names[0, 0]}.png and {names[0, 1]}.*--pairs.*--pages"):
        Recording(tmp_path)
    assert marks(tmp_path, pages="channels") == expected(3, 0, 2)
    assert marks(tmp_path, pages="planes", plane=1) == [[1], [101], [201]]
    assert marks(tmp_path, pairs="double") == [[0], [1], [100], [101], [200], [201]]
    assert len(Recording(tmp_path, pairs="consecutive").pair_starts()) == 5


@pytest.mark.parametrize(
    ("template", "times", "series"),
    [
        ("emb_{t:03}_{s:03}", 5, range(30)),
        ("emb_{t:03}_{s:03}", 5, range(2, 5)),
        ("cam{s}_{t:03}", 30, range(2)),
        ("well_s{s}_t{t}", 3, range(6)),
        ("20240105_1200{t:02}_{s}", 3, range(2)),
    ],
)
def test_a_second_number_is_not_guessed_to_count_frames(tmp_path, template, times, series):
    places = [(t, z, s) for t in range(times) for z, s in enumerate(series)]
    pictures(tmp_path, {template.format(t=t, s=s) + ".png": 100 * t + 10 * z for t, z, s in places})
    first, second = (template.format(t=0, s=s) for s in series[:2])
    with pytest.raises(ValueError, match=f"{first}.png and {second}.png.*--pairs consecutive"):
        Recording(tmp_path)
    assert marks(tmp_path, pages="planes", plane=1) == expected(times, 1)
    assert len(Recording(tmp_path, pairs="consecutive")) == len(places)


def test_a_labelled_channel_does_not_hide_planes_without_a_label(tmp_path):
    places = [(t, z, c) for t in range(3) for z in (0, 1) for c in (0, 1)]
    pictures(tmp_path, {f"p{z:02}-ch{c}sk{t}.png": 100 * t + 10 * z + c for t, z, c in places})
    with pytest.raises(ValueError, match=r"p00-ch0sk0\.png and p01-ch0sk0\.png.*--pages planes"):
        Recording(tmp_path)
    assert marks(tmp_path, pages="planes", plane=1) == expected(3, 1, 2)


def test_minutes_and_seconds_are_one_series(tmp_path):
    names = [f"{minute:02}-{second:02}" for minute in (0, 1) for second in range(60)]
    assert marks(in_a_row(tmp_path, names)) == expected(120)


def test_a_picture_without_a_number_among_numbered_ones_is_not_guessed_to_be_a_frame(tmp_path):
    with pytest.raises(ValueError, match=r"mean\.png has no number.*--pairs consecutive"):
        Recording(in_a_row(tmp_path, ["f1", "f2", "f3", "mean"]))
    assert marks(tmp_path, pairs="consecutive") == expected(4)
    assert marks(in_a_row(tmp_path / "copies", ["f", "f (2)", "f (3)", "f (4)"])) == expected(4)


def test_brackets_in_a_folders_name_are_no_pattern(tmp_path):
    in_a_row(tmp_path / "day [1]", "ab")
    in_a_row(tmp_path / "day 1", "abc")
    assert len(fr.datasets.Recordings(tmp_path / "day [1]/*.png")) == 1


@pytest.mark.parametrize("options", [{"pages": "z"}, {"pairs": 2}, {"fps": 0}, {"channel": -1}])
def test_a_bad_option_is_named(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Recording(in_a_row(tmp_path, "ab"), **options)
