import torch

import flowrecon as fr
from tests.helpers import gradcheck, rand, smooth_at


def test_backward_flow_is_read_where_the_vector_ends(backend_device):
    flow, backward = torch.zeros(2, 1, 2, 1, 4, device=backend_device)
    flow[:, 0], backward[0, 0, 0] = 1, torch.tensor([9.0, -1.0, 2.0, -5.0])
    misses = fr.consistency_loss(flow, backward, penalty=fr.L1(), reduction="none")
    assert misses[0, :, 0].round(decimals=4).tolist() == [[0, 3, 4, 4], [0, 0, 0, 0]]
    loss = fr.ConsistencyLoss(penalty=fr.L1())(flow, backward, fr.in_frame(flow))
    torch.testing.assert_close(loss.item(), 7 / 6)


def test_both_flows_get_their_gradients(device):
    flows, mask = smooth_at(2, 2, 2, 4, 5, device=device), rand(2, 1, 4, 5, device=device)
    gradcheck(lambda flows: fr.consistency_loss(*flows, mask), flows)


def test_half_precision_flows_add_up_in_float32(backend_device):
    flow = torch.full((1, 2, 3, 5), 40000.0, dtype=torch.float16, device=backend_device)
    torch.testing.assert_close(fr.consistency_loss(flow, flow, penalty=fr.L1()).item(), 80000.0)
