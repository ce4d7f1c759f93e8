"""The whole step runs the passes that each paper describes, around any network."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional

import flowrecon as fr
from flowrecon.objective import methods, self_supervised
from flowrecon.objective.augment.appearance import Appearance, add_noise
from flowrecon.objective.augment.draws import Draws
from flowrecon.objective.recipes import RECIPES
from tests.cpu_dataparallel import cpu_data_parallel

TAUGHT = ["default", "arflow-sintel", "uflow-sintel", "smurf-sintel"]


class Network(nn.Module):
    """Forward flows only, at two levels, from stacked or unstacked clips. It records its calls."""

    def __init__(self, channels=3):
        super().__init__()
        torch.manual_seed(0)
        self.channels, self.calls = channels, []
        self.layer = nn.Conv2d(2 * channels, 2, 3, padding=1).double()

    def forward(self, clip):
        self.calls.append((clip, self.training, torch.is_grad_enabled()))
        frames = clip.transpose(1, 2) if clip.dim() == 5 else clip.unflatten(1, (-1, self.channels))
        flow = self.layer(torch.cat((frames[:, :-1], frames[:, 1:]), 2).flatten(0, 1))
        return [flow, functional.avg_pool2d(flow, 2) / 2]


def clips(frames=2, channels=3):
    generator = torch.Generator().manual_seed(1)
    return torch.rand(3, channels, frames, 32, 40, generator=generator, dtype=torch.float64)


def outcome(model, clip, *step, distributed=False, **keywords):
    model.zero_grad()
    report = model(clip, *step, **keywords)
    report.mean(distributed).backward()
    return report.summary(distributed), [p.grad.clone() for p in model.parameters()]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("recipe", RECIPES)
def test_in_evaluation_it_is_the_plain_loss_of_both_directions(recipe):
    network, clip = Network(), clips(3)
    report = fr.SelfSupervised(network, recipe).eval()(clip)
    pairs = torch.stack((clip[:, :, 1:], clip[:, :, :-1]), 3).transpose(1, 2).flatten(0, 1)
    expected = fr.UnsupervisedLoss.from_recipe(recipe)(clip, network(clip), network(pairs))
    assert_same(report.mean(), expected.mean())
    assert ("teacher" in report.terms) == (not recipe.startswith(("deep", "unflow", "arflow-w")))


@pytest.mark.parametrize("recipe", ["uflow-sintel", "smurf-kitti"])
def test_uflow_and_smurf_make_three_passes(recipe):
    network, clip = Network(), clips()
    report = fr.SelfSupervised(network, recipe)(clip)
    main, teacher, student = network.calls[::2]
    assert [call[1:] for call in (main, teacher, student)] == [(1, 1), (0, 0), (1, 1)]
    assert network.training
    assert torch.equal(teacher[0], clip) and not torch.allclose(main[0], clip, atol=0.05)
    cropped = main[0].flatten(1, 2)[..., 8:-8, 8:-8]
    assert_same(
        student[0].flatten(1, 2), functional.interpolate(cropped, (32, 40), mode="bilinear")
    )

    def both(frames):
        return network(frames), network(frames.flip(2))

    expected = fr.UnsupervisedLoss.from_recipe(recipe)(clip, *both(main[0]))
    transform = fr.objective.crop_and_zoom(clip[:, :, 0], margin=8, rim="crop")
    lesson = fr.objective.TeacherStudentLoss.from_recipe(recipe)
    expected += lesson(*both(student[0]), *(side[0] for side in both(clip)), transform)
    assert expected.summary()["teacher"] > 0
    assert_same(report.summary(), expected.summary())


def test_arflows_teacher_is_the_main_pass_on_the_frames_as_they_are():
    network, clip = Network(), clips()
    step = fr.SelfSupervised(network, "arflow-kitti")
    assert step(clip, 0).summary()["teacher"] > 0
    network.calls.clear()
    step = fr.SelfSupervised(Both(network), "arflow-kitti")
    step(clip, 0)
    forward, _, student, _ = (call[0] for call in network.calls)
    assert torch.equal(forward, clip) and not torch.allclose(student, clip, atol=0.05)


class Both(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, clip):
        return self.network(clip), self.network(clip.flip(2))


def test_the_teacher_costs_no_pass_before_its_ramp():
    network = Network()
    step = fr.SelfSupervised(network, teacher={"ramp": (10, 20)})
    step(clips(), 9)  # The first call also tries a late step.
    network.calls.clear()
    assert step(clips(), 10).summary()["teacher"] == 0 and len(network.calls) == 2
    half, whole = (step(clips(), n, seeds=[1, 2, 3]).summary()["teacher"] for n in (15, 20))
    assert_same(2 * half, whole)
    assert_same(step(clips(), torch.tensor(15), seeds=[1, 2, 3]).summary()["teacher"], half)


@pytest.mark.parametrize("recipe", TAUGHT)
def test_the_label_explains_the_students_frames(recipe):
    """For a smooth picture that moves by (2, 1) a frame, under every transform and shape."""
    picture = functional.interpolate(clips()[:, :, 0, :12, :14], (100, 120), mode="bicubic")
    clip = torch.stack([picture[..., 9 - t : 89 - t, 9 - 2 * t : 105 - 2 * t] for t in range(3)], 2)
    flow = clip.new_tensor([2, 1]).view(2, 1, 1).expand(6, 2, 80, 96)
    method = methods.Method(
        **vars(methods.METHODS[recipe]) | {"appearance": Appearance(), "noise": 0}
    )
    frames, transform = self_supervised.make_harder(method, clip, flow, Draws(clip, [4, 5, 6]))
    first, second = (x.transpose(1, 2).flatten(0, 1) for x in (frames[:, :, :-1], frames[:, :, 1:]))
    for moved, a, b, truth in (
        (transform, first, second, flow),
        (transform.swapped(), second, first, -flow),
    ):
        label = moved.flow(truth)
        errors = [
            (fr.resample2d(b, f) - a).abs().flatten(1).quantile(0.75, 1) for f in (label, truth)
        ]
        assert (errors[0] < 0.004).all() and errors[1].mean() > 3 * errors[0].mean()
    if method.shapes:
        cover = transform.first[:, 2:] > 0
        assert 0.02 < cover.double().mean() < 0.6
        assert (fr.resample2d(second, transform.flow(flow)) - first).abs()[:, :1][
            cover
        ].median() < 0.004


@pytest.mark.parametrize("recipe", TAUGHT)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_stacked_clip_gives_the_same_and_reaches_the_network_stacked(recipe, channels):
    network, clip = Network(channels), clips(3, channels)
    step = fr.SelfSupervised(network, recipe, channels=channels)
    expected = outcome(step, clip, seeds=[7, 8, 9])
    network.calls.clear()
    assert_same(outcome(step, clip.transpose(1, 2).flatten(1, 2), seeds=[7, 8, 9]), expected)
    assert {call[0].dim() for call in network.calls} == {4}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("mean", "std"),
    [((0.5,), (0.5,)), ((0.0,), (2**-8,)), ((0.375, 0.5, 0.625), (0.25, 0.5, 0.125))],
)
def test_normalised_frames_give_the_step_of_a_network_that_normalises(recipe, mean, std):
    def normalise(clip):
        shift, scale = (clip.new_tensor(values).view(-1, 1, 1, 1) for values in (mean, std))
        return (clip - shift) / scale

    class Normalising(Network):
        def forward(self, clip):
            return super().forward(normalise(clip))

    whole, keywords = clips(), {"seeds": [1, 2, 3], "offset": torch.tensor([[4, 0]] * 3)}
    plain = fr.SelfSupervised(Normalising(), recipe)
    expected = outcome(plain, whole[..., 4:36], full_clip=whole, **keywords)
    step, whole = (
        fr.SelfSupervised(Network(), recipe, loss={"mean": mean, "std": std}),
        normalise(whole),
    )
    assert_same(outcome(step, whole[..., 4:36], full_clip=whole, **keywords), expected)


def test_the_networks_units_reach_the_teacher():
    class InImagePixels(Network):
        def forward(self, clip):
            return [2 * super().forward(clip)[1]]

    class InItsOwn(Network):
        def forward(self, clip):
            return super().forward(clip)[1]

    ours = fr.SelfSupervised(InImagePixels(), loss={"units": "image"})
    expected = outcome(fr.SelfSupervised(InItsOwn()), clips(), seeds=[1, 2, 3])
    assert_same(outcome(ours, clips(), seeds=[1, 2, 3]), expected)


@pytest.mark.parametrize("recipe", TAUGHT)
def test_it_holds_no_state_and_follows_the_global_seed(recipe):
    step = fr.SelfSupervised(Network(), recipe)
    assert list(step.state_dict()) == ["network.layer.weight", "network.layer.bias"]
    copies = pickle.loads(pickle.dumps(step)), copy.deepcopy(step)
    torch.manual_seed(3)
    first, second = (step(clips()).summary()["teacher"] for _ in range(2))
    assert first != second
    for other in (step, *copies):
        torch.manual_seed(3)
        assert other(clips()).summary()["teacher"] == first


@pytest.mark.parametrize("recipe", TAUGHT)
def test_data_parallel_gives_the_whole_batchs_step(recipe):
    step, seeds = fr.SelfSupervised(Network(), recipe), torch.tensor([1, 2, 3])
    expected = outcome(step, clips(), 10**6, seeds=seeds)
    with cpu_data_parallel(2):
        assert_same(outcome(nn.DataParallel(step), clips(), 10**6, seeds=seeds), expected)


@pytest.mark.parametrize("recipe", TAUGHT)
def test_an_empty_shard_has_the_columns_that_the_others_all_reduce(recipe):
    step = fr.SelfSupervised(fr.models.PWCNet("small"), recipe)
    full, empty = (step(clips().float()[:count]) for count in (1, 0))
    for name, sums in full.terms.items():
        assert empty.terms[name].total.shape == (0, sums.total.shape[1]), name
    empty.mean().backward()
    assert all(weight.grad.eq(0).all() for weight in step.parameters())


def check_shard(recipe, rows):
    """Runs in each process of test_teacher.py's test of DDP."""
    step = fr.SelfSupervised(Network(), recipe)
    parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(step))
    for count in (0, 10**6):
        actual = outcome(parallel, clips()[rows], count, seeds=[1, 2, 3][rows], distributed=True)
        assert_same(actual, outcome(step, clips(), count, seeds=[1, 2, 3]))


@pytest.mark.parametrize("recipe", TAUGHT)
def test_our_network_learns_from_its_teacher_under_autocast(recipe, device):
    network = fr.models.PWCNet("small").to(device)
    with torch.autocast(device.type, torch.bfloat16):
        report = fr.SelfSupervised(network, recipe)(clips().float().to(device))
    report.terms["teacher"].mean().backward()
    assert not network.bidirectional
    gradient = network.decoder.head.weight.grad
    assert gradient.isfinite().all() and gradient.abs().sum() > 0


def test_each_change_of_appearance_does_what_it_says():
    clip = 0.4 + 0.2 * clips()

    def changed(**options):
        result = Appearance(**options)(clip, Draws(clip, [0, 1, 3]))
        assert not torch.allclose(result, clip)
        return result

    turned = changed(hue=0.5)
    torch.testing.assert_close(turned.mean(1), clip.mean(1), rtol=0, atol=1e-6)
    torch.testing.assert_close(turned.std(1), clip.std(1), rtol=0, atol=1e-6)
    shuffled = changed(shuffle=True).sort(1).values
    torch.testing.assert_close(shuffled, clip.sort(1).values, rtol=0, atol=1e-6)
    for ratio in (changed(brightness=0.4) / clip, changed(gamma=(0.7, 1.5)).log() / clip.log()):
        assert ratio.flatten(1).std(1).max() < 1e-9
    torch.testing.assert_close(changed(contrast=0.4).flatten(1).mean(1), clip.flatten(1).mean(1))
    assert changed(blur=3.0).std() < 0.9 * clip.std()
    assert torch.equal(changed(boxes=2)[:, :, 0], clip[:, :, 0])
    assert 0 < (add_noise(clip, 0.04, Draws(clip, None)) - clip).std() < 0.04


def test_a_built_loss_takes_the_place_of_the_recipes():
    network, batch = Network(), clips()
    built = fr.UnsupervisedLoss.from_recipe("default", terms={"smooth": None})
    found, expected = (
        fr.SelfSupervised(network, loss=loss)(batch, seeds=[1, 2, 3]).summary()
        for loss in (built, {"terms": {"smooth": None}})
    )
    assert "smooth" not in found
    torch.testing.assert_close(found, expected)


def test_mistakes_name_their_cause():
    for call, message in [
        (lambda: fr.SelfSupervised(lambda clip: clip), "must be an nn.Module"),
        (lambda: fr.SelfSupervised(Network(), "raft"), "recipe must be one of"),
        (lambda: fr.SelfSupervised(Network(), "unflow-kitti", teacher={"weight": 1}), "no teacher"),
        (lambda: fr.SelfSupervised(Network(), loss="default"), "loss must be a dict"),
        (lambda: fr.SelfSupervised(Network(), fr.UnsupervisedLoss()), "name of a recipe.*loss="),
        (lambda: fr.SelfSupervised(Network(), teacher=Network()), "teacher must be a dict"),
        (lambda: fr.SelfSupervised(nn.Bilinear(1, 1, 1))(clips()), r"models\.adapt\("),
        (lambda: fr.SelfSupervised(Network())(clips(), seeds=[1]), "each of the 3 clips"),
        (lambda: fr.SelfSupervised(Network())([clips()]), "clip must be a torch.Tensor"),
        (lambda: fr.SelfSupervised(nn.Identity())(clips()), "the network's flows"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.filterwarnings("ignore")
def test_lightning_takes_the_steps_of_a_plain_loop():
    import lightning

    def make():
        step = fr.SelfSupervised(Network(), teacher={"ramp": (0, 1)})
        return step, torch.optim.SGD(step.parameters(), 0.1)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.step, self.sgd = make()

        def training_step(self, clip):
            return self.step(clip, self.global_step, seeds=[1, 2, 3]).mean(distributed=True)

        def configure_optimizers(self):
            return self.sgd

    module, (step, optimizer) = Module(), make()
    lightning.Trainer(accelerator="cpu", max_steps=2, barebones=True).fit(
        module, iter([clips()] * 2)
    )
    for count in range(2):
        outcome(step, clips(), count, seeds=[1, 2, 3])
        optimizer.step()
    assert_same(module.step.state_dict(), step.state_dict())
    assert not torch.equal(step.network.layer.weight, Network().layer.weight)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["default", "uflow-sintel"])
def test_compiled_it_gives_the_same(recipe):
    step = fr.SelfSupervised(Network(), recipe)
    expected = outcome(step, clips(), 10**6, seeds=[1, 2, 3])
    compiled = torch.compile(step, backend="aot_eager")
    assert_same(outcome(compiled, clips(), 10**6, seeds=[1, 2, 3]), expected)
