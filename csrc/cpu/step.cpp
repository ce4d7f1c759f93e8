// The fused step. A thread takes one sample of one view through all its terms, so that what lies
// between them stays in its caches. Each total comes with its gradient, which backward then scales.
#include "cpu/smoothness.h"
#include "cpu/view_census.h"
#include "cpu/view_colour.h"
#include "cpu/view_consistency.h"
#include "cpu/view_mask.h"

namespace fr {
namespace {

// Planes that a thread reuses from view to view.
template <typename T>
class Scratch {
 public:
  // Each row starts `pitch` elements after the last.
  FrTensor like(const FrTensor& flow, int64_t channels, int64_t pitch) {
    const int64_t plane = flow.size[2] * pitch, count = channels * plane;
    if (count > count_) rows_ = Rows<T>(1, count_ = count);
    return {
        rows_[0], kDtype<T>, {1, channels, flow.size[2], flow.size[3]}, {count, plane, pitch, 1}};
  }

 private:
  Rows<T> rows_{0, 0};
  int64_t count_ = 0;
};

// On valid arguments, a kernel can only run out of memory.
template <typename Args>
void call(const char* (*kernel)(const Args*, int), const Args& args) {
  if (kernel(&args, sizeof args)) throw std::bad_alloc();
}

template <typename T>
FrTensor sample_of(const FrTensor& t, int64_t n) {
  return narrowed<T>(t, 0, n, 1);
}

template <typename T>
class Scorer {
 public:
  void operator()(const FrContext& context, const FlowView& view, int64_t n) {
    ViewSample s{view, context};
    for (FrTensor* t : {&s.sums, &s.flow, &s.opposite, &s.source, &s.target, &s.image, &s.valid,
                        &s.shared_mask, &s.mask}) {
      *t = sample_of<T>(*t, n);
    }
    for (FrTensor& t : s.gradients) t = sample_of<T>(t, n);
    s.offset = sample_of<int64_t>(s.offset, n);
    if (s.has(FR_SMOOTHNESS)) {
      FrLoss loss = s.loss<T>(FR_SMOOTHNESS, {}, {});
      loss.grad_x = s.gradients[FR_SMOOTHNESS];
      smoothness(s.smoothness(loss), s.diagonals);
    }
    if (s.gain[0] != 1 || s.gain[1] != 1) {
      s.flow = in_pixels(s, s.flow, flow_);
      if (s.opposite.data) s.opposite = in_pixels(s, s.opposite, opposite_);
    }
    if (s.has(FR_MASK)) make_mask(s);
    if (s.has(FR_OCCLUDED)) score_occluded(s);
    if (s.has(FR_CONSISTENCY)) score_consistency(s);
    if (s.has(FR_PIXELWISE) && s.radius) return score_census<T>(s);
    if (s.has(FR_PIXELWISE) || s.has(FR_SSIM)) score_colours(s);
  }

 private:
  static FrTensor padded(Scratch<T>& scratch, const FrTensor& flow, int64_t channels) {
    return scratch.like(flow, channels, whole_vectors<T>(width_of(flow)));
  }

  static FrTensor in_pixels(const ViewSample& s, const FrTensor& flow, Scratch<T>& scratch) {
    const FrTensor out = padded(scratch, flow, 2);
    Reader<T> reader(flow, width_of(flow));
    for (int axis = 0; axis < 2; ++axis) {
      const T gain = T(s.gain[axis]);
      for (int y = 0; y < height_of(flow); ++y) {
        const T* from = reader.row(0, axis, y);
        T* const to = data_of<T>(out) + index_of(out, 0, axis, y);
        for (int x = 0; x < width_of(flow); x += kLanes<T>) store(to + x, gain * load(from + x));
      }
    }
    return out;
  }

  FrTensor ones(const ViewSample& s) {
    return {&one_, kDtype<T>, {1, 1, s.flow.size[2], s.flow.size[3]}, {}};
  }

  static void scatter(const ViewSample& s, const FrTensor& values, const FrTensor& flow,
                      const FrTensor& out, int padding) {
    FrWarp args{};
    args.context = s.context, args.source = values, args.flow = flow, args.out = out;
    args.mode = FR_BILINEAR, args.padding = padding;
    call(flowrecon_scatter, args);
  }

  void make_mask(ViewSample& s) {
    if (!s.mask.data) s.mask = mask_.like(s.flow, 1, s.flow.size[3]);
    FrLoss loss = s.loss<T>(FR_MASK, s.mask, s.valid);
    loss.map = s.mask;
    if (s.shared_mask.data) return sum_rows<SharedMask<T>>(s, loss, 8);
    if (Masking<T>(s).occlusion_now() == FR_BY_RANGE)
      scatter(s, ones(s), s.opposite, s.mask, FR_PAD_ZEROS);
    sum_rows<ViewMask<T>>(s, loss, s.occlusion == FR_BY_CONSISTENCY ? 40 : 8);
  }

  void score_occluded(const ViewSample& s) {
    FrLoss loss = s.loss<T>(FR_OCCLUDED, ones(s), {});
    loss.y = s.mask;
    call(flowrecon_photometric, {loss, 0, s.penalty(FR_OCCLUDED)});
  }

  void score_consistency(ViewSample s) {
    const FrTensor& grad_opposite = s.gradients[FR_FROM_OPPOSITE];
    if (grad_opposite.data) s.grad_warped = padded(grad_warped_, s.flow, 2);
    sum_rows<ViewConsistency<T>>(s, s.loss<T>(FR_CONSISTENCY, s.flow, s.mask), 80);
    if (grad_opposite.data) scatter(s, s.grad_warped, s.flow, grad_opposite, FR_PAD_BORDER);
  }

  void score_colours(ViewSample& s) {
    const int64_t channels = s.target.size[1];
    const bool wants_gradient = s.gradients[FR_SSIM].data;
    if (s.has(FR_SSIM)) {
      s.warped = padded(warped_, s.flow, channels);
      if (s.mask_images) s.masked = padded(masked_, s.flow, channels);
      if (wants_gradient) s.grad_warped = padded(grad_warped_, s.flow, channels);
      if (wants_gradient) s.slope = padded(slope_, s.flow, 2 * channels);
    }
    FrLoss loss{};
    if (s.has(FR_PIXELWISE)) loss = s.loss<T>(FR_PIXELWISE, s.target, s.map_mask());
    sum_rows<ViewColour<T>>(s, loss, 32 * int(at_most<int64_t>(channels, 64)));
    if (!s.has(FR_SSIM)) return;

    const int64_t rim = s.padding == FR_VALID ? s.window / 2 : 0;
    FrTensor mask = s.map_mask();
    for (const int dim : {2, 3}) mask = narrowed<T>(mask, dim, rim, mask.size[dim] - 2 * rim);
    FrSsim ssim{s.loss<T>(FR_SSIM, s.warped, mask), s.window, s.padding, true, true, 1, {}};
    ssim.loss.y = s.mask_images ? s.masked : s.target, ssim.loss.grad_x = s.grad_warped;
    std::copy_n(s.taps, FR_MAX_WINDOW, ssim.taps);
    call(flowrecon_ssim, ssim);
    const Extent extent{1, height_of(s.flow), 4 * channels * s.flow.size[3]};
    if (wants_gradient) for_each_band<ViewWarpBackward<T>>(s.context, extent, s);
  }

  T one_ = 1;
  Scratch<T> flow_, opposite_, mask_, warped_, masked_, slope_, grad_warped_;
};

// Adds up the gradients of a view's totals, each times its factor, in the first of them.
template <typename T>
struct Combiner {
  void operator()(const FrContext& context, const FlowView& view, int64_t n) const {
    const FrTensor* first = view.gradients;
    while (!first->data) ++first;
    const Extent extent{1, height_of(*first), 8 * first->size[3]};
    for_each_band<Band>(context, extent, view, *first, n);
  }

  struct Band {
    const FlowView& view;
    const FrTensor& result;
    int64_t n;

    Band(const FlowView& of, const FrTensor& first, int64_t sample)
        : view(of), result(first), n(sample) {}

    void operator()(int64_t, int top, int bottom) const {
      std::vector<Reader<T>> readers;
      T factors[FR_GRADIENTS];
      readers.reserve(FR_GRADIENTS);
      for (int i = 0; i < FR_GRADIENTS; ++i) {
        if (!view.gradients[i].data) continue;
        factors[readers.size()] = read<T>(view.factors, index_of(view.factors, n, view.columns[i]));
        readers.emplace_back(view.gradients[i], width_of(result));
      }
      Writer<T> out(result);
      const size_t count = readers.size();
      for (int axis = 0; axis < 2; ++axis) {
        for (int y = top; y < bottom; ++y) {
          const T* rows[FR_GRADIENTS];
          for (size_t i = 0; i < count; ++i) rows[i] = readers[i].row(n, axis, y);
          out.put(n, axis, y, [&](int x) FR_LAMBDA {
            Vec<T> sum{};
            for (size_t i = 0; i < count; ++i) sum += factors[i] * load(rows[i] + x);
            return sum;
          });
        }
      }
    }
  };
};

// Each thread makes one Worker, and calls worker(context, view, n) for sample after sample. Where
// there are too few samples, one worker takes them all, and the threads share each sample's rows.
template <typename Worker>
void for_each_sample(const FrContext& context, const Views& views, int64_t pixels_worth_a_thread) {
  const int64_t batch = views[0].sums.size[0];
  int64_t pixels = 0, largest = 1;
  for (const FlowView& view : views) {
    const int64_t area = view.flow.size[2] * view.flow.size[3];
    pixels += batch * area, largest = at_least(largest, area);
  }
  const bool apart = 3 * pixels >= 2 * context.threads * largest;
  FrContext inner = context;
  if (apart) inner.threads = 1;
  const int64_t threads =
      apart ? clamp<int64_t>(pixels / pixels_worth_a_thread, 1, context.threads) : 1;
  std::atomic<int64_t> next{0};
  on_threads(context, threads, [&] {
    Worker worker;
    const int64_t tasks = batch * int64_t(views.size());
    for (int64_t task; (task = next.fetch_add(1, std::memory_order_relaxed)) < tasks;) {
      worker(inner, views[task / batch], task % batch);
    }
  });
}

template <typename T>
void finish(const ColumnRecord& record) {
  const Column<T> column(record);
  for (int64_t n = 0; n < record.sums.size[0]; ++n) {
    column.finish(n, true, [](const T* values, int64_t count) {
      double sum = 0;
      for (int64_t i = 0; i < count; ++i) sum += values[2 * i];
      return sum;
    });
  }
}

}  // namespace
}  // namespace fr

const char* flowrecon_score_views(const FrContext* args, int size) {
  return fr::enter_all<fr::FlowView>(
      args, size, [](const FrContext& context, auto& views, auto zero) {
        fr::for_each_sample<fr::Scorer<decltype(zero)>>(context, views, 1 << 11);
      });
}

const char* flowrecon_combine_views(const FrContext* args, int size) {
  return fr::enter_all<fr::FlowView>(
      args, size, [](const FrContext& context, auto& views, auto zero) {
        fr::for_each_sample<fr::Combiner<decltype(zero)>>(context, views, 1 << 15);
      });
}

const char* flowrecon_columns(const FrContext* args, int size) {
  return fr::enter_all<fr::ColumnRecord>(args, size,
                                         [](const FrContext&, auto& columns, auto zero) {
                                           for (const auto& column : columns)
                                             fr::finish<decltype(zero)>(column);
                                         });
}
