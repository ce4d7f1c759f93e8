"""Which pairs a run sees, and how they are cut."""

import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
import torch

import flowrecon as fr
from flowrecon._core.levels import stretch_dim
from flowrecon.io import _decoding
from flowrecon.training import sampler as sampler_module
from flowrecon.training.crops import RandomCrops, prepared
from flowrecon.training.pairs import Pairs
from flowrecon.training.sampler import SHARDS, Sampler
from tests.io.test_seeking import shown, write

PLAN = {"seed": 0, "steps": 10_000, "batch": 4, "crop": (16, 16)}
RARE_KEYS = {"x264-params": "keyint=250:min-keyint=250:scenecut=0"}


def numbered(folder, count, first=0):
    """Frames whose middle pixel holds their number."""
    folder.mkdir()
    for index in range(count):
        frame = torch.tensor([0.0, 0, (first + index) / 255, 1, 1]).expand(1, 4, 5)
        fr.write_image(folder / f"{index}.png", frame)
    return folder


def numbers(pair):
    return tuple(int(frame[0, 0, 2]) for frame in pair)


def sampler_of(sources, **plan):
    return Sampler(Pairs(fr.datasets.Recordings(sources)), PLAN | plan)


def draw(sampler, items):
    return [sampler(item, np.random.default_rng(item)) for item in items]


def test_held_back_pairs_share_no_frame_with_training(tmp_path):
    sampler = sampler_of([numbered(tmp_path / "a", 40), numbered(tmp_path / "b", 2, 100)])
    held = {number for pair in sampler.pairs.for_validation() for number in numbers(pair)}
    seen = list(map(numbers, draw(sampler, range(0, 40_000, 21))))
    assert len(held) == 6 and all(second == first + 1 for first, second in seen)
    assert {number for pair in seen for number in pair} == {*range(40), 100, 101} - held
    assert 0.45 < seen.count((100, 101)) / len(seen) < 0.55


def test_single_pairs_are_validated_on_themselves(tmp_path):
    pairs = Pairs(fr.datasets.Recordings([numbered(tmp_path / n, 2, ord(n)) for n in "ab"]))
    assert not pairs.held and list(map(numbers, pairs.for_validation())) == [(97, 98), (98, 99)]


def test_few_pairs_are_in_memory_and_few_are_read_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(sampler_module, "_WINDOW_BYTES", 3 * SHARDS * 6 * 20)
    sampler, reads, read = sampler_of(numbered(tmp_path / "a", 100)), [], Pairs.read
    # A worker that is spawned, or a run that resumes, starts with an empty memory.
    fresh = pickle.loads(pickle.dumps(sampler))
    monkeypatch.setattr(Pairs, "read", lambda *a, **k: reads.append(1) or read(*a, **k))
    seen = list(map(numbers, draw(sampler, range(1600))))
    assert len(set(seen)) > 40 and len(reads) <= 1600 / 16 + 3 * SHARDS
    assert max(map(len, sampler.windows)) == 3
    assert list(map(numbers, draw(fresh, range(1500, 1520)))) == seen[1500:1520]


@pytest.fixture
def decoded(monkeypatch):
    """Counts the frames that any video's decoder gives."""
    count, frames = Counter(), _decoding.frames

    def counting(packets):
        for frame in frames(packets):
            count["frames"] += 1
            yield frame

    monkeypatch.setattr(_decoding, "frames", counting)
    return count


@pytest.mark.parametrize("shards", [[3], range(SHARDS)], ids=["a worker", "all"])
def test_a_pair_costs_few_frames_however_rare_the_key_frames(
    tmp_path, monkeypatch, decoded, shards
):
    monkeypatch.setattr(sampler_module, "_MOST_WINDOW", 5)
    sampler = sampler_of(write(tmp_path / "a.mp4", range(2000), options=RARE_KEYS))
    decoded.clear()
    draw(sampler, shards)
    assert decoded["frames"] <= 18 * len(shards)  # the first step starts at a key frame
    draw(sampler, (turn * SHARDS + shard for turn in range(1, 64 * 16) for shard in shards))
    # A seek for each of the 64 pairs would decode 125 frames on average.
    assert decoded["frames"] < 20 * 64 * len(shards)


@pytest.mark.parametrize("options", [RARE_KEYS, {"g": "1"}], ids=["rare keys", "only keys"])
def test_every_part_of_a_video_is_trained_on_about_equally(tmp_path, options):
    sampler = sampler_of(write(tmp_path / "a.mp4", range(1000), options=options))
    indices = [sampler._index(shard, place) for shard in range(SHARDS) for place in range(4000)]
    assert set(indices) == set(sampler.pairs.sources[0])
    parts = np.histogram(indices, 20)[0]
    assert parts.min() > 0.75 * parts.mean() and parts.max() < 1.25 * parts.mean()
    for first, second in draw(sampler, range(40)):
        assert shown(second / 255) == (shown(first / 255) + 1) % 256


def test_a_short_run_leaves_out_none_of_many_videos(tmp_path):
    videos = [write(tmp_path / f"{n}.mp4", [n] * 3) for n in range(1, 41)]
    sampler = sampler_of(videos, steps=400)
    assert {shown(first / 255) for first, _ in draw(sampler, range(1600))} == set(range(1, 41))


def test_large_frames_leave_out_none_of_many_sources(tmp_path, monkeypatch):
    """These frames are to the crop about as those of 1080p are to the default one."""
    monkeypatch.setattr(sampler_module, "_MOST_WINDOW", 1)
    frames = np.zeros((2, 400, 480), np.uint8)
    frames[:, :200] = 255
    for number in range(30):
        frames[:, 0, 2] = number
        np.save(tmp_path / f"{number}.npy", frames)
    sampler = sampler_of(sorted(tmp_path.glob("*.npy")), steps=200)
    assert {numbers(pair)[0] for pair in draw(sampler, range(800))} == set(range(30))


@pytest.mark.parametrize("count", [1, 24])
def test_a_short_run_sees_the_frames_long_after_a_key_frame_too(tmp_path, monkeypatch, count):
    monkeypatch.setattr(sampler_module, "_MOST_WINDOW", 2)
    videos = [write(tmp_path / "0.mp4", range(240), options=RARE_KEYS)]
    videos += [shutil.copy(videos[0], tmp_path / f"{n}.mp4") for n in range(1, count)]
    seen = [shown(first / 255) for first, _ in draw(sampler_of(videos, steps=96), range(384))]
    assert {number // 60 for number in seen} == {0, 1, 2, 3}


@pytest.mark.parametrize("span", [0, 1, 40, 76, 77, 78, 255])
@pytest.mark.parametrize("spot", [0, 2])
def test_bytes_are_stretched_exactly_as_floats_are(span, spot):
    pair = torch.randint(span + 1, (2, 3, 300, 310), dtype=torch.uint8)
    pair[..., :spot, :spot] = 255
    expected = (stretch_dim(pair[None] / 255)[0] * 255).round().byte()
    assert torch.equal(torch.stack(prepared(*pair)), expected)
    floats = torch.stack(prepared(pair[0], pair[1] / 255))
    assert torch.equal((floats * 255).round().byte(), expected)


@pytest.mark.parametrize("size", [(1, 1), (30, 200), (200, 300)])
@pytest.mark.parametrize("tries", [1, 3])
def test_crops_depend_on_seed_and_index_alone(size, tries):
    pair = tuple(torch.randint(256, (2, 3, *size), dtype=torch.uint8))
    crops, again, other = (
        RandomCrops(lambda *_: pair, (16, 24), seed, tries) for seed in (0, 0, 1)
    )
    clips = [crops[index] for index in range(20)]
    assert {clip.shape for clip in clips} == {(3, 2, 48, 56)}
    assert torch.equal(again[7], clips[7])
    assert not all(torch.equal(other[index], clip) for index, clip in enumerate(clips))


def test_more_tries_find_the_part_that_moves():
    first, second = torch.zeros(2, 3, 400, 400, dtype=torch.uint8)
    second[:, 100:140, 250:290] = 255
    hits = []
    for tries in (1, 4):
        crops = RandomCrops(lambda *_: (first, second), (16, 16), 0, tries)
        hits.append(sum(crops[index].any().item() for index in range(100)))
    assert hits[1] > 2 * hits[0] > 0


def test_no_longer_clip_shares_a_frame_with_those_that_are_held_back(tmp_path):
    pairs = Pairs(fr.datasets.Recordings(numbered(tmp_path / "a", 40, 0), frames=3))
    trained, held = (
        {int(index) + t for index in clips for t in range(3)}
        for clips in (pairs.sources[0], pairs.held)
    )
    assert len(held) == 6 and trained | held == set(range(40)) and not trained & held


def test_the_crops_of_a_longer_clip_move_at_one_speed():
    ramp = torch.arange(200.0).expand(3, 200, 200) / 200
    crops = RandomCrops(lambda *_: (ramp, ramp, ramp), (16, 16), 0, varied=False)
    moves = torch.stack([crops[index][0, :, 0, 0].diff() for index in range(8)])
    torch.testing.assert_close(moves[:, 0], moves[:, 1])
    assert moves.any()
