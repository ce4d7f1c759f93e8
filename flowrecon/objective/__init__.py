"""The whole unsupervised objective, and the parts from which to compose another."""

from flowrecon.objective.augment.geometry import crop_and_zoom, random_affine, random_crop_and_zoom
from flowrecon.objective.flow_terms import Consistency, Magnitude, Occluded, Smoothness
from flowrecon.objective.image_terms import SSIM, Census, Photometric, Sobel, WeightedSSIM
from flowrecon.objective.loss import UnsupervisedLoss
from flowrecon.objective.masking import Masking
from flowrecon.objective.minimum import Minimum
from flowrecon.objective.ncc import NCC
from flowrecon.objective.report import LossReport
from flowrecon.objective.schedule import ramp
from flowrecon.objective.self_supervised import SelfSupervised
from flowrecon.objective.teacher import TeacherStudentLoss
from flowrecon.objective.term import Term
from flowrecon.objective.transform import PairTransform
from flowrecon.objective.uncertainty import Uncertainty
from flowrecon.objective.view import View
from flowrecon.ops.occlusion import confidence

__all__ = [
    "NCC",
    "SSIM",
    "Census",
    "Consistency",
    "LossReport",
    "Magnitude",
    "Masking",
    "Minimum",
    "Occluded",
    "PairTransform",
    "Photometric",
    "SelfSupervised",
    "Smoothness",
    "Sobel",
    "TeacherStudentLoss",
    "Term",
    "Uncertainty",
    "UnsupervisedLoss",
    "View",
    "WeightedSSIM",
    "confidence",
    "crop_and_zoom",
    "ramp",
    "random_affine",
    "random_crop_and_zoom",
]
