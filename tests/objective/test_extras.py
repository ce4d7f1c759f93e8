"""What a user's term can read beside the flows: named maps, the other neighbour and a cache."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import flowrecon as fr
from flowrecon import objective
from tests.cpu_dataparallel import cpu_data_parallel
from tests.objective.paths import launches
from tests.objective.test_sharding import assert_same

SIZES = [(4, 6), (8, 12)]  # the best flow comes last


def rand(*shape):
    return torch.rand(*shape, dtype=torch.float64)


def rows(maps):
    return maps.transpose(1, 2).flatten(0, 1)


def call(length=3, batch=2):
    sides = [[(4 * rand(batch, 2, length - 1, *s) - 2) for s in SIZES] for _ in range(2)]
    return rand(batch, 3, length, 8, 12), *([f.requires_grad_() for f in side] for side in sides)


class Reads(objective.Term):
    """The mean square of a map, which never looks at the flow."""

    def __init__(self, name="map", **options):
        super().__init__(**options)
        self.name, self.seen = name, {}

    def forward(self, view):
        maps = self.seen[view.level, view.backward] = view.extras[self.name]
        total = maps.double().square().sum((1, 2, 3))
        return fr.WeightedSum(total, torch.full_like(total, maps.shape[1:].numel()))


class Looks(objective.Term):
    """Shows each view to a function."""

    def __init__(self, look, **options):
        super().__init__(**options)
        self.look = look

    def forward(self, view):
        self.look(view)
        return fr.photometric_loss(view.warped, view.target, reduction="batch")


def seen(maps, both=True, layout=None, **options):
    term, (clip, flows, backward) = Reads(decay=1, **options), call()
    if layout:
        clip, flows, backward = clip.transpose(1, 2), [*map(rows, flows)], [*map(rows, backward)]
    criterion = fr.UnsupervisedLoss({"own": term}, layout=layout)
    criterion(clip, flows, backward if both else None, extras={"map": maps})
    return term.seen


@pytest.mark.parametrize(
    ("layout", "form"),
    [
        (None, lambda maps: maps),
        (None, rows),
        (None, lambda maps: maps.transpose(1, 2).flatten(1, 2)),
        ("NTCHW", lambda maps: maps.transpose(1, 2)),
        ("NTCHW", rows),
    ],
)
def test_each_view_gets_the_map_of_its_flow_in_any_layout(layout, form):
    sides = [[rand(2, 5, 2, *size) for size in SIZES] for _ in range(2)]
    found = seen([[form(maps) for maps in side] for side in sides], layout=layout)
    assert_same(found, {(n, bool(b)): rows(sides[b][1 - n]) for n in (0, 1) for b in (0, 1)})


def test_one_map_is_averaged_down_or_enlarged_for_each_level():
    fine, coarse = rand(4, 1, 16, 24), rand(4, 1, 4, 6)
    expected = {(n, False): functional.avg_pool2d(fine, 2 << n) for n in (0, 1)}
    assert_same(seen(fine, False), expected)
    enlarged = functional.interpolate(coarse, (8, 12), mode="bilinear")
    assert_same(seen([coarse], False), {(0, False): enlarged, (1, False): coarse})
    assert_same(seen(coarse, False, full_size=True)[1, False], enlarged)


def test_labels_are_sampled_and_half_precision_is_widened():
    labels = torch.randint(9, (4, 1, 8, 12))
    assert_same(seen(labels, False)[1, False], labels[..., ::2, ::2])
    assert_same(seen(labels.half(), False)[0, False], labels.float())


def test_a_map_of_each_frame_gives_each_direction_that_of_its_target():
    maps = rand(2, 5, 3, 8, 12)
    found = seen(maps)
    assert_same([found[0, False], found[0, True]], [rows(maps[:, :, :-1]), rows(maps[:, :, 1:])])


def test_a_tuple_of_two_maps_is_the_two_directions():
    term, (clip, flows, backward), maps = Reads(), call(), tuple(rand(2, 4, 1, 8, 12))
    fr.UnsupervisedLoss({"own": term})(clip, flows[1:], backward[1:], extras={"map": maps})
    assert_same((term.seen[0, False], term.seen[0, True]), maps)


@pytest.mark.parametrize(
    ("maps", "error", "cause"),
    [
        (torch.ones(4, 1, 8, 12), KeyError, "only the forward one"),
        (torch.ones(3, 1, 8, 12), ValueError, r"need \(2, K, 2, h, w\)"),
        (torch.ones(2, 1, 8, 12), ValueError, r"\(2, K\*2, h, w\)"),
        (torch.ones(4, 8, 12), ValueError, r"has shape \(4, 8, 12\)"),
        (3 * [torch.ones(4, 1, 8, 12)], ValueError, "one for each of the 2 flows"),
        (2 * (torch.ones(4, 1, 8, 12),), ValueError, "two directions or to the two flows"),
        (0.5, TypeError, "must be a map"),
    ],
)
def test_a_map_that_would_be_misread_is_refused(maps, error, cause):
    with pytest.raises(error, match=cause):
        seen(maps)


def test_a_view_lists_the_maps_that_it_has():
    names = {}
    term = Looks(lambda v: names.update({v.backward: (list(v.extras), v.extras.get("c"))}))
    extras = {"a": rand(4, 1, 2, 2), "b": rand(2, 1, 3, 2, 2)}
    fr.UnsupervisedLoss({"own": term})(*call(), extras=extras)
    assert names == {False: (["a", "b"], None), True: (["b"], None)}


def test_read_maps_get_their_gradient_and_everything_else_zeros():
    clip, flows, backward = call()
    read, unread = [rand(4, 1, *size).requires_grad_() for size in SIZES], rand(4, 2, 3, 3)
    extras = {"map": read, "other": unread.requires_grad_()}
    criterion = fr.UnsupervisedLoss({"own": Reads()}, directions=(1, 0))
    criterion(clip, flows, backward, extras=extras).mean().backward()
    assert_same(read[1].grad, 2 * read[1] / read[1].numel())
    assert not any(tensor.grad.any() for tensor in (*flows, *backward, read[0], unread))


def test_the_built_in_terms_stay_fused_beside_these():
    clip, flows, backward = call()
    terms = {"own": Reads(), "least": objective.Minimum()}
    criterion, maps = fr.UnsupervisedLoss.from_recipe("default", terms=terms), rand(2, 1, 3, 8, 12)
    with launches() as names:
        found = criterion(clip, flows, backward, extras={"map": maps}).terms
    assert "columns" in names
    expected = fr.UnsupervisedLoss()(clip, flows, backward).terms
    assert_same({name: found[name] for name in expected}, expected)


def test_data_parallel_splits_the_maps_with_their_clips():
    clip, flows, backward = call(batch=3)
    maps = tuple([rand(3, 2, 2, *size).requires_grad_() for size in SIZES] for _ in range(2))
    terms = {"own": Reads(decay=1), "least": objective.Minimum(decay=1)}

    def outcome(criterion):
        loss = criterion(clip, flows, backward, extras={"map": maps}).mean()
        return loss, torch.autograd.grad(loss, [*flows, *backward, *maps[0], *maps[1]])

    expected = outcome(fr.UnsupervisedLoss(terms))
    with cpu_data_parallel(2):
        assert_same(outcome(nn.DataParallel(fr.UnsupervisedLoss(terms))), expected)


def test_it_compiles_as_one_graph():
    terms = {"own": Reads(decay=1), "least": objective.Minimum()}
    criterion, arguments = fr.UnsupervisedLoss(terms), call()
    extras = {"map": rand(2, 1, 3, 8, 12)}
    compiled = torch.compile(criterion, fullgraph=True, backend="eager")
    assert_same(compiled(*arguments, extras=extras), criterion(*arguments, extras=extras))


def test_the_cache_is_shared_within_one_call_only():
    sizes = []

    def count(view):
        sizes.append(len(view.cache))
        view.cache[len(sizes)] = None

    criterion = fr.UnsupervisedLoss({"a": Looks(count, decay=1), "b": Looks(count)})
    criterion(*call())
    criterion(*call())
    assert sizes == 2 * list(range(6))


def warp(image, flow):
    height, width = flow.shape[2:]
    x = (torch.arange(width) + flow[:, 0]) * 2 / (width - 1) - 1
    y = (torch.arange(height)[:, None] + flow[:, 1]) * 2 / (height - 1) - 1
    grid = torch.stack((x, y), -1)
    return functional.grid_sample(image, grid, padding_mode="border", align_corners=True)


def inside(flow):
    x, y = torch.arange(12) + flow[:, :1], torch.arange(8)[:, None] + flow[:, 1:]
    return (x >= 0) & (x <= 11) & (y >= 0) & (y <= 7)


def toward(flows, backward, frame, neighbour):
    """The best flow from a frame to its neighbour."""
    return (flows if neighbour > frame else backward)[1][:, :, min(frame, neighbour)]


def test_previous_leads_from_the_same_frame_to_its_other_neighbour():
    (clip, flows, backward), views = call(4), []
    maps = tuple([rand(2, 1, 3, *size) for size in SIZES] for _ in range(2))
    criterion = fr.UnsupervisedLoss(
        {"own": Looks(views.append)}, masking=objective.Masking(occlusion=None)
    )
    criterion(clip, flows, backward, extras={"map": maps})
    assert [view.backward for view in views] == [False, True]
    for view in views:
        previous = view.previous
        assert previous.backward != view.backward and previous.previous is view
        for pair in range(3):
            frame, other = (pair + 1, pair + 2) if view.backward else (pair, pair - 1)
            exists = 0 <= other < 4
            other = other if exists else 2 * frame - other
            flow = toward(flows, backward, frame, other)
            expected = {
                "target": clip[:, :, frame],
                "source": clip[:, :, other],
                "flow": flow,
                "raw_flow": flow,
                "opposite_flow": toward(flows, backward, other, frame),
                "warped": warp(clip[:, :, other], flow),
                "mask": (inside(flow) & exists).double(),
                "visible": (inside(flow) & exists).double().mean((1, 2, 3)),
            }
            assert_same({name: getattr(previous, name)[pair::3] for name in expected}, expected)
            assert_same(previous.extras["map"][pair::3], toward(*maps, frame, other))


def test_there_is_no_previous_view_of_a_pair_or_without_backward_flows():
    found = []
    criterion = fr.UnsupervisedLoss({"own": Looks(lambda view: found.append(view.previous))})
    criterion(*call(2))
    criterion(*call(3)[:2])
    assert found == [None] * 3


def monodepth_error(x, y):
    def average(image):
        return functional.avg_pool2d(functional.pad(image, (1, 1, 1, 1), "reflect"), 3, 1)

    a, b = average(x), average(y)
    spread, shared = average(x * x + y * y) - a * a - b * b, average(x * y) - a * b
    ssim = (2 * a * b + 1e-4) * (2 * shared + 9e-4) / ((a * a + b * b + 1e-4) * (spread + 9e-4))
    return (0.85 * (1 - ssim) / 2 + 0.15 * (x - y).abs()).mean(1, keepdim=True)


@pytest.mark.parametrize(("masked", "automask"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("length", [3, 4])
def test_minimum_charges_each_pixel_its_better_neighbour(length, masked, automask):
    clip, flows, backward = call(length)
    masking = objective.Masking(occlusion=None, in_frame=masked)
    criterion = fr.UnsupervisedLoss({"m": objective.Minimum(automask=automask)}, masking=masking)
    found = criterion(clip, flows, backward).mean()
    costs = []
    for frame in range(length):
        target, errors = clip[:, :, frame], []
        others = [other for other in (frame - 1, frame + 1) if 0 <= other < length]
        for other in others:
            flow = toward(flows, backward, frame, other)
            error = monodepth_error(warp(clip[:, :, other], flow), target)
            errors.append(error.where(inside(flow), torch.inf) if masked else error)
        counts = torch.stack(errors).isfinite().any(0)
        errors += [monodepth_error(clip[:, :, other], target) for other in others] * automask
        costs.append(torch.stack(errors).amin(0)[counts])
    expected = (torch.cat(costs[:-1]).mean() + torch.cat(costs[1:]).mean()) / 2
    slopes = [torch.autograd.grad(loss, [flows[1], backward[1]]) for loss in (found, expected)]
    torch.testing.assert_close((found, slopes[0]), (expected, slopes[1]), rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("size", [(1, 1), (2, 3)])
def test_minimum_takes_the_smallest_levels(size):
    flows = [torch.zeros(1, 2, 2, *size)]
    criterion = fr.UnsupervisedLoss({"m": objective.Minimum()})
    clip = torch.rand(1, 8, 1, 8, 12).repeat(1, 1, 3, 1, 1)
    assert criterion(clip, flows, flows).mean().item() == pytest.approx(0, abs=1e-6)


def test_minimum_says_what_it_lacks():
    criterion = fr.UnsupervisedLoss({"m": objective.Minimum()})
    for arguments in (call(2), call(3)[:2]):
        with pytest.raises(ValueError, match=r"three frames.*backward_flows"):
            criterion(*arguments)
    with pytest.raises(ValueError, match="at most 1"):
        objective.Minimum(ssim=85)


def test_sums_join_a_report_under_a_name():
    report = fr.UnsupervisedLoss()(*call())
    sums = fr.WeightedSum(*torch.tensor([[1.0, 5.0], [1.0, 3.0]], dtype=torch.float64))
    for joined in (report + {"own": sums}, {"own": sums} + report):
        assert joined.terms["own"].total.shape == (2, 1) and "own" not in report.terms
        expected = report.summary() | {"own": sums.mean(), "loss": report.mean() + 1.5}
        assert_same(joined.summary(), expected)
    assert_same((report + {"smooth": sums}).summary()["smooth"], report.summary()["smooth"] + 1.5)


def test_other_ways_to_join_a_report_name_the_right_one():
    report, sums = fr.UnsupervisedLoss()(*call()), fr.WeightedSum(torch.ones(4), torch.ones(4))
    tries = [lambda: report + sums, lambda: sums + report, lambda: report | {"own": sums}]
    for attempt in (*tries, lambda: report.__setitem__("own", sums)):
        with pytest.raises(TypeError, match=r'report \+ \{"name": sums\}'):
            attempt()
    with pytest.raises(TypeError, match='reduction="batch"'):
        report + {"own": sums.mean()}
    with pytest.raises(ValueError, match="other than"):
        report + {"loss": sums}
