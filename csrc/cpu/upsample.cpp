// A thread takes a row of coarse pixels. A vector runs the way that the logits lie in memory: along
// that row, or through the fine pixels of one coarse pixel if the channels come last.
#include "common/upsample.h"

#include "cpu/parallel.h"
#include "cpu/rows.h"

namespace fr {
namespace {

// The nine runs of logits, or of their gradients, that start at one element. A run lies along the
// last dimension of `tensor`, and the next one `apart` elements further.
template <typename T>
class Runs {
 public:
  // With `loose`, what lies after the end of a run does no harm, so it may be read along.
  Runs(const FrTensor& tensor, int64_t apart, bool loose)
      : tensor_(tensor), apart_(apart), buffer_(kNeighbours, width_of(tensor)) {
    const int width = width_of(tensor), padded = whole_vectors<T>(width);
    if (!usable_in_place<T>(tensor, loose ? padded : width)) return;
    const int64_t* size = tensor.size;
    const int64_t end = index_of(tensor, size[0] - 1, size[1] - 1, size[2] - 1, width);
    last_in_place_ = padded == width ? INT64_MAX : end - padded - (kNeighbours - 1) * apart;
  }

  FR_INLINE void point_at(int64_t start) {
    start_ = start, in_place_ = start <= last_in_place_;
    first_ = in_place_ ? data_of<T>(tensor_) + start : buffer_[0];
    step_ = in_place_ ? apart_ : buffer_.pitch();
  }
  FR_INLINE T* operator[](int k) const { return first_ + k * step_; }

  FR_INLINE void fetch() const {
    for (int k = 0; k < kNeighbours && !in_place_; ++k) {
      convert_row(tensor_, start_ + k * apart_, width_of(tensor_), buffer_[k]);
    }
  }
  FR_INLINE void commit() const {
    for (int k = 0; k < kNeighbours && !in_place_; ++k) {
      convert_back(tensor_, start_ + k * apart_, buffer_[k]);
    }
  }

 private:
  const FrTensor tensor_;
  const int64_t apart_;
  Rows<T> buffer_;
  int64_t last_in_place_ = -1, start_ = 0, step_ = 0;
  bool in_place_ = false;
  T* first_ = nullptr;
};

// With kDeep a run is the fine pixels of one coarse pixel. Otherwise it is one fine pixel of each
// coarse pixel of the row.
template <typename T, bool kDeep>
class Upsampler {
  using V = Vec<T>;

 public:
  explicit Upsampler(const FrUpsample& args)
      : args_(args),
        factor_(factor_of(args)),
        fine_(factor_ * factor_),
        width_(width_of(args.flow)),
        length_(kDeep ? fine_ : width_),
        logits_(runs_of(args.logits, !kDeep)),
        grad_logits_(runs_of(args.grad_logits, false)),
        near_(6, width_, kLanes<T>),
        block_(2 * int64_t{kDeep ? width_ : fine_}, length_),
        line_(1, int64_t{width_} * factor_),
        shares_(2 * kNeighbours, width_of(args.shares)) {}

  void operator()(int64_t n, int top, int bottom) {
    const bool backward = args_.grad.data;
    for (int y = top; y < bottom; ++y) {
      read_neighbours(n, y);
      if (backward) read_grad(n, y);
      for (int run = 0; run < (kDeep ? width_ : fine_); ++run) {
        logits_.point_at(start_of(args_.logits, n, y, run));
        logits_.fetch();
        backward ? backpropagate(n, y, run) : blend(n, y, run);
      }
      backward ? write_shares(n, y) : write_out(n, y);
    }
  }

 private:
  Runs<T> runs_of(FrTensor t, bool loose) const {
    if (kDeep) t.size[3] = fine_, t.stride[3] = t.stride[1];
    return {t, fine_ * t.stride[1], loose};
  }

  static int64_t start_of(const FrTensor& t, int64_t n, int y, int run) {
    return kDeep ? index_of(t, n, 0, y, run) : index_of(t, n, run, y);
  }

  // The logits of a later run, whose planes are too many for the processor to follow.
  struct Later {
    uintptr_t start, apart, step;

    FR_INLINE void fetch(int x) const {
      for (int k = 0; k < kNeighbours; ++k) prefetch(start + k * apart + x * step);
    }
  };

  Later later(const FrTensor& t, int64_t n, int y, int run) const {
    const uintptr_t size = element_size(t);
    return {uintptr_t(t.data) + size * start_of(t, n, y, run + 2), size * fine_ * t.stride[1],
            size * t.stride[kDeep ? 1 : 3]};
  }

  void read_neighbours(int64_t n, int y) {
    for (int i = 0; i < 6; ++i) {
      const int row = y + i % 3 - 1;
      if (row < 0 || row >= height_of(args_.flow)) {
        near_.fill(i, 0);
      } else {
        read_row(args_.flow, index_of(args_.flow, n, i / 3, row), width_, near_[i]);
      }
    }
  }

  // Component c of the neighbours, for the vector at element x of a run.
  FR_INLINE auto near(int c, int run, int x) const {
    return [from = near_[3 * c] + (kDeep ? run : x), pitch = near_.pitch()](int k) FR_LAMBDA {
      const T* at = from + k / 3 * pitch + k % 3 - 1;
      return kDeep ? broadcast<V>(*at) : load(at);
    };
  }

  FR_INLINE Convex<V> convex(int x) const {
    return {[&](int k) FR_LAMBDA { return load(logits_[k] + x); }, factor_};
  }

  void blend(int64_t n, int y, int run) {
    T *u = block_[2 * run], *v = block_[2 * run + 1];
    const Later next = later(args_.logits, n, y, run);
    for (int x = 0, length = length_; x < length; x += kLanes<T>) {
      next.fetch(x);
      const Convex<V> weights = convex(x);
      store(u + x, weights.blend(near(0, run, x))), store(v + x, weights.blend(near(1, run, x)));
    }
  }

  void backpropagate(int64_t n, int y, int run) {
    const bool to_logits = args_.grad_logits.data, to_flow = args_.shares.data;
    const Later next = later(args_.logits, n, y, run);
    const Later next_grad = to_logits ? later(args_.grad_logits, n, y, run) : next;
    grad_logits_.point_at(start_of(args_.grad_logits, n, y, run));
    V sums[2 * kNeighbours] = {};
    for (int x = 0, length = length_; x < length; x += kLanes<T>) {
      next.fetch(x), next_grad.fetch(x);
      const Convex<V> weights = convex(x);
      const V u = load(block_[2 * run] + x), v = load(block_[2 * run + 1] + x);
      if (to_logits) {
        weights.to_logits(u, v, near(0, run, x), near(1, run, x),
                          [&](int k, V grad) FR_LAMBDA { store(grad_logits_[k] + x, grad); });
      }
      if (to_flow) {
        weights.to_shares(u, v, [&](int i, V share) FR_LAMBDA {
          kDeep ? void(sums[i] += share) : accumulate(shares_[i] + x, share);
        });
      }
    }
    if (to_logits) grad_logits_.commit();
    if (kDeep && to_flow) {
      for (int i = 0; i < 2 * kNeighbours; ++i) shares_[i][run] = total(sums[i]);
    }
  }

  // By halves, since a sum lane after lane would take as long as the weights do.
  static FR_INLINE T total(V v) {
    typedef T Quarter __attribute__((vector_size(16)));
    Quarter parts[sizeof v / 16], sum{};
    memcpy(parts, &v, sizeof v);
    for (const Quarter part : parts) sum += part;
    if constexpr (sizeof(T) == 4) return (sum[0] + sum[2]) + (sum[1] + sum[3]);
    return sum[0] + sum[1];
  }

  // Calls move(an element of the runs' results, its place in the line) along fine row i.
  template <typename Move>
  FR_INLINE void along_line(int c, int i, Move move) const {
    const int64_t pitch = 2 * block_.pitch();
    const int64_t across = kDeep ? pitch : 1, within = kDeep ? 1 : pitch;
    T* __restrict const block = block_[c] + i * factor_ * within;
    T* __restrict const line = line_[0];
    const auto sweep = [&](auto factor) FR_LAMBDA {
      for (int x = 0, width = width_; x < width; ++x) {
        for (int j = 0; j < factor; ++j) move(block[x * across + j * within], line[x * factor + j]);
      }
    };
    factor_ == 8 ? sweep(std::integral_constant<int, 8>{}) : sweep(factor_);
  }

  void read_grad(int64_t n, int y) {
    for (int i = 0; i < 2 * factor_; ++i) {
      const int64_t start = index_of(args_.grad, n, i % 2, y * factor_ + i / 2);
      read_row(args_.grad, start, width_ * factor_, line_[0]);
      along_line(i % 2, i / 2, [](T& in_block, T& in_line) FR_LAMBDA { in_block = in_line; });
    }
  }

  void write_out(int64_t n, int y) {
    for (int i = 0; i < 2 * factor_; ++i) {
      along_line(i % 2, i / 2, [](T& in_block, T& in_line) FR_LAMBDA { in_line = in_block; });
      write_row(args_.out, index_of(args_.out, n, i % 2, y * factor_ + i / 2), line_[0]);
    }
  }

  void write_shares(int64_t n, int y) {
    for (int i = 0; i < 2 * kNeighbours && args_.shares.data; ++i) {
      write_row(args_.shares, index_of(args_.shares, n, i, y), shares_[i]);
      shares_.fill(i, 0);
    }
  }

  const FrUpsample& args_;
  const int factor_, fine_, width_, length_;
  Runs<T> logits_, grad_logits_;
  Rows<T> near_;   // three rows of u, then of v, with zeros around them
  Rows<T> block_;  // u and v of each run: the result, or its gradient
  Rows<T> line_, shares_;
};

template <typename T>
struct Collector {
  const FrUpsample& args;

  explicit Collector(const FrUpsample& given) : args(given) {}

  void operator()(int64_t plane, int top, int bottom) const {
    for (int y = top; y < bottom; ++y) {
      for (int x = 0; x < width_of(args.flow); ++x) {
        collect_shares<T>(args.shares, args.grad_flow, plane / 2, int(plane % 2), y, x);
      }
    }
  }
};

void upsample(const FrUpsample& args) {
  const FrTensor& logits = args.logits;
  const int64_t batch = logits.size[0], width = logits.size[3];
  const Extent extent{batch, height_of(logits), 4 * logits.size[1] * width};
  with_working_type(args.flow, logits, [&](auto zero) {
    using T = decltype(zero);
    if (logits.stride[1] == 1 && args.factor > 2) {
      for_each_band<Upsampler<T, true>>(args.context, extent, args);
    } else {
      for_each_band<Upsampler<T, false>>(args.context, extent, args);
    }
    if (!args.shares.data) return;
    for_each_band<Collector<T>>(args.context, {2 * batch, extent.height, 40 * width}, args);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_upsample(const FrUpsample* args, int size) {
  return fr::enter(args, size, fr::upsample);
}
