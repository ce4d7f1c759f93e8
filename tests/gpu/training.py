"""Train the small PWC-Net on the CPU and on ``cuda:0`` from the same start, and compare."""

import sys

import torch

import flowrecon as fr
from flowrecon.training.crops import RandomCrops, prepared
from flowrecon.training.loop import schedule
from flowrecon.training.objective import build
from flowrecon.training.plan import make_plan, new_network
from tests.data import DATA
from tests.examples.scripts import load

GRADIENT_TOLERANCE, LOSS_TOLERANCE = 1e-3, 0.05
VIDEO = DATA / "video" / "bmx_trees"


def batches(steps, size):
    print("Frames:", VIDEO if VIDEO.exists() else "the built-in pair")
    if VIDEO.exists():
        pairs = [prepared(*pair.clip.unbind(1)) for pair in fr.datasets.Recordings(VIDEO)]
    else:
        pairs = [prepared(*load("frame_pairs").built_in_pair()[:2])]
    crops = RandomCrops(lambda _, random: pairs[random.integers(len(pairs))], size, seed=0)
    return [torch.stack([crops[4 * step + i] for i in range(4)]) for step in range(steps)]


def train(clips, device):
    """Each step's loss, and the last step's gradient. The schedule is that of a whole run."""
    plan = make_plan({"network": "pwcnet-small", "plain": True}, None, 1)
    model = new_network(plan)
    objective, losses = build(model, None, plan).to(device), []
    optimizer = torch.optim.Adam(model.parameters())
    for step, clip in enumerate(clips):
        optimizer.param_groups[0]["lr"] = plan["rate"] * schedule(step, plan["steps"])
        optimizer.zero_grad()
        loss = objective(clip.to(device), step, None).mean()
        loss.backward()
        gradient = torch.cat([weight.grad.flatten() for weight in model.parameters()]).cpu()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses, gradient


def main(quick):
    fr.use_backend("native")
    clips = batches(2, (32, 48)) if quick else batches(50, (96, 128))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        cpu, gpu = (train(clips[:1], device)[1] for device in ("cpu", "cuda"))
    gradient_error = ((gpu - cpu).norm() / cpu.norm()).item()
    print(f"The first gradient, without TF32, differs by {gradient_error:.2g} of its norm.")
    cpu, gpu = (train(clips, device)[0] for device in ("cpu", "cuda"))
    print(f"step  cpu     {torch.cuda.get_device_name()}")
    for step, losses in enumerate(zip(cpu, gpu, strict=True), 1):
        print("{:4}  {:.4f}  {:.4f}".format(step, *losses))
    loss_error = abs(gpu[-1] / cpu[-1] - 1)
    print(f"The last loss differs by {loss_error:.2%}.")
    return gradient_error <= GRADIENT_TOLERANCE and loss_error <= LOSS_TOLERANCE


if __name__ == "__main__":
    sys.exit(not main("--quick" in sys.argv))
