"""Warps, cost volumes, occlusion masks and derivatives. Each is at the top of the package too."""

from flowrecon.ops.cost_volume import correlation
from flowrecon.ops.derivatives import divergence, strain, vorticity
from flowrecon.ops.lookup import CorrelationPyramid
from flowrecon.ops.occlusion import visibility
from flowrecon.ops.pyramid import resize_flow, to_pixels
from flowrecon.ops.sampler import SpatialCorrelationSampler, spatial_correlation_sample
from flowrecon.ops.sparse import resize_sparse_flow
from flowrecon.ops.splatting import splat
from flowrecon.ops.upsampling import upsample_flow
from flowrecon.ops.warp import (
    Resample2d,
    compose_flows,
    disparity_to_flow,
    in_frame,
    resample2d,
    sample,
)

__all__ = [
    "CorrelationPyramid",
    "Resample2d",
    "SpatialCorrelationSampler",
    "compose_flows",
    "correlation",
    "disparity_to_flow",
    "divergence",
    "in_frame",
    "resample2d",
    "resize_flow",
    "resize_sparse_flow",
    "sample",
    "spatial_correlation_sample",
    "splat",
    "strain",
    "to_pixels",
    "upsample_flow",
    "visibility",
    "vorticity",
]
