"""Muon steps along the gradient's singular vectors."""

import pytest
import torch

from flowrecon.training.muon import Muon, orthogonal


@pytest.mark.parametrize("shape", [(8, 5, 3, 3), (24, 3, 1, 1)])
@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_an_update_keeps_its_singular_vectors_and_gets_singular_values_near_one(shape, scale):
    update = scale * torch.randn(shape, dtype=torch.float64)
    left, _, right = torch.linalg.svd(update.flatten(1), full_matrices=False)
    values = left.T @ orthogonal(update).flatten(1) @ right.T
    torch.testing.assert_close(values, values.diag().diag())
    assert values.diag().min() > 0.65 and values.diag().max() < 1.25


def test_a_bias_moves_by_the_rate_and_nothing_moves_without_a_gradient():
    bias, idle, unreached = (torch.zeros(shape, requires_grad=True) for shape in (2, (2, 2), 2))
    bias.grad, idle.grad = torch.tensor([30.0, -40.0]), torch.zeros(2, 2)
    optimizer = Muon([bias, idle, unreached])
    optimizer.param_groups[0]["lr"] = 0.5
    optimizer.step()
    torch.testing.assert_close(bias.detach(), torch.tensor([-0.3, 0.4]))
    assert not idle.any() and not unreached.any()


def test_momentum_outlasts_one_contrary_gradient():
    weight = torch.zeros(1, requires_grad=True)
    optimizer = Muon([weight])
    optimizer.param_groups[0]["lr"] = 1
    for gradient in [1.0] * 20 + [-1.0]:
        weight.grad = torch.tensor([gradient])
        optimizer.step()
    assert weight.item() == -21


@pytest.mark.parametrize("unscales", [False, True])
def test_a_scaled_step_that_overflows_is_skipped_without_reading_a_number(monkeypatch, unscales):
    gradients = torch.randn(3, 4, 5)
    gradients[1, 0, 0] = torch.inf

    def descended(gradients, scaler):
        weight = torch.zeros(4, 5, requires_grad=True)
        optimizer = Muon([weight])
        optimizer.param_groups[0]["lr"] = 1
        for gradient in gradients:
            optimizer.zero_grad()
            scaler.scale((weight * gradient).sum()).backward()
            if unscales:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        return weight.detach()

    expected = descended(gradients[::2], torch.GradScaler("cpu", enabled=False))
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "item", lambda _: pytest.fail("A GPU would have to wait."))
        found = descended(gradients, torch.GradScaler("cpu"))
    torch.testing.assert_close(found, expected)


def test_a_dead_units_momentum_ends_at_zero_and_is_never_subnormal():
    weight = torch.zeros(2, 3, requires_grad=True)
    optimizer, least = Muon([weight]), []
    for step in range(1000):
        weight.grad = torch.tensor([[1.0, 2.0, 3.0], [float(step == 0), 0.0, 0.0]])
        optimizer.step()
        least.append(optimizer.state[weight]["momentum"][1, 0].item())
    assert least[-1] == 0 and min(filter(None, least)) > torch.finfo().tiny
