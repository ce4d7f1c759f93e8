"""Fast, exact warping and losses for training optical flow without labels."""

from flowrecon import compat, datasets, models, motion, objective, ops
from flowrecon._core.penalties import Penalty
from flowrecon.alignment import CoordinateMap, coordinate_map, crop_aligned
from flowrecon.backend import active_backend, info, use_backend
from flowrecon.color import flow_to_rgb
from flowrecon.evaluation import evaluate
from flowrecon.fit import fit_flow, flow_uncertainty
from flowrecon.io import Recording, read_flow, read_frames, read_image, write_flow, write_image
from flowrecon.losses.census import CensusLoss, census_distance, census_loss
from flowrecon.losses.consistency import ConsistencyLoss, consistency_loss
from flowrecon.losses.distillation import distillation_loss
from flowrecon.losses.minimum import minimum_loss
from flowrecon.losses.ncc import NCCLoss, ncc_loss
from flowrecon.losses.penalties import L1, Charbonnier, Robust
from flowrecon.losses.photometric import PhotometricLoss, photometric_loss
from flowrecon.losses.reduction import WeightedSum
from flowrecon.losses.smoothness import SmoothnessLoss, smoothness_loss
from flowrecon.losses.ssim import SSIMLoss, ms_ssim, ssim, ssim_loss
from flowrecon.metrics import epe, outlier_rate
from flowrecon.objective import LossReport, SelfSupervised, UnsupervisedLoss
from flowrecon.ops import (
    CorrelationPyramid,
    Resample2d,
    SpatialCorrelationSampler,
    compose_flows,
    correlation,
    disparity_to_flow,
    divergence,
    in_frame,
    resample2d,
    resize_flow,
    resize_sparse_flow,
    sample,
    spatial_correlation_sample,
    splat,
    strain,
    to_pixels,
    upsample_flow,
    visibility,
    vorticity,
)
from flowrecon.reconstructor import Reconstruction, Reconstructor
from flowrecon.training.run import train

from flowrecon import _moved  # noqa: F401  # isort: skip

# io is public too, but a star import of it would hide Python's own.
__all__ = [
    "L1",
    "CensusLoss",
    "Charbonnier",
    "ConsistencyLoss",
    "CoordinateMap",
    "CorrelationPyramid",
    "LossReport",
    "NCCLoss",
    "Penalty",
    "PhotometricLoss",
    "Reconstruction",
    "Reconstructor",
    "Recording",
    "Resample2d",
    "Robust",
    "SSIMLoss",
    "SelfSupervised",
    "SmoothnessLoss",
    "SpatialCorrelationSampler",
    "UnsupervisedLoss",
    "WeightedSum",
    "active_backend",
    "census_distance",
    "census_loss",
    "compat",
    "compose_flows",
    "consistency_loss",
    "coordinate_map",
    "correlation",
    "crop_aligned",
    "datasets",
    "disparity_to_flow",
    "distillation_loss",
    "divergence",
    "epe",
    "evaluate",
    "fit_flow",
    "flow_to_rgb",
    "flow_uncertainty",
    "in_frame",
    "info",
    "minimum_loss",
    "models",
    "motion",
    "ms_ssim",
    "ncc_loss",
    "objective",
    "ops",
    "outlier_rate",
    "photometric_loss",
    "read_flow",
    "read_frames",
    "read_image",
    "resample2d",
    "resize_flow",
    "resize_sparse_flow",
    "sample",
    "smoothness_loss",
    "spatial_correlation_sample",
    "splat",
    "ssim",
    "ssim_loss",
    "strain",
    "to_pixels",
    "train",
    "upsample_flow",
    "use_backend",
    "visibility",
    "vorticity",
    "write_flow",
    "write_image",
]
