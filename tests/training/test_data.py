"""Which pairs a run sees, and how they are cut."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch

import flowrecon as fr
from flowrecon.training import pairs as pairs_module
from flowrecon.training.crops import RandomCrops, evenly
from flowrecon.training.pairs import Pairs


def numbered(folder, count, first=0):
    """Frames whose middle pixel holds their number."""
    folder.mkdir()
    for index in range(count):
        frame = torch.tensor([0.0, 0, (first + index) / 255, 1, 1]).expand(1, 4, 5)
        fr.write_image(folder / f"{index}.png", frame)
    return folder


def numbers(pair):
    return tuple(int(frame[0, 0, 2]) for frame in pair)


def test_held_back_pairs_share_no_frame_with_training(tmp_path):
    sources = numbered(tmp_path / "a", 40), numbered(tmp_path / "b", 2, 100)
    pairs = Pairs(fr.datasets.Recordings(sources), seed=0)
    held = {number for pair in pairs.for_validation() for number in numbers(pair)}
    seen = [numbers(pairs(item, np.random.default_rng(item))) for item in range(0, 40_000, 20)]
    assert len(held) == 6 and all(second == first + 1 for first, second in seen)
    assert {number for pair in seen for number in pair} == {*range(40), 100, 101} - held
    assert 0.45 < seen.count((100, 101)) / len(seen) < 0.55


def test_single_pairs_are_validated_on_themselves(tmp_path):
    pairs = Pairs(fr.datasets.Recordings([numbered(tmp_path / n, 2, ord(n)) for n in "ab"]), 0)
    assert not pairs.held and list(map(numbers, pairs.for_validation())) == [(97, 98), (98, 99)]


def test_few_pairs_are_in_memory_and_few_are_read_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs_module, "_WINDOW_BYTES", 0)
    pairs = Pairs(fr.datasets.Recordings(numbered(tmp_path / "a", 100)), seed=0)
    seen = [numbers(pairs(item, np.random.default_rng(item))) for item in range(1600)]
    info = pairs._cached.cache_info()
    assert len(set(seen)) > 40 and info.currsize <= 12 and info.misses < 120
    # A worker that is spawned, or a run that resumes, starts with an empty memory.
    fresh = pickle.loads(pickle.dumps(pairs))
    assert numbers(fresh(1500, np.random.default_rng(1500))) == seen[1500]


@pytest.mark.parametrize("size", [(1, 1), (30, 200), (200, 300)])
@pytest.mark.parametrize("tries", [1, 3])
def test_crops_depend_on_seed_and_index_alone(size, tries):
    choose = partial(evenly, [[tuple(torch.randint(256, (2, 3, *size), dtype=torch.uint8))]])
    crops, again, other = (RandomCrops(choose, (16, 24), seed, tries) for seed in (0, 0, 1))
    clips = [crops[index] for index in range(20)]
    assert {clip.shape for clip in clips} == {(3, 2, 48, 56)}
    assert torch.equal(again[7], clips[7])
    assert not all(torch.equal(other[index], clip) for index, clip in enumerate(clips))


def test_more_tries_find_the_part_that_moves():
    first, second = torch.zeros(2, 3, 400, 400, dtype=torch.uint8)
    second[:, 100:140, 250:290] = 255
    hits = []
    for tries in (1, 4):
        crops = RandomCrops(partial(evenly, [[(first, second)]]), (16, 16), 0, tries)
        hits.append(sum(crops[index].any().item() for index in range(100)))
    assert hits[1] > 2 * hits[0] > 0
