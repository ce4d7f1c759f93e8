import pytest
import torch

import flowrecon as fr


def test_student_learns_from_the_teacher_and_not_the_reverse(backend_device):
    student, teacher = (
        torch.randn(2, 2, 5, 7, device=backend_device, requires_grad=True) for _ in range(2)
    )
    mask = torch.rand(2, 1, 5, 7, device=backend_device)
    loss = fr.distillation_loss(student, teacher, mask)
    torch.testing.assert_close(loss, (mask * (student - teacher).abs()).mean() / mask.mean())
    loss.backward()
    torch.testing.assert_close(student.grad, mask * (student - teacher).sign() / (2 * mask.sum()))
    assert teacher.grad is None


def test_flows_of_two_sizes_are_refused():
    with pytest.raises(ValueError, match="teacher_flow must have the shape of student_flow"):
        fr.distillation_loss(torch.zeros(1, 2, 4, 4), torch.zeros(1, 2, 2, 2))


def test_the_teacher_may_run_under_inference_mode(backend_device):
    with torch.inference_mode():
        teacher = torch.ones(1, 2, 3, 5, device=backend_device)
    student = torch.zeros(1, 2, 3, 5, device=backend_device, requires_grad=True)
    fr.distillation_loss(student, teacher, reduction="sum").backward()
    assert torch.equal(student.grad, -torch.ones_like(student))
