"""The teacher-student term gives the published numbers, however the batch is sharded."""

import numpy
import pytest
import torch
from torch import nn
from torch.nn import functional

import flowrecon as fr
from flowrecon.objective import PairTransform, TeacherStudentLoss, crop_and_zoom, random_affine
from flowrecon.objective.methods import METHODS
from tests.cpu_dataparallel import cpu_data_parallel
from tests.data import ROOT
from tests.distributed import in_two_processes
from tests.objective.golden import assert_matches

RECIPES = {"arflow": "arflow-sintel", "uflow": "uflow-sintel", "smurf": "smurf-sintel"}


class Case:
    def __init__(self, family, device="cpu"):
        with numpy.load(ROOT / "tests" / "golden" / f"{family}_self.npz") as arrays:
            self.data = {key: torch.from_numpy(arrays[key]).to(device) for key in arrays}
        self.recipe = RECIPES[family]
        self.flows, self.backward = (
            [self[key].requires_grad_() for i in range(3) if (key := f"{name}_{i}") in self.data]
            for name in ("flow", "backward")
        )
        self.teachers = self["teacher"].requires_grad_(), self["teacher_backward"]
        if "crop" in self.data:
            self.transform = crop_and_zoom(self["teacher"], margin=int(self["crop"]), rim="crop")
        else:
            self.transform = from_pixels(self["affine"].cpu(), *self["teacher"].shape[2:])

    def __getitem__(self, key):
        return self.data[key].double()

    def report(self, step=None, recipe=None, **overrides):
        loss = TeacherStudentLoss.from_recipe(recipe or self.recipe, **overrides)
        return loss(self.flows, self.backward or None, *self.teachers, self.transform, step)


def from_pixels(affine, height, width):
    """The golden maps go from the original's pixels to the student's."""
    unit = affine.new_tensor([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1]])
    last = affine.new_tensor([[0, 0, 1]])
    unit, square = torch.cat((unit, last)), torch.cat((affine, last.expand(2, 2, 1, 3)), 2)
    return PairTransform(*(unit @ square.inverse() @ unit.inverse())[:, :, :2].unbind(1))


@pytest.mark.parametrize("family", RECIPES)
def test_value_and_gradients_are_the_published_ones(family, backend_device):
    case = Case(family, backend_device)
    total = case.report().mean()
    assert_matches(total, case["total"], 1e-10)
    total.backward()
    for name, flows in (("flow", case.flows), ("backward", case.backward)):
        for index, flow in enumerate(flows):
            assert_matches(flow.grad, case[f"grad_{name}_{index}"])
    assert case.teachers[0].grad is None


@pytest.mark.parametrize(
    ("family", "extra", "overrides"),
    [
        ("smurf", "threshold", {"trust": "threshold"}),
        ("smurf", "unmasked", {"trust": None}),
        ("uflow", "threshold", {"trust": "threshold"}),
        ("uflow", "forward_only", {"directions": (0.5, 0)}),
        ("arflow", "unmasked", {"trust": None}),
    ],
)
def test_the_published_options(family, extra, overrides):
    case = Case(family)
    assert_matches(case.report(**overrides).mean(), case[f"extra_total_{extra}"], 1e-10)


def test_kitti_doubles_arflows_term():
    case = Case("arflow")
    assert_matches(case.report(recipe="arflow-kitti").mean(), 2 * case["total"], 1e-10)


@pytest.mark.parametrize(
    ("family", "start", "length"), [("uflow", 500_000, 100_000), ("smurf", 31_250, 6_250)]
)
def test_the_ramp_is_the_published_one(family, start, length):
    case = Case(family)
    for step in (0, start - 1, start, start + 999, start + length - 1, 10**7):
        expected = min(max((step - start + 1) / length, 0), 1) * case["total"]
        for given in (step, torch.tensor(step)):
            torch.testing.assert_close(case.report(given).mean(), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("scale", [1, 4])
def test_a_crop_with_its_own_rim_is_a_slice_and_a_resize(scale):
    transform = crop_and_zoom(
        torch.empty(2, 3, 9 * scale, 13 * scale), margin=2 * scale, rim="crop"
    )
    tensor = torch.rand(2, 2, 9, 13, dtype=torch.float64)
    expected = functional.interpolate(tensor[..., 2:-2, 2:-2], (9, 13), mode="bilinear")
    tensor[..., :2, :] = tensor[..., -2:] = 1e6
    for moved in (transform, transform.swapped()):
        torch.testing.assert_close(moved.frames(tensor, tensor), (expected, expected))
        torch.testing.assert_close(moved.mask(tensor[:, :1]), expected[:, :1])
        gains = tensor.new_tensor([13 / 9, 9 / 5]).view(2, 1, 1)
        torch.testing.assert_close(moved.flow(tensor), gains * expected)


def test_levels_are_enlarged_to_the_teacher_and_weigh_by_their_rank():
    teacher = torch.zeros(2, 4, 8, 8)  # two pairs a clip
    coarse, fine = torch.ones(2, 2, 2, 2, 2), torch.ones(2, 4, 4, 4)
    transform = crop_and_zoom(torch.empty(4, 1, 8, 8), margin=0)
    report = TeacherStudentLoss(3, decay=0.5)([coarse, fine], None, teacher, teacher, transform)
    assert report.mean() == 3 * (2 + 0.5 * 4)


def test_adding_it_leaves_the_visible_share_as_it_is():
    main = fr.UnsupervisedLoss()(torch.rand(2, 3, 2, 8, 8), [torch.ones(2, 2, 8, 8)])
    lesson = Case("arflow").report()
    summary = (main + lesson).summary()
    assert summary["visible"] == (7 / 8) ** 2
    torch.testing.assert_close(summary["loss"], main.mean() + lesson.mean())


def test_mistakes_name_their_cause():
    flow = torch.zeros(2, 2, 8, 8)
    transform, recipe = crop_and_zoom(flow, margin=1), TeacherStudentLoss.from_recipe
    for call, message in [
        (lambda: recipe("arflow-warmup"), "has no teacher"),
        (lambda: recipe("uflow-sintel", wieght=1), "An override must be one of"),
        (lambda: recipe("uflow-sintel")([flow], None, flow, flow, transform), "student_backward"),
        (lambda: recipe("arflow-sintel")([flow], None, flow, None, transform), "trust=None"),
        (lambda: recipe("arflow-sintel")(flow, None, flow, flow, transform), r"as \[flow\]"),
        (lambda: recipe("arflow-sintel")([flow[:1]], None, flow, flow, transform), "batch size"),
        (lambda: recipe("arflow-sintel")([flow], None, flow, flow, None), "PairTransform"),
        (lambda: crop_and_zoom(flow, margin=1, rim="edge"), "rim must be one of"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


class Student(nn.Module):
    def __init__(self, recipe):
        super().__init__()
        self.gains = nn.Parameter(torch.tensor([0.8, 1.1, 0.9, 1.2], dtype=torch.float64))
        self.loss = TeacherStudentLoss.from_recipe(recipe)

    def forward(self, flows, teacher, teacher_backward, transform):
        flows = [gain * flow for gain, flow in zip(self.gains, flows, strict=True)]
        return self.loss(flows[:2], flows[2:], teacher, teacher_backward, transform)


def batch(recipe, rows=slice(None)):
    """Three pairs, whose teachers are trusted on very different shares of their pixels."""
    generator = torch.Generator().manual_seed(0)
    *flows, noise = torch.randn(5, 3, 2, 12, 16, generator=generator, dtype=torch.float64)
    teacher = 1 + noise * noise.new_tensor([0.01, 0.3, 2]).view(3, 1, 1, 1)
    transform = random_affine(teacher, generator=generator)
    if "arflow" not in recipe:
        transform = crop_and_zoom(teacher, margin=2, rim="crop")
    shard = type(transform)(transform.first[rows], transform.second[rows])
    return [flow[rows] for flow in flows], teacher[rows], -teacher[rows], shard


def outcome(model, arguments):
    model.zero_grad()
    loss = model(*arguments).mean(
        distributed=isinstance(model, nn.parallel.DistributedDataParallel)
    )
    loss.backward()
    return loss, next(model.parameters()).grad.clone()


@pytest.mark.parametrize("recipe", METHODS)
def test_data_parallel_with_uneven_shards(recipe):
    model = Student(recipe)
    expected = outcome(model, batch(recipe))
    with cpu_data_parallel(2):
        actual = outcome(nn.DataParallel(model), batch(recipe))
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=0)


def _check_one_process(rank):
    from tests.objective.test_self_supervised import check_shard

    rows = slice(0, 2) if rank == 0 else slice(2, 3)
    for recipe in METHODS:
        actual = outcome(nn.parallel.DistributedDataParallel(Student(recipe)), batch(recipe, rows))
        expected = outcome(Student(recipe), batch(recipe))
        torch.testing.assert_close(actual, expected, rtol=1e-10, atol=0)
        check_shard(recipe, rows)


def test_two_processes_give_the_single_process_term_and_whole_step(tmp_path):
    in_two_processes(_check_one_process, tmp_path)
