"""What a trained network learns from."""

import copy

import pytest
import torch

import flowrecon as fr
from flowrecon.objective.augment.draws import Draws
from flowrecon.training.collage import collage
from flowrecon.training.crops import RandomCrops
from flowrecon.training.tuning import Tuning
from tests.test_fit import shifted


class Constant(torch.nn.Module):
    """Answers with one vector."""

    channels, bidirectional = 3, False

    def __init__(self, u, v):
        super().__init__()
        self.vector = torch.nn.Parameter(torch.tensor([u, v]))

    def forward(self, clip):
        return [self.vector.view(1, 2, 1, 1).expand(len(clip), 2, *clip.shape[3:])]


def clips(count, u=2, v=-1):
    return torch.stack([torch.stack(shifted(u, v, 64, 72), 1) for _ in range(count)]).clamp(0, 1)


@pytest.mark.parametrize(("u", "v"), [(2.0, -1.0), (3.0, -1.0), (2.5, 1.0)])
def test_the_label_is_the_starts_flow_made_right_and_the_anchor_is_that_flow(u, v):
    report = Tuning(Constant(u, v), Constant(2.5, -0.5), 3.0, None)(clips(2), 0, None)

    def penalty(du, dv, eps):
        return ((du**2 + eps**2) ** 0.5 + (dv**2 + eps**2) ** 0.5) / 2

    summary = report.summary()
    assert summary["refined"].item() == pytest.approx(penalty(u - 2, v + 1, 0.05), abs=0.03)
    assert summary["anchor"].item() == pytest.approx(3 * penalty(u - 2.5, v + 0.5, 0.5), rel=1e-5)


def test_the_terms_of_a_clip_do_not_depend_on_its_batch():
    start = fr.models.PWCNet("small", bidirectional=True)
    network = copy.deepcopy(start)
    torch.nn.init.normal_(network.decoder.head.weight, std=0.1)
    tuning, batch, seeds = Tuning(network, start, 1.0, None), clips(2), torch.tensor([5, 9])
    apart = [tuning(batch[i : i + 1], 0, seeds[i : i + 1]).mean() for i in (0, 1)]
    torch.testing.assert_close(tuning(batch, 0, seeds).mean(), sum(apart) / 2, rtol=1e-3, atol=0)
    assert network.bidirectional


def test_collages_of_a_still_clip_move_far():
    made = collage(clips(1, 0, 0).expand(6, -1, -1, -1, -1), Draws(clips(6), range(6)))
    speeds = fr.fit_flow(*made.unbind(2), steps=2).norm(dim=1).flatten(1).median(1).values
    assert speeds.max() > 10 and speeds.min() < 4


def test_crops_for_tuning_are_plain_parts_of_the_frames():
    frame = (torch.rand(3, 90, 100) * 255).byte()
    crops = RandomCrops(lambda *_: (frame, frame), (16, 24), 0, varied=False)
    windows = frame.unfold(1, 48, 1).unfold(2, 56, 1).permute(1, 2, 0, 3, 4)
    for index in range(4):
        crop = crops[index][:, 0]
        assert (windows == crop).flatten(2).all(2).any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_step_in_mixed_precision_never_waits_for_the_gpu():
    network = fr.models.RAFT("small", iterations=2)
    tuning, batch = Tuning(network, network, 1.0, None).cuda(), clips(1).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast("cuda", torch.bfloat16):
            loss = tuning(batch, 0, torch.tensor([1])).mean()
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss > 0 and all(weight.grad.isfinite().all() for weight in network.parameters())
