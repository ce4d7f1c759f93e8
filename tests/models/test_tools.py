"""PWCNet compiles to one graph, and runs in onnxruntime."""

import onnxruntime
import pytest
import torch

from tests.models.test_pwcnet import assert_close, lively


def test_compiles_to_one_graph_with_the_same_gradient():
    model, clip = lively("small", bidirectional=True), torch.rand(1, 3, 2, 20, 40)

    def outcome(network):
        flows = network(clip)
        return flows, torch.autograd.grad(flows[0][0].square().mean(), next(model.parameters()))

    assert_close(outcome(torch.compile(model, fullgraph=True, backend="aot_eager")), outcome(model))


@torch.no_grad()
def test_the_full_size_has_no_graph_break():
    model, clip = lively("paper"), torch.rand(1, 3, 2, 20, 70)
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(clip), model(clip))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@torch.no_grad()
def test_onnx_export_uses_standard_operators_and_gives_the_same_flows():
    model = lively("small").eval()
    example, clip = torch.rand(2, 1, 3, 2, 40, 72)
    graph = torch.onnx.export(model, (example,), dynamo=True, optimize=False).model_proto
    assert {node.domain for node in graph.graph.node} == {""}
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    flows = session.run(None, {"clip": clip.numpy()})
    assert_close(list(map(torch.from_numpy, flows)), model(clip))
