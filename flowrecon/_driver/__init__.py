"""Runs an estimator of flow along a source, for the commands that write flows."""

from flowrecon._driver.job import Estimator, Job, Step, Watcher, estimate_pair
from flowrecon._driver.painter import Painter

__all__ = ["Estimator", "Job", "Painter", "Step", "Watcher", "estimate_pair"]
