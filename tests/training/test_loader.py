"""Workers share out the work, and change neither a batch nor an error."""

from functools import partial

import pytest
import torch

from flowrecon.training.crops import RandomCrops
from flowrecon.training.loader import Share, batches
from flowrecon.training.sampler import SHARDS

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def any_of(pairs, index, random):
    return pairs[random.integers(len(pairs))]


@pytest.mark.parametrize(
    ("batch", "processes", "workers"), [(4, 1, 2), (1, 1, 3), (5, 2, 0), (5, 2, 1), (6, 3, 4)]
)
def test_workers_and_processes_do_not_change_a_batch(batch, processes, workers):
    pairs = [tuple(pair) for pair in torch.randint(256, (5, 2, 3, 70, 80), dtype=torch.uint8)]
    crops, steps = RandomCrops(partial(any_of, pairs), (16, 24), 0), range(3, 22)
    clips = torch.stack([crops[item] for item in range(3 * batch, 22 * batch)])
    for rank in range(processes):
        found = list(batches(crops, Share(batch, rank, processes), steps, workers))
        assert torch.equal(torch.stack(found), clips.unflatten(0, (-1, batch))[:, rank::processes])


def painted_with_the_workers_number(item, random):
    frame = torch.full((3, 48, 48), torch.utils.data.get_worker_info().id, dtype=torch.uint8)
    return frame, frame


@pytest.mark.parametrize(("processes", "workers"), [(1, 2), (1, 3), (2, 2), (4, 2)])
def test_no_two_workers_decode_the_same_shard(processes, workers):
    crops, cutters = RandomCrops(painted_with_the_workers_number, (16, 16), 0), set()
    for rank in range(processes):
        share = Share(4, rank, processes)
        for step, clips in enumerate(batches(crops, share, range(30), workers)):
            for item, clip in zip(share.items(step), clips, strict=True):
                cutters.add((item % SHARDS, rank, int(clip.max())))
    assert len(cutters) == SHARDS
    assert len({cutter[1:] for cutter in cutters}) == processes * workers


def failing(error, item, random):
    if item >= 13:
        raise error(item, "It broke", "a.png")
    return tuple(torch.zeros(2, 3, 48, 48, dtype=torch.uint8))


@pytest.mark.parametrize("error", [ValueError, OSError])
@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_arrives_as_it_was_raised_and_at_its_own_step(error, workers):
    loader = batches(RandomCrops(partial(failing, error), (16, 16), 0), Share(4), range(9), workers)
    assert [len(next(loader)) for _ in range(3)] == [4, 4, 4]
    with pytest.raises(error) as raised:
        next(loader)
    assert str(raised.value) == str(error(13, "It broke", "a.png"))
