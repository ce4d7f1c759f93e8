"""The networks compile to one graph, and run in onnxruntime."""

import pytest
import torch

from tests.models import test_lknet, test_pwcnet, test_raft
from tests.models.test_pwcnet import assert_close, lively

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("size", "backend", "dynamic"),
    [
        ("small", "eager", False),
        ("paper", "eager", False),
        pytest.param("small", "aot_eager", True, marks=slow),
        pytest.param("small", "inductor", False, marks=slow),
    ],
)
def test_compiles_to_one_graph_with_the_same_gradient(size, backend, dynamic):
    model = lively(size, bidirectional=True)
    compiled = torch.compile(model, fullgraph=True, backend=backend, dynamic=dynamic)

    def outcome(network, clip):
        flows = network(clip)
        return flows, torch.autograd.grad(flows[0][0].square().mean(), next(model.parameters()))

    for frame in [(20, 40), (70, 50)][: 1 + dynamic]:
        clip = torch.rand(1, 3, 2, *frame)
        assert_close(outcome(compiled, clip), outcome(model, clip))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@slow
@pytest.mark.parametrize(
    ("network", "size"),
    [(test_pwcnet, "small"), (test_pwcnet, "paper"), (test_raft, "small"), (test_raft, "large")],
    ids=["pwcnet-small", "pwcnet", "raft-small", "raft"],
)
@torch.no_grad()
def test_export_and_onnx_with_standard_operators_give_the_same_flows(network, size):
    import onnxruntime

    model = network.lively(size).eval()
    example, clip = torch.rand(2, 1, 3, 2, 40, 72)
    network.assert_close(torch.export.export(model, (example,)).module()(clip), model(clip))
    graph = torch.onnx.export(model, (example,), dynamo=True, optimize=False).model_proto
    assert {node.domain for node in graph.graph.node} == {""}
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    flows = session.run(None, {"clip": clip.numpy()})
    network.assert_close(list(map(torch.from_numpy, flows)), model(clip))


@pytest.mark.parametrize(
    ("size", "backend", "dynamic"),
    [
        ("large", "eager", False),
        pytest.param("large", "aot_eager", True, marks=slow),
        pytest.param("large", "inductor", False, marks=slow),
    ],
)
def test_raft_compiles_to_one_graph_with_the_same_gradient(size, backend, dynamic):
    """In float64, where no rounding moves a ReLU's input past 0."""
    model = test_raft.lively(size, bidirectional=True).double()
    compiled = torch.compile(model, fullgraph=True, backend=backend, dynamic=dynamic)

    def outcome(network, frame):
        flows = network(torch.arange(6.0 * frame[0] * frame[1]).double().sin().view(1, 6, *frame))
        return flows, torch.autograd.grad(flows[0][1].square().mean(), next(model.parameters()))

    # Sides that need no padding would take another graph.
    frames = [(131, 150), (139, 170)] if dynamic else [(20, 70)]
    for index, frame in enumerate(frames):
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_close(outcome(compiled, frame), outcome(model, frame))


def test_lknet_compiles_to_one_graph_and_exports():
    model, clip = test_lknet.lively().double(), torch.rand(1, 3, 2, 20, 28).double()
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(clip), model(clip))
    assert_close(torch.export.export(model, (clip,)).module()(clip), model(clip))


@slow
def test_lknet_compiles_with_the_same_gradient():
    model = test_lknet.lively(bidirectional=True).double()
    clip = torch.rand(1, 3, 2, 20, 28).double()
    found, expected = (
        torch.autograd.grad(network(clip)[0][0].square().mean(), list(model.parameters()))
        for network in (torch.compile(model, fullgraph=True, backend="aot_eager"), model)
    )
    assert_close(found, expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@slow
@torch.no_grad()
def test_lknet_runs_in_onnxruntime_with_standard_operators():
    import onnxruntime

    model, (example, clip) = test_lknet.lively().eval(), torch.rand(2, 1, 3, 2, 20, 28)
    graph = torch.onnx.export(model, (example,), dynamo=True, optimize=False).model_proto
    assert {node.domain for node in graph.graph.node} == {""}
    flows = onnxruntime.InferenceSession(graph.SerializeToString()).run(
        None, {"clip": clip.numpy()}
    )
    assert_close(list(map(torch.from_numpy, flows)), model(clip))
