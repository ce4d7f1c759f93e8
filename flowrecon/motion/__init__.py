"""The flows along a recording, one pair of frames at a time."""

from flowrecon.motion.assessment import Assessment, assess
from flowrecon.motion.estimators import Estimator, Fit
from flowrecon.motion.measuring import Measurement, measure
from flowrecon.motion.regions import Area, Regions
from flowrecon.motion.stabilizing import Stabilized, stabilize
from flowrecon.motion.step import Step
from flowrecon.motion.stream import flows
from flowrecon.motion.tracking import Tracks, track

__all__ = [
    "Area",
    "Assessment",
    "Estimator",
    "Fit",
    "Measurement",
    "Regions",
    "Stabilized",
    "Step",
    "Tracks",
    "assess",
    "flows",
    "measure",
    "stabilize",
    "track",
]
