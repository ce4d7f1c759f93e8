"""Fast, exact warping and losses for training optical flow without labels."""

from flowrecon.backend import active_backend, info, use_backend
from flowrecon.correlation import correlation
from flowrecon.losses.census import CensusLoss, census_distance, census_loss
from flowrecon.losses.consistency import ConsistencyLoss, consistency_loss
from flowrecon.losses.distillation import distillation_loss
from flowrecon.losses.minimum import minimum_loss
from flowrecon.losses.penalties import L1, Charbonnier, Robust
from flowrecon.losses.photometric import PhotometricLoss, photometric_loss
from flowrecon.losses.reduction import WeightedSum
from flowrecon.losses.smoothness import SmoothnessLoss, smoothness_loss
from flowrecon.losses.ssim import SSIMLoss, ms_ssim, ssim, ssim_loss
from flowrecon.objective import LossReport, UnsupervisedLoss
from flowrecon.occlusion import visibility
from flowrecon.pyramid import resize_flow, to_pixels
from flowrecon.reconstructor import Reconstruction, Reconstructor
from flowrecon.resample import Resample2d, in_frame, resample2d
from flowrecon.splat import splat

__all__ = [
    "L1",
    "CensusLoss",
    "Charbonnier",
    "ConsistencyLoss",
    "LossReport",
    "PhotometricLoss",
    "Reconstruction",
    "Reconstructor",
    "Resample2d",
    "Robust",
    "SSIMLoss",
    "SmoothnessLoss",
    "UnsupervisedLoss",
    "WeightedSum",
    "active_backend",
    "census_distance",
    "census_loss",
    "consistency_loss",
    "correlation",
    "distillation_loss",
    "in_frame",
    "info",
    "minimum_loss",
    "ms_ssim",
    "photometric_loss",
    "resample2d",
    "resize_flow",
    "smoothness_loss",
    "splat",
    "ssim",
    "ssim_loss",
    "to_pixels",
    "use_backend",
    "visibility",
]
