"""The ways to find flow, behind the one interface that the stream calls."""

from collections.abc import Callable, Iterable
from itertools import chain

import torch
from torch import Tensor, nn

from flowrecon import models
from flowrecon._core.checks import check_integer
from flowrecon.fit import MOST_SMOOTHNESS
from flowrecon.fit import pairs as fitting
from flowrecon.fit.frame_before import with_frame_before
from flowrecon.fit.pairs import Fitted
from flowrecon.io.recording import Recording
from flowrecon.motion.batch import Batch, upload
from flowrecon.motion.choice import Choice
from flowrecon.motion.estimators import Estimator, Fit, PairFunction
from flowrecon.motion.events import change_of, eventful_pairs, most_change
from flowrecon.motion.scaling import resized, size_of
from flowrecon.motion.windows import Window, spread_pairs

AnyEstimator = Fit | Estimator | nn.Module | PairFunction | None
Samples = Iterable[Window]

# A batch on a GPU has up to so many pixels and pairs. It needs no more memory than one of 1080p.
_BATCH_PIXELS, _BATCH_PAIRS = 2**21, 64


class Method:
    """An estimator as the stream sees it.

    Attributes:
        window: The most frames that it sees for a pair.
        device: Where it wants the frames.
        is_parallel: Whether other threads than the caller's may run it, several at a time.
    """

    window = 2
    device = torch.device("cpu")
    is_parallel = False

    def choose(self, samples: Samples, scale: float, eventful: Samples = ()) -> Choice:
        """The choice for a recording, of which these are some pairs.

        The ``eventful`` pairs, if there are any, overrule a choice that could erase brief motion.
        """
        return Choice()

    def choose_for(self, recording: Recording, gap: int, scale: float) -> Choice:
        """The same, from the pairs that stand for a whole recording."""
        return self.choose(spread_pairs(recording, gap), scale, eventful_pairs(recording, gap))

    def batch_size(self, pixels: int, choice: Choice) -> int:
        """How many pairs of this size it takes at once."""
        if self.device.type == "cpu":
            return 1
        return min(max(_BATCH_PIXELS // pixels, 1), _BATCH_PAIRS)

    def __call__(self, batch: Batch) -> Fitted:
        """The flows between ``batch.frames()``, with their uncertainty if that comes cheaply."""
        raise NotImplementedError


class Fitting(Method):
    """The method of `fit_flow`.

    Attributes:
        progress: Called with the share of a pair that is done.
    """

    def __init__(self, options: Fit) -> None:
        self.options, self.device = options, torch.device(options.device)
        self.window = 2 if options.fast or options.motion == "smooth" else 3
        self.is_parallel = self.device.type == "cpu"
        self.progress: Callable[[float], object] | None = None

    def choose(self, samples: Samples, scale: float, eventful: Samples = ()) -> Choice:
        choice = self._choice(samples, scale) or Choice()
        if choice.model and choice.model.motion == "smooth":
            return self._choice(eventful, scale) or choice
        return choice

    def _choice(self, samples: Samples, scale: float) -> Choice | None:
        changes = []

        def frames(window: Window) -> tuple[Tensor, Tensor]:
            changes.append(change_of(window, scale))
            images = torch.stack(torch.broadcast_tensors(*(frame.image for frame in window)))
            first, second = resized(upload(images, self.device), size_of(images, scale))
            return first, second

        options = self.options
        if options.motion == "objects":  # which has no strength to choose
            return Choice(fitting.Model("objects"))
        rest = map(frames, samples)
        if (pair := next(rest, None)) is None:
            return None
        model = fitting.choose_model(chain(iter([pair]), rest), options.motion, options.fast)
        return Choice(model, most_change=most_change(changes) if model.motion == "smooth" else None)

    def batch_size(self, pixels: int, choice: Choice) -> int:
        """Pairs that choose their own models come alone, since they may choose different ones."""
        is_alike = choice.model or self.options.motion == "objects"
        return super().batch_size(pixels, choice) if is_alike else 1

    def __call__(self, batch: Batch) -> Fitted:
        first, second = batch.frames()
        model = batch.choice.model
        looks_back = batch.length > 2 and (model is None or model.motion == "objects")
        now = self.fit(batch, first, second, uncertainty=batch.wants_uncertainty and not looks_back)
        for index, pair in enumerate(batch.pairs):
            pair.found.set_result(_one_of(now, index) if self.window > 2 else None)
        if not looks_back or now.backward is None:
            return now
        before = fitting.joined(self._before(batch, index) for index in range(len(first)))
        return Fitted(with_frame_before(now, before, first, second).flow)

    def fit(
        self,
        batch: Batch,
        first: Tensor,
        second: Tensor,
        initial: Tensor | None = None,
        uncertainty: bool = False,
    ) -> Fitted:
        return fitting.fit_pairs(
            first,
            second,
            batch.choice.model or self.options.motion,
            fast=bool(self.options.fast),
            initial=initial,
            smoothness=min(float(self.options.smoothness), MOST_SMOOTHNESS),
            uncertainty=uncertainty,
            progress=self.progress or batch.check,
        )

    def _before(self, batch: Batch, index: int) -> Fitted:
        """The fit of the pair before. No fit starts from another, so it can be made again."""
        if cached := batch.pairs[index].before:
            return cached.result()
        first, second = (frames[index : index + 1] for frames in batch.frames(back=1))
        return self.fit(batch, first, second)


def _one_of(fitted: Fitted, index: int) -> Fitted:
    """One pair's flows, as a fit gives them that is not asked for their uncertainty."""
    flows = fitted._replace(uncertainty=None)
    return Fitted._make(x if x is None else x[index : index + 1] for x in flows)


class Network(Method):
    """A network, on the device where it is. With ``refine``, its flows are only the start."""

    def __init__(self, network: nn.Module, refine: Fitting | None = None) -> None:
        self.network, self.refine = network, refine
        weights = chain(network.parameters(), network.buffers())
        self.device = next((weight.device for weight in weights), self.device)
        if refine:
            self.device = refine.device

    def choose(self, samples: Samples, scale: float, eventful: Samples = ()) -> Choice:
        if self.refine:
            choice = fitted = self.refine.choose(samples, scale, eventful)
        else:
            choice, fitted = Choice(), Fitting(Fit(fast=True)).choose(samples, scale)
        is_smooth = fitted.model is not None and fitted.model.motion == "smooth"
        return choice._replace(settles=True, only_blank=is_smooth)

    def __call__(self, batch: Batch) -> Fitted:
        first, second = batch.frames()
        flow = models.estimate_flow(self.network, first, second).float()
        if self.refine:
            _check_start(flow, first, second)
            flow = self.refine.fit(batch, first, second, flow).flow
        if not batch.choice.settles:
            return Fitted(flow)
        only_blank, wanted = batch.choice.only_blank, batch.wants_uncertainty
        return fitting.settled(first, second, flow, only_blank=only_blank, uncertainty=wanted)


def _check_start(flow: Tensor, first: Tensor, second: Tensor) -> None:
    unknown, unknown_second = (frame.isnan().any(1, keepdim=True) for frame in (first, second))
    if not (flow.isfinite() | unknown | unknown_second.all((2, 3), keepdim=True)).all():
        raise ValueError("The network's flow holds NaN or infinity, so it cannot be refined.")


class Custom(Method):
    """A user's `Estimator`."""

    def __init__(self, estimator: Estimator) -> None:
        self.window = check_integer("The estimator's window", estimator.window, 2)
        self._batch = check_integer("The estimator's batch", estimator.batch, 1)
        self._estimator = estimator

    def batch_size(self, pixels: int, choice: Choice) -> int:
        return self._batch

    def __call__(self, batch: Batch) -> Fitted:
        return Fitted(self._estimator(batch.clips()))


class _Function(Estimator):
    def __init__(self, function: PairFunction) -> None:
        self.function = function

    def __call__(self, clips: Tensor) -> Tensor:
        first, second = clips[0].transpose(0, 1).contiguous()
        if (flow := self.function(first, second)) is None:
            raise TypeError("The estimator must return a flow, but returned None.")
        return torch.as_tensor(flow)[None]


def as_method(estimator: AnyEstimator | Method) -> Method:
    if isinstance(estimator, Method):
        return estimator
    if estimator is None or isinstance(estimator, Fit):
        return Fitting(estimator or Fit())
    if isinstance(estimator, Estimator):
        return Custom(estimator)
    if isinstance(estimator, nn.Module):
        return Network(estimator)
    if callable(estimator) and not isinstance(estimator, type):
        return Custom(_Function(estimator))
    given = f"the class {estimator.__name__}" if callable(estimator) else type(estimator).__name__
    raise TypeError(
        "estimator must be a network, a function of two frames, a Fit, an Estimator or None, but "
        f"got {given}."
    )
