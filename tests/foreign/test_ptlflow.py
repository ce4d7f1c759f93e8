"""ptlflow's own models, with random weights, through adapt and load.

Those in MODELS are tested here. The others of ptlflow 0.4.2 had one trial of the same checks, most
with fewer iterations than usual:

- These worked: ccmr, craft, dicl, dip, flow1d, flowformer, flowformer_pp, flownets, gma, gmflownet,
  hd3, irr_pwcnet, lcv_raft_small, liteflownet3, llaflow, memflow, ms_raft_p, neuflow, recover_mn,
  scopeflow, skflow, unimatch, vcn_small, videoflow_bof, videoflow_mof and waft_twins_a2.
- csflow gave its own flow, but its untrained flows are so long that the loss has no gradient.
- flow_anything and starflow gave their own flow, but ptlflow raises an error in training mode.
- streamflow fails on two frames.

These were not run: matchflow, scv8, separableflow, splatflow and maskflownet_s need compiled
extensions, memfof downloads a backbone as it is built, and flowseek_t was too slow.
"""

import inspect
from argparse import Namespace

import ptlflow
import pytest
import torch
from click.testing import CliRunner
from ptlflow.models.sea_raft.corr import CorrBlock
from ptlflow.utils.io_adapter import IOAdapter

import flowrecon as fr
from flowrecon.cli import main
from flowrecon.models import RAFT, adapt, estimate_flow, load
from tests.foreign.checks import assert_same_flow, check_copies, check_training_step, moving_clip
from tests.models.published import state_dict
from tests.models.server import serving

MODELS = "sea_raft_s neuflow2 rapidflow dpflow pwcnet gmflow raft_small irr_pwc fastflownet rpknet"
each_model = pytest.mark.parametrize("name", MODELS.split())


def build(name):
    model = ptlflow.get_model(name).eval()
    if isinstance(getattr(model, "iters", None), int):
        model.iters = min(model.iters, 3)
    # RAPIDFlow starts with both factors of some kernels at zero, where neither has a gradient.
    for weight in model.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.01)
    return model


@torch.no_grad()
def own_flow(model, first, second):
    """As ptlflow's manual does it, from two pictures in OpenCV's layout and order of colours."""
    pictures = [frame.flip(0).permute(1, 2, 0).numpy() for frame in (first, second)]
    inputs = IOAdapter(model.output_stride, first.shape[1:]).prepare_inputs(pictures)
    return model(inputs)["flows"][0, -1]


@each_model
def test_it_gives_its_own_flow_and_a_finite_one_on_tiny_frames(name):
    model = build(name)
    for size in [(128, 128), (123, 141)]:
        frames = moving_clip(*size)[0].unbind(1)
        assert_same_flow(estimate_flow(adapt(model), *frames), own_flow(model, *frames))
    with torch.no_grad():
        flow = adapt(model)(torch.rand(1, 1, 3, 1, 5))[-1]
    assert flow.shape == (1, 4, 1, 5) and flow.isfinite().all()


@each_model
def test_it_trains_and_can_then_be_copied(name):
    network, clip = adapt(build(name)), moving_clip(70, 90)
    check_training_step(network, clip)
    check_copies(network, clip)


@pytest.mark.parametrize("name", ["rapidflow", "rpknet"])
def test_no_cache_outlasts_the_weights(name):
    network, other, frames = adapt(build(name)), build(name), moving_clip(40, 70)[0].unbind(1)
    own_flow(network.network, *frames)
    network.load_state_dict(other.state_dict())
    assert_same_flow(estimate_flow(network, *frames), own_flow(other, *frames))


def test_the_estimates_of_irr_pwc_have_the_units_of_its_flow():
    """Its flow is a weighted mean of its last estimate."""
    model = build("irr_pwc")
    with torch.no_grad():
        *_, estimate, final = adapt(model).train()(moving_clip(70, 90))
    ratio = final.mean((0, 2, 3)) / estimate.mean((0, 2, 3))
    torch.testing.assert_close(ratio, torch.ones(2), rtol=0.1, atol=0)


def test_a_whole_self_supervised_step_reaches_each_iteration():
    network, clip = adapt(build("rapidflow")).train(), moving_clip(40, 70, frames=3)
    assert len(network(clip)) == network.iterations == 3
    fr.SelfSupervised(network)(clip).mean().backward()
    assert next(network.parameters()).grad.any()


def test_the_authors_raft_loads_our_weights_and_starts_as_ours_does(monkeypatch):
    ours = RAFT.from_published(state_dict("torchvision_large"), iterations=3)
    model, clip, start = build("raft"), moving_clip(128, 136), torch.randn(1, 2, 16, 17)
    torch.nn.DataParallel(model).load_state_dict(ours.to_published("princeton"), strict=True)
    # Without this step, which carries a flow along itself, flow_small is the authors' flow_init.
    monkeypatch.setitem(model.forward.__globals__, "forward_interpolate_batch", lambda flow: flow)
    with torch.no_grad():
        inputs = {"images": clip.transpose(1, 2).flip(2), "prev_preds": {"flow_small": start}}
        assert_same_flow(ours(clip, initial=start)[-1], model(inputs)["flows"][:, 0])


def test_load_takes_weights_by_name_or_by_path_and_apply_runs_them(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    model = ptlflow.get_model("fastflownet").eval()
    for file, frame in zip(("a.png", "b.png"), moving_clip(70, 90)[0].unbind(1), strict=True):
        fr.write_image(file, frame)
    torch.save(adapt(model).state_dict(), "tuned.pt")
    expected = own_flow(model, fr.read_image("a.png"), fr.read_image("b.png"))
    with serving({"state_dict": model.state_dict()}) as server:
        monkeypatch.setitem(model.pretrained_checkpoints, "things", server.url)
        for weights in ("things", "tuned.pt"):
            line = f"apply ptlflow:fastflownet:{weights} a.png b.png -o {weights}.flo --device cpu"
            result = CliRunner().invoke(main, line, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            assert_same_flow(fr.read_flow(f"{weights}.flo")[0], expected)
    for name, message in [
        ("fastflownet", "a file or one of .*things"),
        ("fastnet:things", "Unknown model name"),
        ("raft_small:tuned.pt", "not weights of ptlflow's raft_small"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(f"ptlflow:{name}")


def test_flowformer_takes_frames_that_are_smaller_than_its_checkpoints_tiles(tmp_path):
    model, frames = ptlflow.get_model("flowformer").eval(), moving_clip(64, 96)[0].unbind(1)
    contents = {"state_dict": model.state_dict(), "hyper_parameters": {"train_size": [432, 960]}}
    torch.save(contents, tmp_path / "things.ckpt")
    network = load(f"ptlflow:flowformer:{tmp_path / 'things.ckpt'}")
    assert_same_flow(estimate_flow(network, *frames), own_flow(model, *frames))


def test_without_adapt_it_is_refused_with_that_advice(tmp_path):
    model, clip = build("raft_small"), moving_clip(16, 16)
    for index, frame in enumerate(clip[0].unbind(1)):
        fr.write_image(tmp_path / f"{index}.png", frame)
    for call in (
        lambda: estimate_flow(model, *clip.unbind(2)),
        lambda: fr.SelfSupervised(model)(clip),
        lambda: next(fr.motion.flows(tmp_path, model)),
    ):
        with pytest.raises(TypeError, match=r"ptlflow's raft_small .* flowrecon\.models\.adapt\("):
            call()


def test_sea_raft_gives_its_own_flow_and_info_on_our_layers(monkeypatch):
    """ptlflow has changed the block's arguments, so this passes those of SEA-RAFT's authors."""

    def corr_block(fmap1, fmap2, radius, num_levels, **_):
        options = Namespace(corr_levels=num_levels, corr_radius=radius)
        block = fr.compat.CorrBlock(fmap1, fmap2, options)
        return lambda coords: block(coords, dilation=torch.ones_like(coords[:, :1]))

    def upsample(flow, info, mask):
        ours = fr.upsample_flow(flow, mask), fr.upsample_flow(info, mask, rescale=False)
        torch.testing.assert_close(ours, own_upsample(flow, info, mask), rtol=0, atol=1e-4)
        return ours

    # The features' sides are odd, which each level rounds down.
    model, frames = build("sea_raft_s"), moving_clip(136, 152)[0].unbind(1)
    expected, own_upsample = own_flow(model, *frames), model.upsample_data
    monkeypatch.setattr(inspect.getmodule(model), "get_corr_block", corr_block)
    monkeypatch.setattr(model, "upsample_data", upsample)
    assert_same_flow(own_flow(model, *frames), expected)


def test_sea_rafts_own_block_gives_our_costs():
    a, b, coords = *torch.randn(2, 2, 8, 17, 19), 25 * torch.rand(2, 2, 17, 19) - 3
    ours = fr.compat.CorrBlock(a, b, Namespace(corr_levels=4, corr_radius=4))(coords)
    torch.testing.assert_close(ours, CorrBlock(a, b)(coords), rtol=0, atol=1e-4)
