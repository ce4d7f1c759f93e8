"""The flows along a recording, one pair of frames at a time."""

from flowrecon.motion.estimators import Estimator
from flowrecon.motion.stream import Step, flows

__all__ = ["Estimator", "Step", "flows"]
