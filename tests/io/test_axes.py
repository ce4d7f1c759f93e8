"""Which pages of stacks and arrays are times, planes and channels, and what else they state."""

import pickle
import sys

import h5py
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import flowrecon as fr
from flowrecon.datasets.scenes import find_scenes
from flowrecon.io import Recording
from tests.data import real_file
from tests.io.marked import SIZE, expected, mark, marked, marks, ome_set, scanimage, stack

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KINDS = {
    "imagej": {"imagej": True},
    "imagej-one-header": {"imagej": True, "truncate": True},
    "imagej-packed": {"imagej": True, "compression": "zlib"},
    "ome": {"ome": True},
    "shaped": {},
}


@pytest.mark.parametrize("kind", KINDS)
def test_channels_belong_to_a_frame_and_each_plane_is_a_recording(tmp_path, kind):
    path = stack(tmp_path / "a.tif", marked(T=3, Z=2, C=5), "TZC", **KINDS[kind])
    assert marks(path, plane=1) == expected(3, 1, 5)
    assert marks(path, plane=0, channel=4) == [[4], [104], [204]]
    assert marks(pickle.loads(pickle.dumps(Recording(path, plane=1)))) == expected(3, 1, 5)
    scenes = find_scenes([path])
    assert [(s.folder, marks(s.frames)) for s in scenes] == [
        (f"plane{z}/", expected(3, z, 5)) for z in (0, 1)
    ]
    assert [scene.folder for scene in find_scenes([path], plane=1)] == [""]
    for options, cause in [
        ({}, "2 planes.*--plane"),
        ({"plane": 2}, "no plane 2.*last is 1"),
        ({"plane": 0, "channel": 5}, "no channel 5.*last is 4"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Recording(path, **options)


@pytest.mark.parametrize("axes", ["CZT", "ZCT", "CTZ"])
@pytest.mark.parametrize("kind", ["ome", "shaped"])
def test_the_axes_may_come_in_any_order(tmp_path, axes, kind):
    path = stack(tmp_path / "a.tif", marked(axes, T=3, Z=2, C=2), axes, **KINDS[kind])
    assert marks(path, plane=1) == expected(3, 1, 2)


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_the_samples_of_a_grey_page_are_channels(tmp_path, planar):
    pages = marked("TC", T=3, C=5)
    pages = np.moveaxis(pages, 1, -1) if planar == "contig" else pages
    path = stack(tmp_path / "a.tif", pages, planarconfig=planar)
    assert marks(path) == expected(3, 0, 5)
    assert marks(path, channel=3) == [[3], [103], [203]]


@pytest.mark.parametrize("axes", ["TC", "TZ", "ZT"])
def test_a_named_axis_counts_where_it_was_stored_as_colours(tmp_path, axes):
    pages = marked(axes, T=4, Z=4, C=4)
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": axes + "YX"}}
    tifffile.imwrite(tmp_path / "a.tif", pages, **options)
    plane, channels = (0, 4) if "C" in axes else (3, 1)
    assert marks(tmp_path / "a.tif", plane=plane) == expected(4, plane, channels)


@pytest.mark.parametrize("axis", "ZC")
def test_a_lone_stack_without_time_needs_the_option_unless_imagej_named_it(tmp_path, axis):
    path = stack(tmp_path / "a.tif", marked("T", T=5), axis, ome=True)
    with pytest.raises(ValueError, match=r"a\.tif: its pages are 5 .*--pages time"):
        Recording(path)
    assert marks(path, pages="time") == expected(5)
    assert marks(stack(path, marked("T", T=5), axis, imagej=True)) == expected(5)


def test_two_readings_of_the_axes_need_the_option(tmp_path):
    unnamed = stack(tmp_path / "a.tif", marked("TC", T=3, C=2))
    slices = stack(tmp_path / "b.tif", marked("TC", T=3, C=2), "ZC", imagej=True)
    for path, pages in (unnamed, "channels"), (slices, "time"):
        with pytest.raises(ValueError, match=f"3 .* by 2 .*--pages {pages}"):
            Recording(path)
        assert marks(path, pages=pages) == expected(3, 0, 2)
    assert marks(unnamed, pages="planes", plane=1) == [[1], [101], [201]]


def test_the_positions_of_a_stage_are_recordings_of_their_own(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        for pages in marked("ZT", T=5, Z=2):
            writer.write(pages, metadata={"axes": "TYX"})
    assert marks(tmp_path / "a.ome.tif", plane=1) == expected(5, 1)


def test_frames_that_were_appended_one_by_one_keep_their_channels(tmp_path):
    for pages in marked("TC", T=3, C=2):
        stack(tmp_path / "a.tif", pages, "C", append=True)
    assert marks(tmp_path / "a.tif") == expected(3, 0, 2)


@pytest.mark.parametrize("kind", ["imagej", "ome", "shaped"])
def test_the_files_of_a_folder_are_time(tmp_path, kind):
    for t, pages in enumerate(marked(T=3, Z=2, C=2)):
        stack(tmp_path / f"t{t}.tif", pages, "ZC", **KINDS[kind])
    for source in [tmp_path], [tmp_path / "*.tif"], sorted(tmp_path.iterdir()):
        assert [marks(s.frames) for s in find_scenes(source)] == [expected(3, z, 2) for z in (0, 1)]
    assert len(fr.datasets.Recordings(sorted(tmp_path.iterdir()))) == 4


def test_imagej_slices_in_several_files_are_not_guessed_in_silence(tmp_path):
    for t, pages in enumerate(marked("TZ", T=3, Z=2)):
        stack(tmp_path / f"t{t}.tif", pages, "Z", imagej=True)
    with pytest.warns(UserWarning, match="--pages time"):
        assert marks(tmp_path, plane=1) == expected(3, 1)
    with pytest.raises(ValueError, match="--pages time or --pages planes"):
        find_scenes([tmp_path / "*.tif"])
    assert marks(find_scenes([tmp_path / "*.tif"], pages="planes")[1].frames) == expected(3, 1)
    assert len(find_scenes([tmp_path / "*.tif"], pages="time")) == 3
    assert len(Recording(tmp_path, pages="time")) == 6


def test_a_few_unnamed_pages_in_each_file_need_an_option(tmp_path):
    for t, pages in enumerate(marked("TC", T=3, C=2)):
        stack(tmp_path / f"t{t}.tif", pages)
    with pytest.raises(ValueError, match="--pages time, --pages channels"):
        Recording(tmp_path)
    assert len(Recording(tmp_path, pages="time")) == 6
    assert marks(tmp_path, pages="channels") == expected(3, 0, 2)
    assert list(Recording(tmp_path, pairs="double").pair_starts()) == [0, 2, 4]


NEEDS_SPARSE_FILES = pytest.mark.skipif(sys.platform != "linux", reason="it would fill 5 GB")


@pytest.mark.parametrize("spacing", [4096, pytest.param(3 * 2**29, marks=NEEDS_SPARSE_FILES)])
def test_an_lsm_file_has_all_its_channels_and_may_pass_4_gb(tmp_path, spacing):
    """Zeiss calls the channels RGB, follows each page by a preview, and lets the offsets wrap."""
    pages = marked("TC", T=4, C=4)
    info = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    info["MagicNumber"], info["StructureSize"] = 67127628, info.nbytes
    info["DimensionTime"], info["DimensionChannels"], info["DimensionZ"] = 4, 4, 1
    info["DimensionY"], info["DimensionX"], info["ScanType"] = *pages.shape[2:], 6
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(path := tmp_path / "a.lsm") as writer:
        for page in pages:
            tags = [(34412, "B", info.nbytes, info.tobytes(), False)]
            writer.write(page, extratags=tags, **options)
            writer.write(np.zeros((3, 2, 2), "u1"), subfiletype=1, **options)
    with tifffile.TiffFile(path, mode="r+", is_lsm=False) as tiff:
        for index, page in enumerate(tiff.pages):
            start = 2**16 + index // 2 * spacing + index % 2 * 2048  # which leaves a sparse file
            samples = page.asarray()
            tiff.filehandle.seek(start)
            tiff.filehandle.write(samples.tobytes())
            offsets = [(start + c * samples[0].nbytes) % 2**32 for c in range(len(samples))]
            page.tags["StripOffsets"].overwrite(offsets)
    assert marks(path) == expected(4, 0, 4)


BY_TIME = {f"s_{n}.ome.tif": [(t, 0, c) for t in (n, n + 1) for c in (0, 1)] for n in (0, 2)}
BY_CHANNEL = {f"s_{n}.ome.tif": [(t, 0, c) for t in range(4)] for c, n in enumerate("xy")}
BY_PAGE = {f"s_{c}{t}.ome.tif": [(t, 0, c)] for c in (0, 1) for t in range(4)}


@pytest.mark.parametrize("kind", ["full", "main", "companion"])
@pytest.mark.parametrize("parts", [BY_TIME, BY_CHANNEL, BY_PAGE])
def test_an_ome_set_is_one_recording(tmp_path, parts, kind):
    ome_set(tmp_path, parts, kind, 'TimeIncrement="0.5"', T=4, C=2)
    files = [tmp_path / name for name in parts]
    for source in [tmp_path], [tmp_path / "*.tif"], files, files[-1:]:
        (scene,) = find_scenes(source)
        assert marks(scene.frames) == expected(4, 0, 2)
        assert scene.frames.times == [0, 0.5, 1, 1.5]
        assert sorted(scene.frames.paths) == files
    assert len(fr.datasets.Recordings(files)) == 3


def test_two_pictures_of_an_ome_set_are_a_pair(tmp_path):
    ome_set(tmp_path, BY_PAGE, T=4, C=2)
    pair = [tmp_path / "s_01.ome.tif", tmp_path / "s_03.ome.tif"]
    assert marks(pair) == marks(find_scenes(pair)[0].frames) == [[100], [300]]


def test_an_ome_set_may_lack_a_whole_channel(tmp_path):
    ome_set(tmp_path, BY_CHANNEL, T=4, C=2)
    (tmp_path / "s_x.ome.tif").unlink()
    assert marks(tmp_path) == [[1], [101], [201], [301]]


FAST = {"hChannels.channelSave": "[1;2]", "hFastZ.enable": "true", "hStackManager.numSlices": 3}
FAST |= {"hStackManager.framesPerSlice": 1, "hRoiManager.scanFrameRate": 30}


@pytest.mark.parametrize("first", [None, 1])
def test_scanimage_volumes_go_on_through_its_files(tmp_path, first):
    pages = marked(T=4, Z=3, C=2).reshape(-1, *SIZE)[:-2]  # it was stopped within a volume
    scanimage(tmp_path / "a_00001.tif", pages[:8], FAST, first)
    second = scanimage(tmp_path / "a_00002.tif", pages[8:], FAST, first and 5)
    planes = [scene.frames for scene in find_scenes([tmp_path])]
    assert list(map(marks, planes)) == [expected(4, 0, 2), expected(4, 1, 2), expected(3, 2, 2)]
    assert planes[1].times == pytest.approx([0, 0.1, 0.2, 0.3])
    if first:
        assert marks(second, plane=0) == expected([2, 3], 0, 2)


def test_scanimage_flyback_slow_stacks_and_idle_settings(tmp_path):
    path, flyback = tmp_path / "a.tif", {"hFastZ.numDiscardFlybackFrames": 1}
    scenes = find_scenes([scanimage(path, marked(T=2, Z=4, C=2), FAST | flyback)])
    assert [marks(scene.frames) for scene in scenes] == [expected(2, z, 2) for z in range(3)]
    slow = FAST | {"hFastZ.enable": "false", "hStackManager.framesPerSlice": 4}
    assert marks(scanimage(path, marked("ZTC", T=4, Z=3, C=2), slow), plane=2) == expected(4, 2, 2)
    for idle in {"hStackManager.enable": "false"}, {"hStackManager.framesPerSlice": "Inf"}:
        recording = Recording(scanimage(path, marked(T=5, C=2), slow | idle))
        assert (marks(recording), recording.fps) == (expected(5, 0, 2), pytest.approx(30))


@pytest.mark.parametrize(
    ("text", "channels"),
    [
        ("scanimage.SI4.channelsSave = 1\n", 1),
        ("scanimage.SI4.channelsSave = [1;2]\n", 2),
        ("state.configPath='C:\\a b'\rstate.acq.numberOfChannelsSave=2\r", 2),
    ],
)
def test_a_classic_scanimage_stack_is_read_to_its_end(tmp_path, text, channels):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for page in marked(T=8, C=channels).reshape(-1, *SIZE):
            writer.write(page, description=text, metadata=None, contiguous=False)
    assert marks(tmp_path / "a.tif") == expected(8, 0, channels)


IMAGEJ = {"imagej": True, "resolution": (2, 4)}
PLANES = {"DeltaT": [7000, 7010, 7100, 7110, 7400, 7410], "DeltaTUnit": ["ms"] * 6}
SIZES = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm"}


@pytest.mark.parametrize(
    ("options", "metadata", "times", "size"),
    [
        (IMAGEJ, {"finterval": 0.5, "unit": "um"}, [0, 0.5, 1], (5e-7, 2.5e-7)),
        (IMAGEJ, {"finterval": 2, "tunit": "min", "unit": "mm"}, [0, 120, 240], (5e-4, 2.5e-4)),
        (
            IMAGEJ,
            {"finterval": 5, "tunit": "ms", "unit": "\\u00B5m"},
            [0, 0.005, 0.01],
            (5e-7, 2.5e-7),
        ),
        (IMAGEJ, {"fps": 7, "unit": "pixel"}, None, None),
        ({"imagej": True, "resolution": (72, 72)}, {"unit": "inch", "finterval": 0}, None, None),
        ({"ome": True}, {"TimeIncrement": 3, "TimeIncrementUnit": "ms"}, [0, 0.003, 0.006], None),
        (
            {"ome": True},
            {"TimeIncrement": 1, "Plane": PLANES, **SIZES},
            [0, 0.1, 0.4],
            (5e-7, 2.5e-7),
        ),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, {}, None, None),
        ({"resolution": (28.3465, 28.3465), "resolutionunit": "centimeter"}, {}, None, None),
        ({"resolution": (1e4, 2e4), "resolutionunit": "centimeter"}, {}, None, (1e-6, 5e-7)),
    ],
)
def test_times_and_pixel_sizes_are_those_that_the_file_states(
    tmp_path, options, metadata, times, size
):
    path = stack(tmp_path / "a.tif", marked("TC", T=3, C=2), "TC", metadata=metadata, **options)
    recording = Recording(path)
    assert recording.times == pytest.approx(times)
    assert [frame.time for frame in recording.stream()] == (recording.times or [None] * 3)
    assert recording.pixel_size == pytest.approx(size)
    assert Recording(path, fps=4).times == [0, 0.25, 0.5]


def test_samples_that_are_not_finite_are_unknown(tmp_path):
    pages = np.ones((2, *SIZE), "f4")
    pages[1, 0, :3] = np.nan, np.inf, -np.inf
    frame = Recording(stack(tmp_path / "a.tif", pages))[1]
    assert frame[0, 0, :3].isnan().all() and frame.nansum() == frame.numel() - 3


@pytest.mark.parametrize("white", [255, 65535])
def test_a_palette_may_hold_bytes(tmp_path, white):
    ramp = np.tile(np.arange(256, dtype="u2") * (white // 255), (3, 1))
    tifffile.imwrite(tmp_path / "a.tif", np.uint8([[0, 51, 255]]), colormap=ramp)
    assert fr.read_image(tmp_path / "a.tif")[1, 0].tolist() == pytest.approx([0, 0.2, 1])


def test_a_file_is_opened_once_for_all_of_its_pages(tmp_path, monkeypatch):
    recording = Recording(stack(tmp_path / "a.tif", marked("T", T=30), "T", ome=True))
    opened, original = [], tifffile.TiffFile
    monkeypatch.setattr(tifffile, "TiffFile", lambda *a, **k: opened.append(1) or original(*a, **k))
    assert marks(recording) == expected(30) and len(opened) == 1


def save(path, array, **options):
    if path.suffix == ".npy":
        np.save(path, array)
    else:
        with h5py.File(path, "w") as root:
            root["shifts"] = np.zeros((5, 6, 2))
            root.create_dataset("group/data", data=array, **options)
    return path


@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_an_array_is_a_movie(tmp_path, name):
    path, pages = tmp_path / name, marked("TC", T=5, C=2)
    for movie in pages[:, 0], pages[:, 0].astype(">u2"), np.asfortranarray(pages[:, 0]):
        assert marks(save(path, movie, chunks=(2, 3, 4), compression="gzip")) == expected(5)
    assert marks(find_scenes([tmp_path])[0].frames) == expected(5)
    assert marks(save(path, np.moveaxis(pages, 1, -1))) == expected(5, 0, 2)
    with pytest.raises(ValueError, match="--pages channels"):
        Recording(save(path, pages))
    assert marks(path, pages="channels") == expected(5, 0, 2)
    assert Recording(save(path, pages[:, 0].astype(int)))[2].unique().tolist() == [200]
    with pytest.raises(ValueError, match=name):
        Recording(save(path, np.zeros(5)))


def test_hdf5_names_its_movie_and_its_axes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root["raw"], root["mean/all"] = marked("CT", T=3, C=2), marked("T", T=2)
        for axis, label in zip(root["raw"].dims, "ctyx", strict=True):
            axis.label = label
    with pytest.raises(ValueError, match=r"raw .*a\.h5/mean/all"):
        Recording(tmp_path / "a.h5")
    assert marks(tmp_path / "a.h5/raw") == expected(3, 0, 2)
    assert mark(fr.datasets.Recordings(tmp_path / "a.h5/mean/all")[0].clip[0]) == [0, 100]


def test_hdf5_may_name_its_axes_in_bytes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root["raw"] = marked("CT", T=3, C=2)
        root["raw"].attrs["axes"] = np.bytes_("ctyx")
    assert marks(tmp_path / "a.h5") == expected(3, 0, 2)


def test_rows_are_not_taken_for_times(tmp_path):
    movie, axes = np.moveaxis(marked("T", T=7), 0, -1), {"axes": "YXT"}
    tifffile.imwrite(tmp_path / "a.tif", movie, photometric="minisblack", metadata=axes)
    with pytest.raises(ValueError, match=r"a\.tif.*Transpose"):
        Recording(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.nd2", "a.CZI", "a.lif"])
def test_a_makers_format_is_told_how_to_convert(put, tmp_path, name):
    for source in put(name, b"anything"), tmp_path:
        with pytest.raises(ValueError, match=f"{name}.*bfconvert"):
            find_scenes([source])


def test_a_lone_picture_is_read_by_its_name_and_played_if_it_is_animated(tmp_path):
    frames = [Image.new("L", (4, 4), level) for level in (0, 255)]
    frames[0].save(tmp_path / "im1.png")
    frames[1].save(tmp_path / "im%d.png")
    assert [frame.mean() for frame in fr.read_frames(tmp_path / "im%d.png")] == [1]
    frames[0].save(tmp_path / "a.png", save_all=True, append_images=frames[1:], duration=100)
    assert torch.stack(list(Recording(tmp_path / "a.png"))).mean((1, 2, 3)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "pairs"),
    [
        ("piv", 4),
        ("dic_plate/frames", 11),
        ("cardiac/beating_crop.tif", 31),
        ("two_photon/example.tif", 19),
        ("two_photon", 19),
    ],
)
def test_real_recordings_open_as_they_lie(name, pairs):
    folder = real_file("lab/two_photon/example.tif").parents[1]
    (scene,) = find_scenes([folder / name])
    assert len(scene.frames.pair_starts()) == pairs
    assert scene.frames.times is scene.frames.pixel_size is None
    assert scene.frames[-1].std() > 0.001
