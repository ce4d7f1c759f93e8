"""A point on a blank surface stays in its place on it, or is marked as lost."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import flowrecon as fr
from tests.data import real_file
from tests.motion.animals import ellipse
from tests.motion.scenes import saved, texture

OBJECTS = fr.motion.Fit("objects")
ROWS, COLUMNS = np.indices((104, 136))
PLACES = COLUMNS + 1j * ROWS  # as complex numbers, so that a product is a turn


def arena(folder, centres, turns, radius, fur=lambda at: 0.15):
    """An ellipse on a blank floor, between two textured walls."""
    walls = texture(torch.tensor(np.stack((COLUMNS, ROWS))))[0].numpy()
    floor, frames = np.where(abs(ROWS - 52) > 44, walls, 0.75), []
    for centre, turn in zip(centres, turns, strict=True):
        at = (PLACES - centre) / turn
        frames.append(floor + ellipse(at.real, at.imag, radius) * (fur(at) - floor))
    frames = torch.tensor(np.stack(frames)).float()[:, None]
    return saved(folder, frames + 0.005 * torch.randn_like(frames))


def tracked(recording, points, **options):
    """Complex positions and whether they are visible, both ``(T, P)``."""
    pairs = np.stack((points.real, points.imag), 1)
    positions, visible = fr.motion.track(recording, pairs, OBJECTS, **options)
    return torch.view_as_complex(positions).numpy(), visible.numpy()


@pytest.mark.parametrize("reference", [0, 12])
def test_points_on_a_blank_animal_that_turns_follow_it_or_are_lost(tmp_path, reference):
    centres, turns = 50 + 52j + 1.5 * np.arange(13), np.exp(1j * np.radians(4 * np.arange(13)))
    at = (PLACES - PLACES[52, 68])[::3, ::3]
    at = at[ellipse(at.real, at.imag, 23) == 1]
    truth = at * turns[:, None] + centres[:, None]
    found, visible = tracked(
        arena(tmp_path, centres, turns, 25), truth[reference], reference=reference
    )
    assert abs(found - truth)[visible].max() < 10  # the guesses miss by up to 30
    assert visible[abs(reference - 1)].mean() > 0.9


def test_a_blank_animal_that_walks_straight_keeps_its_points_and_drags_none_along(tmp_path):
    centres = 44 + 52j + 2 * np.arange(13)
    at = (PLACES - centres[0])[10:94:3, ::3]
    fur, floor = (
        at[ellipse(at.real, at.imag, 17) == 1],
        at[ellipse(at.real, at.imag, 25) == 0] + centres[0],
    )
    recording = arena(tmp_path, centres, [1] * 13, 22)
    found, visible = tracked(recording, np.concatenate((fur + centres[0], floor)))
    truth = np.concatenate((fur + centres[:, None], np.tile(floor, (13, 1))), 1)
    assert abs(found - truth)[visible].max() < 10
    assert visible[-1, : len(fur)].mean() > 0.6


@pytest.mark.parametrize("radius", [3, 7, 20])
def test_a_spot_or_a_textured_animal_on_a_blank_floor_is_not_lost(tmp_path, radius):
    def fur(at):
        return texture(torch.tensor(np.stack((at.real, at.imag))), 1)[0].numpy() - 0.2

    centres, turns = 44 + 52j + 2 * np.arange(9), np.exp(1j * np.radians(2 * np.arange(9)))
    truth = radius * np.array([0, 0.8, -0.8, 0.4j]) * turns[:, None] + centres[:, None]
    found, visible = tracked(arena(tmp_path, centres, turns, radius, fur), truth[0])
    assert visible.all() and abs(found - truth).max() < 2


def test_points_on_a_real_mouse_keep_their_places_on_its_silhouette(tmp_path):
    """It turns by 40 degrees. At half the size, its body is 54 px long."""
    video = fr.Recording(real_file("video/openfield_mouse/m3v1mp4.mp4"))
    frames = torch.stack([frame.image[:1, :240, :320] for frame in video.stream(0, 46)])
    frames = torch.nn.functional.avg_pool2d(frames, 2)
    bodies = []
    for frame in frames[:, 0].numpy():
        parts, _ = ndimage.label(ndimage.binary_opening(frame < 60 / 255, iterations=2))
        rows, columns = np.nonzero(parts == np.bincount(parts.ravel())[1:].argmax() + 1)
        bodies.append(columns + 1j * rows)
    centres = np.array([body.mean() for body in bodies])
    axes = np.unwrap([np.angle(((body - body.mean()) ** 2).sum()) for body in bodies]) / 2
    fur = bodies[0][
        np.all([np.isin(bodies[0] + step, bodies[0]) for step in (2, 2j, -2, -2j)], axis=0)
    ]
    truth = (fur - centres[0]) * np.exp(1j * (axes - axes[0]))[:, None] + centres[:, None]
    found, visible = tracked(saved(tmp_path, frames), fur)
    assert abs(found - truth)[visible].max() < 8  # the guesses miss by up to 20
    assert visible[5].mean() > 0.5
