"""Finds out how adopted flows were made, so that a folder never gets flows of two models.

They come either from a release that made no choice, or from this one if the manifest was lost.
This one always chooses alike for the same recording, so it can make such a flow again.
"""

from flowrecon.datasets.scenes import Scene
from flowrecon.motion.batch import Part
from flowrecon.motion.choice import Choice
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.flow_files import FlowFolder
from flowrecon.motion.pipeline import Pipeline

# Another device or a coarser format moves a flow by less than this share of what the choice does.
_ROUNDING = 0.5


def adopted_choice(job: Job, folder: FlowFolder | None, scene: Scene, new: Choice) -> Choice:
    """The ``new`` choice if it gives the scene's first stored flow again, or else the former."""
    former, settings = Choice.former(job.settings), job.settings
    has_new_options = "--fast" in settings or job.scale != 1 or settings.get("--motion") == "smooth"
    if not folder or new == former or has_new_options or job.gap != 1 or job.reference is not None:
        return new
    pairs = filter(None, map(job.find, folder.staying))
    firsts = (first for owner, first in pairs if owner is scene and folder.has(scene, first))
    if (first := next(firsts, None)) is None:
        return new
    parts = (Part(job.windows(scene, first, first + 2, False), each) for each in (new, former))
    steps = [step for _, step in Pipeline(job.method, pairs=1).steps(parts)]
    if len(steps) < 2:  # since the frames are damaged, which the run will report
        return new
    now, then = steps
    miss, change = (
        (flow - now.flow).abs().nanmean() for flow in (folder.read(scene, now.frames[0]), then.flow)
    )
    return former if miss > _ROUNDING * change else new
