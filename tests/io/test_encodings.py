"""The 16-bit PNG files of each data set, built from its published formulas."""

import numpy as np
import pytest
import torch

from flowrecon.io import read_flow, write_flow
from tests.data import real_file
from tests.io.samples import noise, png

pytestmark = pytest.mark.filterwarnings("error")
HEIGHT, WIDTH = 20, 30
U, V = noise(2, HEIGHT, WIDTH) % 1024 / 64 - 8
KNOWN = noise(HEIGHT, WIDTH) % 5 > 0
FLOW, VALID = torch.tensor(np.stack([U, V])).float(), torch.from_numpy(KNOWN[None])


def encoded(*channels):
    return png(np.rint(np.dstack(np.broadcast_arrays(*channels))))


def stepped(steps, flags):
    return encoded(U * steps + 32768, V * steps + 32768, flags)


def virtual(flags):
    return encoded((U / (WIDTH - 1) + 1) * 65535 / 2, (V / (HEIGHT - 1) + 1) * 65535 / 2, flags)


def tartanair(u=U):
    return encoded(100 * ~KNOWN, V * 64 + 32768, u * 64 + 32768)


def assert_flow(result, flow, valid, atol=0):
    torch.testing.assert_close(result, (flow, valid), rtol=0, atol=atol)


def test_dsec_has_finer_steps_and_its_submissions_no_flags(put):
    path = put("a.png", stepped(128, KNOWN))
    assert_flow(read_flow(path, encoding="dsec"), FLOW * VALID, VALID)
    assert_flow(read_flow(put("a.png", stepped(128, 0)), encoding="dsec"), FLOW, VALID | True)
    assert not read_flow(put("a.png", stepped(0, 0)), encoding="dsec")[1].any()


def test_virtual_kitti_scales_by_the_size(put):
    result = read_flow(put("a.png", virtual(KNOWN * 65535)), encoding="vkitti")
    assert_flow(result, FLOW * VALID, VALID, atol=WIDTH / 65535)


def test_tartanair_keeps_the_vectors_of_flagged_pixels(put):
    assert_flow(read_flow(put("a.png", tartanair()), encoding="tartanair"), FLOW, VALID)


@pytest.mark.parametrize(
    "data",
    [tartanair(), tartanair(u=3), virtual(noise(HEIGHT, WIDTH)), png(noise(HEIGHT, WIDTH, 3))],
    ids=["tartanair", "even tartanair", "vkitti", "photograph"],
)
def test_what_cannot_be_kitti_is_refused_unless_it_is_said_to_be(put, data):
    with pytest.raises(ValueError, match=r"a\.png: .*encoding"):
        read_flow(put("a.png", data))
    assert read_flow(put("a.png", data), encoding="kitti")[1].any()


@pytest.mark.parametrize("flag", [255, 65535])
def test_another_flag_than_1_is_read_as_kitti_with_a_warning(put, flag):
    path = put("a.png", stepped(64, KNOWN * flag))
    with pytest.warns(UserWarning, match=rf"a\.png .*{flag}.*encoding") as caught:
        assert_flow(read_flow(path), FLOW * VALID, VALID)
    assert caught[0].filename == __file__
    assert_flow(read_flow(path, encoding="kitti"), FLOW * VALID, VALID)


def test_one_channel_is_a_disparity(put):
    path = put("a.png", png([[[0], [1], [640], [65535]]]))
    flow, valid = read_flow(path)
    assert flow.tolist() == [[[0, -1 / 256, -2.5, -65535 / 256]], [[0] * 4]]
    assert valid.tolist() == [[[False, True, True, True]]]
    with pytest.raises(ValueError, match="three channels"):
        read_flow(path, encoding="vkitti")


def test_an_unknown_encoding_is_refused(put):
    with pytest.raises(ValueError, match="one of kitti, dsec, vkitti, tartanair, but got 'sintel'"):
        read_flow(put("a.png", stepped(64, 1)), encoding="sintel")


# The figures were published with the sample data.
def test_a_real_tartanair_flow():
    path = real_file("files/tartanair2_flow.png")
    flow, valid = read_flow(path, encoding="tartanair")
    assert flow.mean((1, 2)).tolist() == pytest.approx([-3.5387, 1.1193], abs=1e-4)
    assert valid.sum() == 397_048
    with pytest.raises(ValueError, match="encoding"):
        read_flow(path)


def test_a_real_kitti_disparity():
    flow, valid = read_flow(real_file("files/kitti_disparity.png"))
    assert 100 * valid.float().mean() == pytest.approx(23.90, abs=0.005)
    assert flow[:1][valid].mean() == pytest.approx(-50.551, abs=5e-4)


@pytest.mark.parametrize("folder", ["thun_00_a/flow/forward", "mine/backward"])
def test_a_png_in_the_folders_of_dsec_is_dsecs(put, tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    if folder.startswith("mine"):
        put("mine/backward_timestamps.txt", b"")
    path = put(f"{folder}/000002.png", stepped(128, KNOWN))
    assert_flow(read_flow(path), FLOW * VALID, VALID)
    assert_flow(read_flow(path, encoding="kitti"), 2 * FLOW * VALID, VALID)
    write_flow(path, FLOW, VALID)
    assert_flow(read_flow(path), FLOW * VALID, VALID)


def test_vectors_without_a_valid_pixel_are_not_taken_for_kittis(put):
    with pytest.raises(ValueError, match=r"a\.png: .*DSEC.*--encoding"):
        read_flow(put("a.png", stepped(128, 0)))
