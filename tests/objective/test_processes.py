"""What a plain ``.mean()`` is in a process group."""

import copy
import warnings
from unittest import mock

import pytest
import torch
from torch import distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join

import flowrecon as fr
from flowrecon.objective.recipes import RECIPES
from tests.distributed import in_two_processes
from tests.objective.test_sharding import Model, assert_same, batch


def shard(rows):
    clip, seeds, keywords = batch()
    return clip[rows], [seed[rows] for seed in seeds], keywords["mask"][rows]


def trained(model, rows, mean=lambda report: report.mean()):
    clip, seeds, mask = shard(rows)
    model.zero_grad()
    loss = mean(model(clip, seeds, mask=mask))
    loss.backward()
    return loss, next(model.parameters()).grad.clone()


def alone(report):
    return report.mean(distributed=False)


def term_by_term(report):
    return sum(term.mean() for term in report.terms.values())


def _check_exact(rank):
    for recipe in RECIPES:
        expected = trained(Model(recipe), slice(None), alone)
        parallel = nn.parallel.DistributedDataParallel(Model(recipe))
        # The second split leaves a process without a clip, and so on another path to its terms.
        for split in (2, 3):
            rows = (slice(split), slice(split, None))[rank]
            assert_same(trained(parallel, rows), expected)
            assert_same(trained(parallel, rows, term_by_term)[1], expected[1])

    # 1 * 2 + 3 * 4 over 2 + 4, where the weights are learnt too.
    value, weight = (torch.tensor([n + 2.0 * rank], requires_grad=True) for n in (1, 2))
    loss = fr.WeightedSum(value * weight, weight).mean()
    halves = [slope.item() / 2 for slope in torch.autograd.grad(loss, (value, weight))]
    assert loss.item() == pytest.approx(14 / 6)
    assert halves == pytest.approx([weight.item() / 6, (value.item() - 14 / 6) / 6])

    mean = torch.compile(
        lambda *sums: fr.WeightedSum(*sums).mean(), fullgraph=True, backend="eager"
    )
    assert mean(value * weight, weight).item() == pytest.approx(14 / 6)


def test_the_plain_mean_is_that_of_the_whole_batch(tmp_path):
    in_two_processes(_check_exact, tmp_path)


def _check_local(rank):
    clip, seeds, mask = shard(slice(rank, rank + 1))
    model = Model("default")
    report, unshared = (model(clip, seeds, mask=mask) for _ in range(2))
    own, loss = alone(report), report.mean()
    assert own != loss
    with mock.patch.object(dist, "all_reduce", side_effect=AssertionError("it would hang")):
        assert report.mean() == loss
        assert_same(term_by_term(report), loss)
        assert_same(unshared.summary()["loss"], own)
        assert 0 < unshared.visible.mean() < 1
        with torch.no_grad():
            assert unshared.mean() == own
            assert_same(model(clip, seeds, mask=mask).mean(), own)
        x = torch.full((1, 1, 2, 2), 3.0, requires_grad=True)
        assert fr.photometric_loss(x, 0 * x, penalty=fr.L1()) == 3
        slope = torch.func.grad(lambda t: fr.WeightedSum(t, torch.full((1,), 4.0)).mean())
        assert slope(torch.ones(1)) == 0.25
        fr.fit_flow(*clip[0, :, :2].float().unbind(1))
    # At step 0 the teacher's term is a constant.
    waiting = fr.SelfSupervised(fr.models.PWCNet("small").to(clip.dtype))(clip, 0)
    first = waiting.mean()
    with mock.patch.object(dist, "all_reduce", side_effect=AssertionError("it would hang")):
        assert waiting.mean() == first
    sums = fr.WeightedSum(x.sum((1, 2, 3)) * rank, torch.ones(1))
    assert sums.mean() == 6
    assert fr.WeightedSum(sums.total, 2 * sums.weight).mean() == 3
    sums.total.mul_(2)
    assert sums.mean() == 12


def test_what_one_process_may_do_alone_calls_no_other(tmp_path):
    in_two_processes(_check_local, tmp_path)


def _check_join(rank):
    model, rows = Model("default"), slice(rank, rank + 1)
    parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(model))
    own = [trained(model, slice(r, r + 1), alone)[1] for r in range(2)]
    means = [
        lambda report: report.mean(),
        lambda report: report.mean(distributed=True) + 0 * report.summary(True)["loss"],
    ]
    for context in (parallel.join, lambda: Join([parallel])):
        for mean, counts in zip(means, [(2, 1), (0, 2)], strict=True):
            with warnings.catch_warnings(record=True) as caught, context():
                warnings.simplefilter("always")
                found = [trained(parallel, rows, mean)[1] for _ in range(counts[rank])]
            assert any("distributed=False" in str(w.message) for w in caught) == bool(found)
            for step, gradient in enumerate(found):
                assert_same(gradient, sum(own[r] for r in range(2) if step < counts[r]) / 2)

    expected = trained(model, slice(2), alone)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Inside DDP")
        with parallel.join():
            for _ in range(1 + rank):
                trained(parallel, rows, alone)
        assert_same(trained(parallel, rows), expected)
        with parallel.join(enable=False):
            assert_same(trained(parallel, rows), expected)
        stopped = pytest.raises(RuntimeError, match="exhausted")
        with stopped, parallel.join(throw_on_early_termination=True):
            for _ in range(1 + rank):
                assert_same(trained(parallel, rows), expected)


def test_join_ends_and_says_that_its_means_are_local(tmp_path):
    in_two_processes(_check_join, tmp_path)
