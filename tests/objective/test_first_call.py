"""What a module's first call refuses, what it lets through, and that later calls read nothing."""

import contextlib
import copy
import pickle
from unittest import mock

import pytest
import torch
from skimage import data
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional

import flowrecon as fr
from flowrecon._first_call import frames as frames_check
from flowrecon._native import torch_state
from flowrecon.objective.recipes import RECIPES
from tests.cpu_dataparallel import cpu_data_parallel
from tests.data import real_file
from tests.objective.test_self_supervised import Network

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
graphs_are_checked = pytest.mark.skipif(
    not hasattr(torch.compiler, "is_exporting"), reason="this torch cannot tell export from compile"
)

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
RANGE = r"holds values from .* in \[0, 1\]"


def photo(name="astronaut"):
    image = torch.from_numpy(getattr(data, name)()).permute(2, 0, 1) / 255
    return functional.adaptive_avg_pool2d(image, (96, 96))


def panning(image, frames=2, motion=(1, 2)):
    """``(1, C, T, 64, 64)``"""
    corners = [(t * motion[0], t * motion[1]) for t in range(frames)]
    return torch.stack([image[:, y : y + 64, x : x + 64] for y, x in corners], 1)[None]


def flows_of(clip):
    rows = len(clip) * (clip.shape[2] - 1)
    return [clip.new_zeros(rows, 2, 4, 4, dtype=torch.float32).requires_grad_()]


def call(criterion, clip, **keywords):
    return criterion(clip, flows_of(clip), flows_of(clip), **keywords).mean()


def normalised(clip, mean, std):
    return (clip - torch.tensor(mean).view(-1, 1, 1, 1)) / torch.tensor(std).view(-1, 1, 1, 1)


def animal_on_a_white_floor():
    clip = 0.9 + 0.01 * torch.rand(1, 1, 2, 64, 64)
    clip[..., 20:30, 20:30] = 0.1
    return clip


def small_animal_on_a_grey_floor():
    clip = 0.7 + 0.01 * torch.randn(1, 1, 2, 160, 200)
    clip[..., 70:88, 40:58] = 0.1 + 0.4 * torch.rand(18, 18)
    return clip


def with_a_hot_pixel(clip):
    clip[0, 0, 0, 5, 5] = 3.2
    return clip


def one_particle():
    clip = torch.zeros(1, 1, 2, 64, 64)
    clip[..., 30:32, 30:32] = 0.2
    return clip


def enlarged(clip, factor):
    return functional.interpolate(clip[0], scale_factor=factor, mode="bicubic")[None]


def counting_checks():
    return mock.patch.object(frames_check, "check", wraps=frames_check.check)


@pytest.mark.parametrize(
    "make",
    [
        lambda: 255 * panning(photo()),
        lambda: 65535 * panning(photo()),
        lambda: 4 * panning(photo()),
        lambda: 255 * one_particle(),
        lambda: torch.full((1, 3, 2, 8, 8), 128.0),
        lambda: (255 * panning(photo())).half(),
        lambda: 2 * panning(photo()) - 1,
        lambda: 2 * panning(photo("chelsea")) - 1,
        lambda: 2 * animal_on_a_white_floor() - 1,
        lambda: 2 * small_animal_on_a_grey_floor() - 1,
        lambda: 2 * torch.rand(2, 3, 2, 16, 16) - 1,
        lambda: panning(photo()) - 0.5,
        lambda: torch.rand(2, 3, 2, 16, 16) - 0.5,
        lambda: normalised(panning(photo()), **IMAGENET),
        lambda: torch.randn(1, 1, 2, 4, 4),
    ],
)
def test_frames_on_another_scale_are_refused(make):
    with pytest.raises(ValueError, match=f"clip {RANGE}.*mean=.*std="):
        call(fr.UnsupervisedLoss(), make())


@pytest.mark.parametrize(
    "make",
    [
        lambda: panning(photo()),
        lambda: panning(photo()).bfloat16(),
        lambda: with_a_hot_pixel(panning(photo())),
        lambda: 0.02 * panning(photo()),
        lambda: (1.4 * panning(photo())).round() / 255,
        lambda: 1.2 * animal_on_a_white_floor(),
        lambda: 1.2 * panning(photo()) - 0.1,
        lambda: one_particle() + 0.15 * torch.randn(1, 1, 2, 64, 64),
        lambda: panning(photo()) + 0.25 * torch.randn(1, 3, 2, 64, 64),
        lambda: enlarged(torch.rand(1, 3, 2, 32, 32).round(), 2),
        lambda: enlarged(torch.rand(1, 3, 2, 8, 8).round(), 16),
        lambda: torch.zeros(1, 3, 2, 8, 8),
        lambda: torch.ones(1, 1, 2, 8, 8),
        lambda: torch.zeros(0, 3, 3, 8, 8),
    ],
)
def test_dark_noisy_and_overshooting_frames_pass(make):
    clip = make()
    assert call(fr.UnsupervisedLoss(), clip).isfinite()
    if clip.shape[1] == 3:
        assert call(fr.UnsupervisedLoss(**IMAGENET), normalised(clip, **IMAGENET).half()).isfinite()


def test_frames_divided_twice_give_one_warning():
    criterion, clip = fr.UnsupervisedLoss(), panning(photo()) / 255
    with pytest.warns(RuntimeWarning, match="divided by 255 twice"):
        call(criterion, clip)
    call(criterion, clip)


def test_neither_the_clamp_nor_the_crop_hides_the_range():
    clip, offset = panning(photo()), torch.zeros(1, 2, dtype=torch.int64)
    with pytest.raises(ValueError, match="once mean and std are undone"):
        call(fr.UnsupervisedLoss(**IMAGENET, clamp=True), normalised(255 * clip, **IMAGENET))
    for mask in (None, torch.rand(1, 1, 64, 64) < 0.5):
        with pytest.raises(ValueError, match=f"full_clip {RANGE}"):
            call(fr.UnsupervisedLoss(), clip, full_clip=255 * clip, offset=offset, mask=mask)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_whole_step_refuses_them_before_the_network_sees_them(recipe):
    network, clip = Network(), panning(photo()).double()
    step = fr.SelfSupervised(network, recipe)
    for wrong in (255 * clip, 2 * clip - 1):
        with pytest.raises(ValueError, match=f"{RANGE}.*SelfSupervised"):
            step(wrong, 0)
    assert network.calls == []


def test_only_a_call_that_could_tell_and_succeeded_counts():
    class Failing(fr.objective.Photometric):
        def forward(self, view):
            if view.size != (4, 4):
                raise KeyError
            return super().forward(view)

    criterion, clip = fr.UnsupervisedLoss({"term": Failing()}), panning(photo())
    call(criterion, clip[:0])
    call(criterion, 0 * clip)
    with pytest.raises(KeyError):
        criterion(clip, [torch.zeros(1, 2, 8, 8)])
    for _ in range(20):
        with pytest.raises(ValueError, match=RANGE):
            call(criterion, 255 * clip)
    with counting_checks() as check:
        for _ in range(3):
            call(criterion, clip)
    assert check.call_count == 1


def test_frames_that_stay_blank_are_not_read_for_ever():
    criterion = fr.UnsupervisedLoss()
    with counting_checks() as check:
        for _ in range(20):
            call(criterion, torch.zeros(1, 3, 2, 8, 8))
    assert check.call_count == 8


def test_copies_check_anew_and_store_nothing():
    criterion, clip = fr.UnsupervisedLoss(), panning(photo())
    call(criterion, clip)
    assert b"_first_call" not in pickle.dumps(criterion) and not criterion.state_dict()
    for other in (copy.deepcopy(criterion), pickle.loads(pickle.dumps(criterion))):
        with pytest.raises(ValueError, match=RANGE):
            call(other, 255 * clip)


@pytest.mark.parametrize("whole_step", [False, True])
def test_data_parallel_checks_each_shard_once(whole_step):
    clip = panning(photo()).double().repeat(3, 1, 1, 1, 1)
    module = fr.SelfSupervised(Network()) if whole_step else fr.UnsupervisedLoss()
    rest = (0,) if whole_step else (flows_of(clip),)
    with cpu_data_parallel(3):
        parallel = nn.DataParallel(module)
        for spoilt in range(3):
            with pytest.raises(ValueError, match=RANGE):
                parallel(clip.index_fill(0, torch.tensor(spoilt), 255), *rest)
        checked = []
        with mock.patch.object(frames_check, "check", lambda given: not checked.append(1)):
            for _ in range(3):
                parallel(clip, *rest)
    assert len(checked) == 3
    if whole_step:
        module.network.calls.clear()
        module(clip, 0)
        assert len(module.network.calls) == 2


@contextlib.contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@graphs_are_checked
def test_only_the_first_call_waits_for_a_gpu():
    clip = panning(photo(), 3)[..., :32, :32].cuda()
    mask = torch.ones_like(clip[:, :1, 0])
    late = fr.UnsupervisedLoss.from_recipe("default", terms={"smooth": {"ramp": (5, 9)}})
    compiled = torch.compile(fr.UnsupervisedLoss(), fullgraph=True, backend="eager")
    step = fr.SelfSupervised(Network().float().cuda(), "uflow-sintel")
    reconstructor = fr.Reconstructor(None, None)
    for run in (
        lambda n: call(late, clip, step=n, mask=mask).backward(),
        lambda n: call(compiled, clip, step=n).backward(),
        lambda n: step(clip, n).mean().backward(),
        lambda n: reconstructor(clip, flows_of(clip)),
    ):
        with pytest.raises(RuntimeError, match="synchroniz"), never_waiting():
            run(0)
        run(0)
        with never_waiting():
            run(1)
            run(10**6)


def test_a_call_that_is_captured_or_transformed_leaves_the_check_to_the_next():
    criterion, clip = fr.UnsupervisedLoss(), 255 * panning(photo())
    with mock.patch.object(torch_state, "is_capturing", return_value=True):
        call(criterion, clip)
    torch.func.grad(lambda flow: criterion(clip, [flow]).mean())(torch.zeros(1, 2, 4, 4))
    call(criterion, clip.to("meta"))
    for strict in (False, True):
        program = torch.export.export(criterion, (clip, [torch.zeros(1, 2, 4, 4)]), strict=strict)
        assert "_check_frames" not in str(program.graph)
    with pytest.raises(ValueError, match=RANGE):
        call(criterion, clip)


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
@graphs_are_checked
def test_a_compiled_loss_is_checked_in_its_one_graph(compiler):
    torch.compiler.reset()
    clip, counter = panning(photo()), CompileCounterWithBackend(compiler)
    compiled = torch.compile(
        lambda loss, *args: loss(*args).mean(), fullgraph=True, backend=counter
    )
    for _ in range(2):
        criterion = fr.UnsupervisedLoss({"l1": fr.objective.Photometric()})
        with pytest.raises(ValueError, match=RANGE):
            compiled(criterion, 255 * clip, flows_of(clip))
        with counting_checks() as check:
            found = [compiled(criterion, clip, flows_of(clip)) for _ in range(3)]
        assert check.call_count == 1
        torch.testing.assert_close(found[0], criterion(clip, flows_of(clip)).mean())
    assert counter.frame_count == 1


def noise_texture():
    return torch.rand(3, 96, 96)


def grey_photo():
    return photo().mean(0).expand(3, -1, -1)


SWAPPED = r"\(N, T, C, H, W\).*transpose\(1, 2\).*layout="


@pytest.mark.parametrize("motion", [(0, 1), (2, 3), (4, 8)])
@pytest.mark.parametrize("image", [photo, grey_photo, noise_texture])
def test_three_rgb_frames_with_time_first_are_refused(image, motion):
    clip = panning(image(), 3, motion)
    clip = clip + 0.01 * torch.randn_like(clip)
    for run in (
        lambda clip: call(fr.UnsupervisedLoss(), clip),
        lambda clip: fr.Reconstructor()(2 * clip - 1, flows_of(clip)),
        lambda clip: fr.SelfSupervised(Network())(clip.double()),
    ):
        run(clip)
        with pytest.raises(ValueError, match=SWAPPED):
            run(clip.transpose(1, 2))
    call(fr.UnsupervisedLoss(layout="NCTHW"), clip.transpose(1, 2))


@pytest.mark.parametrize(
    "source", ["video/bmx_trees", "sintel/alley_1/clean", "sintel/market_5/clean"]
)
def test_real_video_is_told_apart(source):
    clip = torch.stack(list(fr.read_frames(real_file(source), stop=3)))[None]
    call(fr.UnsupervisedLoss(), clip.transpose(1, 2))
    with pytest.raises(ValueError, match=SWAPPED):
        call(fr.UnsupervisedLoss(), clip)


def rainbow():
    phases = torch.arange(96.0) / 2 + 2.094 * torch.arange(3.0)[:, None, None]
    return (0.5 + 0.5 * phases.sin()).expand(3, 96, 96)


def test_a_drawing_of_three_coloured_squares_is_no_moving_square():
    image = torch.zeros(3, 96, 96)
    for channel in range(3):
        image[channel, 16 + 4 * channel :, 16 + 4 * channel :][:20, :20] = 1
    for motion in ((0, 0), (1, 2)):
        call(fr.UnsupervisedLoss(), panning(image, 3, motion))


def saturated():
    return (photo() - 0.5).sign().clamp(0, 1)


def colour_clouds():
    return enlarged(torch.rand(1, 1, 3, 6, 6), 16)[0, 0].clamp(0, 1)


@pytest.mark.parametrize(
    "image", [photo, grey_photo, noise_texture, rainbow, saturated, colour_clouds]
)
def test_a_right_clip_of_three_rgb_frames_passes(image):
    still, moving = panning(image(), 3, (0, 0)), panning(image(), 3)
    flicker = torch.tensor([1.0, 0.6, 0.8]).view(3, 1, 1)
    cut = torch.cat((still[:, :, :2], torch.rand_like(still[:, :, :1])), 2)
    for clip in (still, moving, still * flicker, cut):
        for noise in (0, 0.02, 0.3):
            call(fr.UnsupervisedLoss(), (clip + noise * torch.randn_like(clip)).clamp(0, 1))


@pytest.mark.parametrize(("channels", "frames"), [(3, 3), (1, 4), (3, 2)])
def test_a_stated_layout_gives_the_same_numbers(channels, frames):
    whole = torch.rand(2, channels, frames, 20, 24, dtype=torch.float64)
    flow = torch.randn(2, 2, frames - 1, 8, 8, dtype=torch.float64)
    tensors = whole[..., 2:18, 4:20], flow, torch.rand_like(whole[:, :1, :, :16, :16]), whole

    class Stated(Network):
        def forward(self, clip):
            flows = super().forward(clip.transpose(1, 2))
            return [flow.unflatten(0, (2, frames - 1)) for flow in flows]

    def results(network, layout, clip, flow, mask, whole):
        crop = {"full_clip": whole, "offset": torch.tensor([[4, 2]] * 2)}
        step = fr.SelfSupervised(network, loss={"layout": layout})
        torch.manual_seed(0)
        ours = fr.models.PWCNet("small", channels=channels).double()
        return (
            fr.UnsupervisedLoss(layout=layout)(clip, [flow], [-flow], mask=mask, **crop),
            fr.Reconstructor(None, None, layout=layout)(clip, [flow]),
            step(clip, seeds=[1, 2], **crop),
            fr.SelfSupervised(ours, loss={"layout": layout})(clip, seeds=[1, 2]),
        )

    found = results(Stated(channels), "NTCHW", *(t.transpose(1, 2) for t in tensors))
    torch.testing.assert_close(found, results(Network(channels), None, *tensors), rtol=0, atol=0)
