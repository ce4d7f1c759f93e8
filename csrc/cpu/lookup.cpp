// RAFT's lookup. Products run along the channels, for the 2x2 pixels of a group at once, so that
// each row of the table that is loaded serves four of them. Blends run along the pixels of a tile.
#include "common/lookup.h"

#include <vector>

#include "cpu/parallel.h"
#include "cpu/rows.h"
#include "cpu/shuffles.h"

namespace fr {
namespace {

// A tile is two rows of pixels. A few tiles of one column stay in the second-level cache together.
constexpr int kGroup = 4, kTileWidth = 16, kTile = 2 * kTileWidth, kTilesDown = 4;
// Vectors that stay in registers throughout a loop.
constexpr int kHeld = FR_VECTOR_BYTES == 64 ? 16 : 8;
// The channels of the gradient that belong to one thread, at least.
constexpr int kSlice = 64;

// sums[k * P + p] is the product of own[p] and the table's row at others[k]. Both `others` and
// `sums` have room for a last step that is whole. Inlined, the loop would spill its pointers.
template <int P, typename T>
__attribute__((noinline)) void multiply(T* const* own, const T* table, const int64_t* others,
                                        int count, int64_t channels, T* sums) {
  constexpr int kRows = P == 1 ? 8 : kHeld / P;
  for (int k = 0; k < count; k += kRows) {
    Vec<T> held[kRows * P] = {};
    const T* rows[kRows];
    for (int j = 0; j < kRows; ++j) rows[j] = table + others[k + j];
    int64_t c = 0;
    do {
      Vec<T> a[P];
      for (int p = 0; p < P; ++p) a[p] = load(own[p] + c);
#pragma GCC unroll 8
      for (int j = 0; j < kRows; ++j) {
        const Vec<T> b = load(rows[j] + c);
#pragma GCC unroll 4
        for (int p = 0; p < P; ++p) held[j * P + p] += a[p] * b;
      }
    } while ((c += kLanes<T>) < channels);
    store_sums<kRows * P>(sums + k * P, held);
  }
}

// The two adjoints of multiply, for V vectors of channels from c on. One adds to the rows `own`,
// and the other to those of the table.
template <bool kToOwn, int P, int V, typename T>
FR_INLINE void add_weighted(T* const* own, int members, T* table, const int64_t* others, int count,
                            const T* weights, int64_t c) {
  Vec<T> held[P][V];
#pragma GCC unroll 16
  for (int i = 0; i < P * V; ++i) held[i / V][i % V] = load(own[i / V] + c + i % V * kLanes<T>);
  for (int k = 0; k < count; ++k, weights += P) {
    T* const row = table + others[k] + c;
    Vec<T> other[V];
#pragma GCC unroll 8
    for (int v = 0; v < V; ++v) other[v] = load(row + v * kLanes<T>);
#pragma GCC unroll 16
    for (int i = 0; i < P * V; ++i) {
      const int p = i / V, v = i % V;
      kToOwn ? held[p][v] += weights[p] * other[v] : other[v] += weights[p] * held[p][v];
    }
#pragma GCC unroll 8
    for (int v = 0; v < V; ++v) {
      if (!kToOwn) store(row + v * kLanes<T>, other[v]);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < P * V; ++i) {
    if (kToOwn && i / V < members) store(own[i / V] + c + i % V * kLanes<T>, held[i / V][i % V]);
  }
}

// What the three jobs share: the walk over tiles, and the clusters of each.
template <typename T>
class Tiles {
 protected:
  explicit Tiles(const FrLookup& args)
      : args_(args),
        height_(height_of(args.flow)),
        width_(width_of(args.flow)),
        side_(2 * int(args.radius) + 2),
        pitch_(args.table.size[2]),
        level_(height_, width_, 0),
        elements_(1, side_ * side_ * kTile),
        costs_(1, args.grad.data ? (side_ + 1) * (side_ + 1) * kTile : 0),
        hull_(1, kGroup * (kGroup * side_ * side_ + kHeld)),
        others_(kGroup * side_ * side_ + kHeld) {}

  // Calls visit() on each tile of the pairs of rows from `first` to `last`.
  template <typename Visit>
  void walk(int64_t n, int level, int first, int last, Visit visit) {
    n_ = n, index_ = level, level_ = Level(height_, width_, level);
    for (; first < last; first += kTilesDown) {
      for (x_ = 0; x_ < width_; x_ += kTileWidth) {
        for (y_ = 2 * first; y_ < 2 * at_most(first + kTilesDown, last); y_ += 2) {
          place_windows();
          visit();
        }
      }
    }
  }

  // Calls visit(size) on each cluster of the tile, with its members rounded up to a power of 2.
  template <typename Visit>
  void for_each_cluster(Visit visit) {
    for (int x = 0; x < kTileWidth; x += 2) {
      const int pixels[kGroup] = {x, x + 1, x + kTileWidth, x + kTileWidth + 1};
      Box boxes[kGroup];
      unsigned rest = 0;
      for (int p = 0; p < kGroup; ++p) {
        boxes[p] = windows_[pixels[p]].box(side_) & level_.frame();
        rest |= unsigned{!boxes[p].is_empty()} << p;
      }
      while (rest) {
        const Cluster cluster = take_cluster(boxes, kGroup, rest);
        box_ = cluster.hull, count_ = 0;
        for (int p = 0; p < kGroup; ++p) {
          if (cluster.members >> p & 1) members_[count_++] = pixels[p];
        }
        list_rows();
        count_ > 2    ? visit(std::integral_constant<int, 4>{})
        : count_ == 2 ? visit(std::integral_constant<int, 2>{})
                      : visit(std::integral_constant<int, 1>{});
      }
    }
  }

  // Calls visit(element of a member's window, its place in the hull) for all within the level.
  template <int P, typename Visit>
  FR_INLINE void match(Visit visit) const {
    const int64_t across = side_ * kTile, down = box_.width() * P;
    for (int p = 0; p < count_; ++p) {
      const Window<T>& window = windows_[members_[p]];
      const Box box = window.box(side_) & box_;
      T* elements = element(box.left - window.left, box.top - window.top) + members_[p];
      T* places = hull_[0] + (box.top - box_.top) * down + (box.left - box_.left) * P + p;
      for (int y = box.top; y < box.bottom; ++y, elements += kTile, places += down) {
#pragma GCC unroll 2
        for (int64_t i = 0, width = box.width(); i < width; ++i) {
          visit(elements[i * across], places[i * P]);
        }
      }
    }
  }

  T* sample(const FrTensor& table) const { return data_of<T>(table) + n_ * table.size[1] * pitch_; }

  // The members' rows of a table. The last one is repeated.
  void find_own(const FrTensor& table, T* (&own)[kGroup]) const {
    for (int p = 0; p < kGroup; ++p) {
      const int pixel = members_[at_most(p, count_ - 1)];
      own[p] = sample(table) + (y_of(pixel) * width_ + x_of(pixel)) * pitch_;
    }
  }

  // Reads the gradient of the tile's costs.
  void read_costs() const {
    const FrTensor& grad = args_.grad;
    const int count = at_most(kTileWidth, width_ - x_), taps = side_ - 1;
    for (int k = 0; k < taps * taps; ++k) {
      for (int row = 0; row < 2 && y_ + row < height_; ++row) {
        const int64_t start = index_of(grad, n_, index_ * taps * taps + k, y_ + row, x_);
        read_row(grad, start, count, cost(k / taps, k % taps) + row * kTileWidth);
      }
    }
  }

  int y_of(int pixel) const { return y_ + pixel / kTileWidth; }
  int x_of(int pixel) const { return x_ + pixel % kTileWidth; }
  bool has(int pixel) const { return y_of(pixel) < height_ && x_of(pixel) < width_; }

  // Each holds a value for every pixel of the tile. The costs have a rim of zeros.
  T* element(int i, int j) const { return elements_[0] + (i * side_ + j) * kTile; }
  T* cost(int i, int j) const { return costs_[0] + ((i + 1) * (side_ + 1) + j + 1) * kTile; }

  const FrLookup& args_;
  const int height_, width_, side_;
  const int64_t pitch_;
  // The tile.
  int64_t n_ = 0;
  int index_ = 0, y_ = 0, x_ = 0;
  Level level_;
  Window<T> windows_[kTile];
  T right_[kTile], down_[kTile];
  Rows<T> elements_, costs_;
  // The cluster. For each pixel of its box: a value for each member, and where its row starts.
  Box box_{};
  int members_[kGroup], count_ = 0;
  Rows<T> hull_;
  std::vector<int64_t> others_;

 private:
  void place_windows() {
    const FrTensor& flow = args_.flow;
    for (int pixel = 0; pixel < kTile; ++pixel) {
      Window<T>& window = windows_[pixel] = {};
      if (has(pixel)) {
        const T* u = data_of<T>(flow) + index_of(flow, n_, 0, y_of(pixel), x_of(pixel));
        window = {x_of(pixel), y_of(pixel), *u, u[flow.stride[1]], index_, int(args_.radius)};
      }
      right_[pixel] = window.right, down_[pixel] = window.down;
    }
  }

  void list_rows() {
    int64_t* to = others_.data();
    const int64_t pitch = pitch_;
    for (int y = box_.top; y < box_.bottom; ++y) {
      int64_t start = level_.row(y, box_.left) * pitch;
      for (int left = box_.width(); left > 0; --left, start += pitch) *to++ = start;
    }
    std::fill_n(to, kHeld, to[-1]);
  }
};

// The costs, or the flow's gradient. A plane is a level of a sample.
template <typename T>
class Scorer : Tiles<T> {
  using Base = Tiles<T>;
  using Base::args_, Base::side_, Base::element, Base::right_, Base::down_;

 public:
  explicit Scorer(const FrLookup& args) : Base(args) {}

  void operator()(int64_t plane, int first, int last) {
    this->walk(plane / args_.levels, int(plane % args_.levels), first, last, [&] {
      this->elements_.fill(0, 0);
      this->for_each_cluster([&](auto size) { score<size>(); });
      if (args_.grad.data) this->read_costs();
      for (int pixel = 0; pixel < kTile; pixel += kLanes<T>) {
        if (this->has(pixel)) args_.grad.data ? put_slopes(pixel) : put_costs(pixel);
      }
    });
  }

 private:
  template <int P>
  void score() const {
    T* own[kGroup];
    this->find_own(args_.table, own);
    multiply<P>(own, this->sample(args_.table), this->others_.data(), this->box_.area(),
                this->pitch_, this->hull_[0]);
    this->template match<P>([](T& in_window, T product) { in_window = product; });
  }

  FR_INLINE Quad<Vec<T>> corners(int i, int j, int pixel) const {
    const T *left = element(i, j) + pixel, *right = element(i + 1, j) + pixel;
    return {load(left), load(right), load(left + kTile), load(right + kTile)};
  }

  // A function that writes a vector of pixels to one of this level's channels.
  FR_INLINE auto writer(int channels, int pixel) const {
    const int x = this->x_of(pixel), count = at_most(kLanes<T>, this->width_ - x);
    const FrTensor& out = args_.out;
    T* const first =
        data_of<T>(out) + index_of(out, this->n_, this->index_ * channels, this->y_of(pixel), x);
    return [=, step = out.stride[1]](int c, Vec<T> values) FR_LAMBDA {
      if (count == kLanes<T>) {
        store(first + c * step, values);
      } else {
        for (int i = 0; i < count; ++i) first[c * step + i] = values[i];
      }
    };
  }

  void put_costs(int pixel) const {
    const int taps = side_ - 1;
    const Vec<T> right = load(right_ + pixel), down = load(down_ + pixel);
    const auto put = writer(taps * taps, pixel);
    for (int i = 0; i < taps; ++i) {
      for (int j = 0; j < taps; ++j)
        put(i * taps + j, interpolate(corners(i, j, pixel), right, down));
    }
  }

  void put_slopes(int pixel) const {
    const Vec<T> right = load(right_ + pixel), down = load(down_ + pixel);
    Vec<T> along_x{}, along_y{};
    for (int i = 0; i < side_ - 1; ++i) {
      for (int j = 0; j < side_ - 1; ++j) {
        const Vec<T> grad = load(this->cost(i, j) + pixel);
        add_slopes(corners(i, j, pixel), right, down, grad, along_x, along_y);
      }
    }
    const auto known = right + down == right + down;
    const T unit = level_unit<T>(this->index_);
    const auto put = writer(2, pixel);
    put(0, known ? along_x * unit : Vec<T>{}), put(1, known ? along_y * unit : Vec<T>{});
  }
};

// Adds to the gradient of the first map's rows: a plane is a sample. Or to that of a level's: a
// plane is a level of a sample, and is cut along the channels. So each sum has one thread.
template <typename T, bool kToOwn>
class Adder : Tiles<T> {
  using Base = Tiles<T>;
  using Base::args_, Base::side_, Base::pitch_;

 public:
  explicit Adder(const FrLookup& args) : Base(args) {}

  void operator()(int64_t plane, int first, int last) {
    if (kToOwn) {
      for (int level = 0; level < args_.levels; ++level) add(plane, level, first, last, 0, pitch_);
    } else {
      add(plane / args_.levels, int(plane % args_.levels), 0, ceil_div(this->height_, 2),
          int64_t{first} * kSlice, at_most(int64_t{last} * kSlice, pitch_));
    }
  }

 private:
  void add(int64_t n, int level, int first, int last, int64_t begin, int64_t end) {
    this->walk(n, level, first, last, [&] {
      this->read_costs();
      for (int pixel = 0; pixel < kTile; pixel += kLanes<T>) spread(pixel);
      this->for_each_cluster([&](auto size) { add_cluster<size>(begin, end); });
    });
  }

  void spread(int pixel) const {
    const Vec<T> right = load(this->right_ + pixel), down = load(this->down_ + pixel);
    const auto cost = [&](int i, int j) FR_LAMBDA { return load(this->cost(i, j) + pixel); };
    for (int i = 0; i < side_; ++i) {
      for (int j = 0; j < side_; ++j) {
        store(this->element(i, j) + pixel, window_gradient(i, j, right, down, cost));
      }
    }
  }

  template <int P>
  void add_cluster(int64_t c, int64_t end) const {
    const int count = this->box_.area();
    T* const weights = this->hull_[0];
    std::fill_n(weights, count * P, T(0));
    this->template match<P>([](T in_window, T& weight) { weight = in_window; });
    T* own[kGroup];
    this->find_own(kToOwn ? args_.total : args_.table, own);
    T* const table = this->sample(kToOwn ? args_.table : args_.total);
    const int64_t* others = this->others_.data();
    constexpr int kWide = P == 1 ? 8 : kHeld / P;
    for (; c + kWide * kLanes<T> <= end; c += kWide * kLanes<T>) {
      add_weighted<kToOwn, P, kWide>(own, this->count_, table, others, count, weights, c);
    }
    for (; c < end; c += kLanes<T>) {
      add_weighted<kToOwn, P, 1>(own, this->count_, table, others, count, weights, c);
    }
  }
};

void lookup(const FrLookup& args) {
  const int64_t batch = args.flow.size[0], planes = batch * args.levels, pitch = args.table.size[2];
  const int pairs = ceil_div(height_of(args.flow), 2);
  const int64_t products = 2 * args.flow.size[3] * (2 * args.radius + 2) * (2 * args.radius + 2);
  with_working_type(args.table, args.table, [&](auto zero) {
    using T = decltype(zero);
    const FrContext& context = args.context;
    if (!args.total.data) {
      return for_each_band<Scorer<T>>(context, {planes, pairs, products * pitch}, args);
    }
    for_each_band<Adder<T, true>>(context, {batch, pairs, args.levels * products * pitch}, args);
    const int slices = int(ceil_div<int64_t>(pitch, kSlice));
    for_each_band<Adder<T, false>>(context, {planes, slices, pairs * products * kSlice}, args);
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_lookup(const FrLookup* args, int size) {
  return fr::enter(args, size, fr::lookup);
}
