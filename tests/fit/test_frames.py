"""Shortcuts that depend on the frames: grey ones in RGB, and small ones on one thread."""

import threading

import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames as lab
from flowrecon.fit.frames import are_grey
from flowrecon.fit.held_out import held_out_score
from flowrecon.fit.pairs import fit_pairs, settled

SIZE = 48, 56


def pairs():
    """A grey pair in RGB, and a coloured one."""
    first, second, _ = lab.speckle(SIZE, lab.vortex(SIZE, 2))
    tints = torch.tensor([[1, 1, 1], [1, 0.7, 0.4]]).view(2, 3, 1, 1)
    return first * tints, second * tints


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("motion", ["objects", "smooth"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_grey_frames_give_the_same_flow_in_rgb(motion, dtype):
    first, second = (frames[0].to(dtype) for frames in pairs())
    first[:, :4] = torch.nan
    expected = fr.fit_flow(first[:1], second[:1], motion=motion)
    assert_same(fr.fit_flow(first, second, motion=motion), expected)


@pytest.mark.parametrize("frame", [0, 1])
@pytest.mark.parametrize("channel", [0, 1, 2])
def test_one_coloured_pixel_keeps_the_colours(frame, channel):
    pair = torch.rand(2, 2, 1, 5, 7).repeat(1, 1, 3, 1, 1)
    pair[frame, 1, channel, -1, -1] += 0.01
    assert are_grey(*pair) == are_grey(*pair.transpose(3, 4)) == [True, False]


@pytest.mark.parametrize("refines", [False, True])
def test_a_coloured_pair_in_the_batch_changes_nothing_for_a_grey_one(refines):
    (first, second), shares = pairs(), []
    start = torch.rand(2, 2, *SIZE) if refines else None
    together = fit_pairs(
        first, second, "objects", initial=start, uncertainty=True, progress=shares.append
    )
    judged = settled(first, second, together.flow)
    for n in (slice(0, 1), slice(1, 2)):
        given = start[n] if refines else None
        alone = fit_pairs(first[n], second[n], "objects", initial=given, uncertainty=True)
        assert_same([result[n] for result in together], list(alone))
        assert_same([x[n] for x in judged[:2]], list(settled(first[n], second[n], alone.flow)[:2]))
    assert shares == sorted(set(shares)) and shares[-1] == 1


def test_a_held_out_score_does_not_depend_on_its_batch():
    def zero(first, _):
        return torch.zeros(len(first), 2, *SIZE)

    first, second = pairs()
    alone = held_out_score(zero, first[:1], second[:1])
    torch.testing.assert_close(held_out_score(zero, first, second)[:1], alone, rtol=1e-4, atol=0)


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="torch has no OpenMP")
@pytest.mark.parametrize(("side", "expected"), [(32, 1), (96, 3)])
def test_a_small_fit_takes_one_thread_and_leaves_all_others_theirs(side, expected):
    before, seen = torch.get_num_threads(), []

    def look_and_fail(share):
        other = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
        other.start()
        other.join()
        seen.append(torch.get_num_threads())
        raise KeyboardInterrupt

    torch.set_num_threads(3)
    try:
        with pytest.raises(KeyboardInterrupt):
            fr.fit_flow(*torch.rand(2, 1, side, side), fast=True, progress=look_and_fail)
        assert [*seen, torch.get_num_threads()] == [3, expected, 3]
    finally:
        torch.set_num_threads(before)
