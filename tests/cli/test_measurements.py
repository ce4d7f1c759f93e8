"""Whole jobs, beside the truth or another tool. With ``-s``, it prints the manual's figures."""

import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage

import flowrecon as fr
from benchmarks import lab_frames
from tests.cli.results import rows
from tests.data import real_file

pytestmark = pytest.mark.filterwarnings("ignore:the frames")


def column(path, name):
    return np.array([float(row[name]) for row in rows(path)])


def test_a_real_mouses_speed_is_that_of_its_centroid(run):
    """The centroid is that of the largest dark patch. The mouse passes a wall that mirrors it."""
    pytest.importorskip("av")
    video, stop = real_file("video/openfield_mouse/m3v1mp4.mp4"), 251
    run(f"fit '{video}' --table t.csv --region moving --fast --stop {stop}")
    centroids = []
    for frame in fr.Recording(video).stream(0, stop):
        labels, _ = ndimage.label(frame.image[0, 55:465, 20:610].numpy() < 0.22)
        largest = np.bincount(labels.ravel())[1:].argmax() + 1
        centroids.append(np.argwhere(labels == largest).mean(0))
    found, expected = column("t.csv", "speed"), np.hypot(*np.diff(centroids, axis=0).T)
    correlation, ratio = np.corrcoef(found, expected)[0, 1], found.sum() / expected.sum()
    print(f"Mouse: correlation {correlation:.3f}, and {ratio:.3f} times the path")
    assert correlation > 0.95 and ratio == pytest.approx(1, rel=0.05)


def test_tissue_and_its_points_are_followed_to_a_quarter_of_a_pixel(run):
    size, count = (192, 192), 20
    motion = lab_frames.contraction(size, 7.6 / count)
    frames, flows = lab_frames.tissue_sequence(size, motion, range(count + 1), photons=400)
    np.save("tissue.npy", frames[:, 0].numpy())
    run("fit tissue.npy --reference 0 -o flows")
    flow, _ = fr.read_flow(f"flows/{count:06}.flo")
    error = lab_frames.mean_error(flow, count * flows[0])

    points = 16 + 160 * torch.rand(200, 2)
    np.savetxt("points.csv", points.numpy(), delimiter=",")
    run("track tissue.npy --points points.csv -o t.csv")
    found = np.stack([column("t.csv", axis) for axis in "xy"], 1).reshape(count + 1, -1, 2)
    truth = points + torch.arange(count + 1.0).view(-1, 1, 1) * motion(points.T).T
    misses = np.linalg.norm(found - truth.numpy(), axis=2).mean(1)
    print(f"Tissue: {error:.3f} px for the last flow, and {misses[-1]:.3f} px for its points")
    assert error < 0.25 and misses.max() < 0.25 and column("t.csv", "visible").all()


def test_the_mean_speed_of_a_calibrated_stack_is_in_metres_a_second(run):
    size, width, height, interval = (192, 192), 0.65, 0.8, 0.05
    frames, flows = lab_frames.tissue_sequence(size, lab_frames.contraction(size, 0.4), range(9))
    metadata = {"PhysicalSizeX": width, "PhysicalSizeY": height, "TimeIncrement": interval}
    pages = (4095 * frames[:, 0]).numpy().astype(np.uint16)
    tifffile.imwrite("tissue.ome.tif", pages, metadata={"axes": "TYX", **metadata})
    run("fit tissue.ome.tif --table t.csv")
    truth = torch.hypot(width * flows[:, 0], height * flows[:, 1]).mean().item() * 1e-6 / interval
    ratio = column("t.csv", "speed_m_s").mean() / truth
    print(f"Mean speed: {ratio:.3f} times the true one")
    assert ratio == pytest.approx(1, rel=0.05)


def test_the_strain_of_a_real_plate_is_that_of_dice(run):
    """DICe fits a plane within 180 px of each point, and such a disc has a sigma of 90."""
    plate = real_file("lab/dic_plate")
    first, second = (plate / f"frames/oht_cfrp_{number:02}.tiff" for number in (0, 11))
    run(f"fit '{first}' '{second}' --fields f.ome.tif --sigma 90")
    dice = np.loadtxt(plate / "dice/DICe_solution_11.txt", delimiter=",", skiprows=21)
    (x, y), strain_yy = dice[:, :2].astype(int).T, 5
    found, expected = tifffile.imread("f.ome.tif")[strain_yy, y, x], dice[:, 5]
    print(f"Plate: a median strain of {np.median(found):.5f}, for {np.median(expected):.5f}")
    assert np.median(found) == pytest.approx(np.median(expected), rel=0.1)
    assert np.corrcoef(found, expected)[0, 1] > 0.9


def test_heart_tissue_returns_after_one_beat(run):
    run(f"fit '{real_file('lab/cardiac/beating_crop.tif')}' --reference 0 --table t.csv --stop 27")
    lengths = column("t.csv", "speed")
    print(f"Heart: it returns to {lengths.min() / lengths.max():.1%} of {lengths.max():.2f} px")
    assert column("t.csv", "frame")[lengths.argmin()] == 25 and lengths.min() < 0.1 * lengths.max()


def test_two_photon_frames_get_sharper_than_with_the_shifts_of_sima():
    """The even rows are estimated on, and the odd rows of ten further frames are judged."""
    frames = tifffile.imread(real_file("lab/two_photon/example.tif"))
    halves = np.stack([frames[:, first::2].repeat(2, 1) for first in (0, 1)], 1)
    tifffile.imwrite("a.ome.tif", halves, metadata={"axes": "TCYX"})
    still = fr.motion.stabilize("a.ome.tif", average=10, channel=0)
    ours = 65535 * torch.stack(list(still))[:, 1].numpy()
    shifts = np.load(real_file("lab/two_photon/sima_row_shifts.npy")).astype(int)
    shifts -= shifts[still.reference].mean(0).round().astype(int)
    t, y, x = np.indices(frames.shape)
    simas = halves[t, 1, (y - shifts[..., :1]).clip(0, 127), (x - shifts[..., 1:]).clip(0, 255)]

    def sharpness(movie):
        """The mean product of different frames' gradients, to which their noise adds nothing."""
        blurred = ndimage.gaussian_filter(movie[10:].astype(float), (0, 1, 1))
        slopes = np.stack(np.gradient(blurred, axis=(1, 2)), 1)[..., 8:-8, 14:-14]
        return (slopes.sum(0) ** 2 - (slopes**2).sum(0)).mean()

    ratio = sharpness(ours) / sharpness(simas)
    print(f"Two-photon: {ratio:.3f} times as sharp as with SIMA's shifts")
    assert ratio > 1.02
