"""torchvision's own RAFTs, through adapt and with our weights."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision.models import optical_flow

import flowrecon as fr
from flowrecon.models import RAFT, adapt, estimate_flow, loading
from tests.cpu_dataparallel import cpu_data_parallel
from tests.data import real_file
from tests.foreign.checks import assert_same_flow, check_copies, check_training_step, moving_clip
from tests.models.published import state_dict

WEIGHTS = {"small": optical_flow.Raft_Small_Weights, "large": optical_flow.Raft_Large_Weights}


def build(size):
    model = getattr(optical_flow, f"raft_{size}")()
    model.load_state_dict(state_dict(f"torchvision_{size}"))
    return model.eval()


def briefly(model):
    network = adapt(model)
    network.iterations = 2
    return network


@torch.no_grad()
def own_flow(model, first, second, padding=(0, 0, 0, 0), iterations=2):
    frames = WEIGHTS["small"].DEFAULT.transforms()(first, second)
    padded = [functional.pad(frame, padding, "replicate") for frame in frames]
    flow = model(*padded, num_flow_updates=iterations)[-1]
    return functional.pad(flow, [-margin for margin in padding])


@pytest.mark.parametrize("size", WEIGHTS)
@pytest.mark.parametrize(
    ("frame", "padding"),
    [((128, 136), (0, 0, 0, 0)), ((131, 150), (1, 1, 2, 3)), ((20, 3), (62, 63, 54, 54))],
)
def test_it_gives_its_own_flow(size, frame, padding):
    model, frames = build(size), moving_clip(*frame).unbind(2)
    assert_same_flow(estimate_flow(briefly(model), *frames), own_flow(model, *frames, padding))


@pytest.mark.parametrize("size", WEIGHTS)
def test_it_trains_and_can_then_be_copied(size):
    network, clip = briefly(build(size)), moving_clip(100, 130)
    check_training_step(network, clip)
    check_copies(network, clip)
    build(size).load_state_dict(network.state_dict())


def test_data_parallel_takes_a_self_supervised_step_on_grey_clips():
    step = fr.SelfSupervised(briefly(build("small"))).eval()
    clip = moving_clip(40, 50, frames=3, batch=2)[:, :1]
    expected = step(clip).mean()
    # torchvision moves its grids with `to`, which the pretend devices do not follow.
    with cpu_data_parallel(2, check_devices=False):
        torch.testing.assert_close(nn.DataParallel(step)(clip).mean(), expected)


@pytest.mark.parametrize("size", WEIGHTS)
def test_it_loads_our_tuned_weights_and_gives_our_flow(size):
    ours, clip = RAFT(size, iterations=2), moving_clip(128, 136)
    optimizer = torch.optim.Adam(ours.parameters(), 1e-3)
    fr.UnsupervisedLoss()(clip, ours(clip)).mean().backward()
    optimizer.step()
    model = build(size)
    model.load_state_dict(ours.to_published(), strict=True)
    assert_same_flow(estimate_flow(ours, *clip.unbind(2)), own_flow(model, *clip.unbind(2)))


def test_trained_weights_find_the_true_motion():
    model = build("small")
    model.load_state_dict(RAFT.from_published(real_file("weights/raft-small.pth")).to_published())
    frames = moving_clip(128, 136).unbind(2)
    flow = estimate_flow(adapt(model), *frames)
    assert_same_flow(flow, own_flow(model, *frames, iterations=12))
    assert (flow - torch.tensor([-2, 0]).view(2, 1, 1)).norm(dim=1).mean() < 0.3


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch cannot script")
@torch.no_grad()
def test_with_our_corr_block_it_can_still_be_scripted():
    model, frames = build("small"), moving_clip(128, 136).unbind(2)
    expected = model(*frames, 2)[-1]
    model.corr_block = fr.compat.CorrBlock(num_levels=4, radius=3)
    for swapped in (model, torch.jit.script(model)):
        assert_same_flow(swapped(*frames, 2)[-1], expected)


def test_the_names_stand_for_its_default_weights():
    urls = {"raft-small": WEIGHTS["small"].DEFAULT.url, "raft": WEIGHTS["large"].DEFAULT.url}
    assert urls == loading.PUBLISHED


def test_without_adapt_it_is_refused_with_that_advice():
    model, clip = build("small"), moving_clip(16, 16)
    for call in (
        lambda: estimate_flow(model, *clip.unbind(2)),
        lambda: fr.SelfSupervised(model)(clip),
    ):
        with pytest.raises(TypeError, match=r"flowrecon\.models\.adapt\("):
            call()
