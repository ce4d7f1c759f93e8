// The range map; the mask, the warp and the photometric term; and the warp's backward pass.
#include "cuda/view.cuh"

namespace fr {
namespace {

template <typename T, typename Base = Pixelwise<T>>
struct RangeMap : Base {
  TensorArg<typename Base::A> range_map;

  explicit RangeMap(const FlowView& view) : Base(view, view.opposite), range_map(view.range_map) {}

  FR_DEVICE void operator()(const Tile& tile) const {
    const int x = tile.left + thread_x();
    const auto plane = range_map.sample(tile.n);
    this->for_each_pixel(tile, x, [&](int y, T u, T v) {
      const Position<T> across = locate<T>(x, u, false), down = locate<T>(y, v, false);
      if (is_lost(across, down)) return;
      const Footprint<typename Base::A, true> at(range_map, plane, across, down);
      at.add(share_out(T(1), across.fraction, down.fraction));
    });
  }
};

// What the warp and its adjoint both read.
template <typename T>
struct Warping : Pixelwise<T> {
  TensorArg<Access<T, T>> source;
  Planes<T> target, mask;
  FrTensor offset;
  Penalty<T> penalty;
  int channels;
  bool zeros, mask_images, photometric;

  explicit Warping(const FlowView& view)
      : Pixelwise<T>(view, view.flow),
        source(view.source),
        target(view.target),
        mask(view.mask),
        offset(view.offset),
        penalty(view.penalty(FR_PIXELWISE)),
        channels(view.has(FR_PIXELWISE) || view.has(FR_SSIM) ? int(view.source.size[1]) : 0),
        zeros(view.zeros != 0),
        mask_images(view.mask_images != 0),
        photometric(view.has(FR_PIXELWISE) && view.radius == 0) {}
};

// Where a launch gets its masks. This is a template argument, to spare a branch at every pixel.
enum class Mask { kNone, kShared, kMade };

template <typename T, Mask kMask, typename Base = Warping<T>>
struct Warp : Base {
  using Base::tiling, Base::source, Base::mask_images;

  TensorArg<Access<T, T>> opposite;
  Planes<T> given, valid, warped, masked;  // `given` is the shared mask, or the range map
  int given_height, given_width;
  bool opposite_zeros;
  Masking<T> masking;
  Slots<T> mask_slots, slots;

  explicit Warp(const FlowView& view)
      : Base(view),
        opposite(view.opposite),
        given(kMask == Mask::kShared ? view.shared_mask : view.range_map),
        valid(view.valid),
        warped(view.warped),
        masked(view.masked),
        given_height(height_of(view.shared_mask)),
        given_width(width_of(view.shared_mask)),
        opposite_zeros(view.opposite_zeros != 0),
        masking(view),
        mask_slots(view, FR_MASK, tiling),
        slots(view, FR_PIXELWISE, tiling) {}

  static bool serves(const FlowView& view) {
    return kMask == (!view.has(FR_MASK)      ? Mask::kNone
                     : view.shared_mask.data ? Mask::kShared
                                             : Mask::kMade);
  }

  FR_DEVICE void operator()(const Tile& tile) const {
    const int64_t n = tile.n;
    const int x = tile.left + thread_x(), column = at_most(x, tiling.width - 1);
    const int source_x = x + origin_of(this->offset, n, 0), top = origin_of(this->offset, n, 1);
    const int given_x =
        kMask == Mask::kShared ? subsampled(column, given_width, tiling.width) : column;
    const Walk<T> givens(given, n, given_x), valids(valid, n, column), masks(this->mask, n, column);
    const Walk<T> targets(this->target, n, column), firsts(warped, n, column),
        seconds(masked, n, column);
    const auto plane = source.sample(n), opposite_plane = opposite.sample(n);
    const int occlusion = masking.occlusion_now();
    Sums<T> mask_sums, sums;
    this->for_each_pixel(tile, x, [&](int y, T u, T v) {
      T m = 1;
      if (kMask == Mask::kShared) m = givens.at(subsampled(y, given_height, tiling.height)).get();
      if (kMask == Mask::kMade) {
        if (occlusion == FR_BY_RANGE) m = givens.at(y).get();
        if (occlusion == FR_BY_CONSISTENCY) {
          Taps<T> back(opposite, opposite_plane, opposite_zeros, x, y, u, v);
          const T back_u = back.next(this->gain[0]).value;
          m = masking.consistent(u, v, back_u, back.next(this->gain[1]).value);
        }
        m = masking.value(m, u, v, T(x), T(y), T(source_x), T(top + y));
        if (valid) m *= valids.at(y).get();
      }
      if (kMask != Mask::kNone) masks.at(y).put(m), mask_sums.total += m;
      const T inner = mask_images ? m : 1, outer = mask_images ? 1 : m;
      Taps<T> taps(source, plane, this->zeros, source_x, top + y, u, v);
      FR_NO_UNROLL for (int c = 0; c < this->channels; ++c) {
        const T b = this->target ? Math<T>::product(targets.at(y, c).get(), inner) : 0;
        const T a = Math<T>::product(taps.next().value, inner);
        if (warped) firsts.at(y, c).put(a);
        if (kMask != Mask::kNone && masked) seconds.at(y, c).put(b);
        if (this->photometric)
          sums.total += weighted(outer, this->penalty.value(a - b)), sums.weight += outer;
      }
    });
    if (kMask != Mask::kNone) mask_slots.put(tile, mask_sums);
    if (this->photometric) slots.put(tile, sums);
  }
};

template <typename T, typename Base = Warping<T>>
struct WarpBackward : Base {
  Planes<T> grad_warped, gradient, earlier;
  Factor<T> pixelwise;

  explicit WarpBackward(const FlowView& view)
      : Base(view),
        grad_warped(view.grad_warped),
        gradient(view.gradients[0]),
        earlier(view.gradients[1]),
        pixelwise(view, FR_PIXELWISE) {}

  FR_DEVICE void operator()(const Tile& tile) const {
    const int64_t n = tile.n;
    const int x = at_most(tile.left + thread_x(), this->tiling.width);
    const int source_x = x + origin_of(this->offset, n, 0), top = origin_of(this->offset, n, 1);
    const Walk<T> targets(this->target, n, x), masks(this->mask, n, x), grads(grad_warped, n, x);
    const Walk<T> results(gradient, n, x), earliers(earlier, n, x);
    const auto plane = this->source.sample(n);
    const T factor = this->photometric ? pixelwise.of(n) : 0;
    this->for_each_pixel(tile, x, [&](int y, T u, T v) {
      const T m = this->mask ? masks.at(y).get() : 1;
      const T inner = this->mask_images ? m : 1, outer = this->mask_images ? 1 : m;
      const T earlier_x = earlier ? earliers.at(y).get() : 0,
              earlier_y = earlier ? earliers.at(y, 1).get() : 0;
      Taps<T> taps(this->source, plane, this->zeros, source_x, top + y, u, v);
      T along_x = 0, along_y = 0;
      FR_NO_UNROLL for (int c = 0; c < this->channels; ++c) {
        T grad = grad_warped ? grads.at(y, c).get() : 0;
        const T b = this->photometric ? Math<T>::product(targets.at(y, c).get(), inner) : 0;
        const Sample<T> sample = taps.next();
        if (this->photometric && outer != 0)
          grad += factor * outer * this->penalty.slope(Math<T>::product(sample.value, inner) - b);
        if (grad != 0)
          along_x += grad * inner * sample.along_x, along_y += grad * inner * sample.along_y;
      }
      results.at(y).put(earlier_x + (taps.lost() ? 0 : this->gain[0] * along_x));
      results.at(y, 1).put(earlier_y + (taps.lost() ? 0 : this->gain[1] * along_y));
    });
  }
};

template <typename T>
void range_map(const FrContext& context, const Views& views) {
  for (const FlowView& view : views) {
    const int64_t count = view.range_map.size[0] * view.range_map.size[2] * view.range_map.size[3];
    Stream(context).zero(view.range_map.data, size_t(count) * sizeof(T));
  }
  launch_each<RangeMap<T>>(context, views);
}

// A mask must be made before other views subsample it.
template <typename T>
void warp(const FrContext& context, const Views& views) {
  launch_each<Warp<T, Mask::kMade>>(context, views, Warp<T, Mask::kMade>::serves);
  launch_each<Warp<T, Mask::kShared>>(context, views, Warp<T, Mask::kShared>::serves);
  launch_each<Warp<T, Mask::kNone>>(context, views, Warp<T, Mask::kNone>::serves);
}

}  // namespace
}  // namespace fr

const char* flowrecon_range_map_views(const FrContext* args, int size) {
  return fr::enter_all<fr::FlowView>(args, size, [](auto& context, auto& views, auto zero) {
    fr::range_map<decltype(zero)>(context, views);
  });
}

const char* flowrecon_warp_views(const FrContext* args, int size) {
  return fr::enter_all<fr::FlowView>(args, size, [](auto& context, auto& views, auto zero) {
    fr::warp<decltype(zero)>(context, views);
  });
}

const char* flowrecon_warp_backward_views(const FrContext* args, int size) {
  return fr::enter_all<fr::FlowView>(args, size, [](auto& context, auto& views, auto zero) {
    fr::launch_each<fr::WarpBackward<decltype(zero)>>(context, views);
  });
}
