// The costs of RAFT's lookup, and the flow's gradient. Both come from the same products.
#include "cuda/lookup.cuh"

namespace fr {
namespace {

// A plane of the tiling is a level of a sample.
template <typename T, int K, typename Base = Lookup<T, K>>
struct Score : Base {
  using Base::side, Base::height, Base::width, Base::tiling;
  using Row = Run<Pack<T>, K>;

  // The members' windows follow, with element e of member p at e * kGroup + p.
  struct Memory {
    Box boxes[kGroup];
  };

  FrTensor out;

  explicit Score(const FrLookup& args)
      : Base(args, args.levels, sizeof(Memory) + Base::windows_size(args)), out(args.out) {}

  FR_DEVICE void operator()() const {
    const Box group = Base::group_at(tiling.top(), tiling.left());
    if (group.top >= height || group.left >= width) return;
    Memory& memory = this->template warp_memory<Memory>();
    T* const elements = reinterpret_cast<T*>(&memory + 1) + own_member();
    for (int e = own_step(); e < side * side; e += kStep) elements[e * kGroup] = 0;

    const int64_t n = tiling.plane() / this->levels;
    const int index = int(tiling.plane() - n * this->levels);
    const int y = group.top + own_member() / kGroupWidth;
    const int x = group.left + own_member() % kGroupWidth;
    const Level level(height, width, index);
    const Window<T> window = this->window_at(n, index, y, x);
    const unsigned reading = this->share_boxes(window, level, memory.boxes);

    FR_NO_UNROLL for (int chunk = 0; reading && chunk < this->chunks; ++chunk) {
      const Share<T, K> share(this->channels, chunk);
      const Run<Row, kGroup> own = read_members(share, n, group);
      const auto first = share.start(this->table, n * this->rows + level.first_row);
      FR_NO_UNROLL for (unsigned rest = reading; rest;) {
        const Cluster cluster = take_cluster(memory.boxes, kGroup, rest);
        const Raster raster(cluster.hull);
        const int count = cluster.members >> own_member() & 1 ? raster.count() : 0;
        FR_NO_UNROLL for (int i = 0; i < raster.count(); i += kStep) {
          const auto others = run_of<kStep>(
              [&](int j) { return share.read(first, raster.pixel(i + j, level.width)); });
          const T product = multiply(own, others);
          const int mine = i + own_step();
          const int e = this->element_of(window.left, window.top, raster.y(mine), raster.x(mine));
          if (mine < count && e >= 0) elements[e * kGroup] += product;
        }
      }
    }
    __syncwarp();
    this->grad.data ? put_slopes(elements, window, n, index, y, x)
                    : put_costs(elements, window, n, index, y, x);
  }

  // Place p holds member p ^ own_member(), which lets multiply add up without any select.
  FR_DEVICE Run<Row, kGroup> read_members(const Share<T, K>& share, int64_t n,
                                          const Box& group) const {
    const auto first = share.start(this->table, n * this->rows);
    return run_of<kGroup>([&](int p) {
      const int member = p ^ own_member();
      const int y = at_most(group.top + member / kGroupWidth, height - 1);
      const int x = at_most(group.left + member % kGroupWidth, width - 1);
      return run_of<K>([&](int k) {
        const uint64_t address = share.at(first[k], y * width + x);
        return share.present[k] ? element_at<const Pack<T>>(address) : Pack<T>{};
      });
    });
  }

  // The product of the lane's own member with others[own_step()]. With each exchange a lane hands
  // over half of its sums, so 32 products take 31 shuffles.
  static FR_DEVICE T multiply(const Run<Row, kGroup>& own, const Run<Row, kStep>& others) {
    auto sums = run_of<kStep>([&](int j) {
      auto parts = run_of<kGroup>([&](int p) {
        T sum = own[p][0].at[0] * others[j][0].at[0];
        FR_UNROLL for (int i = 1; i < K * Pack<T>::kSize; ++i) {
          const int k = i / Pack<T>::kSize, c = i % Pack<T>::kSize;
          sum += own[p][k].at[c] * others[j][k].at[c];
        }
        return sum;
      });
      FR_UNROLL for (int p = 0; p < 4; ++p) parts[p] += exchange(parts[p + 4], 4 * kStep);
      FR_UNROLL for (int p = 0; p < 2; ++p) parts[p] += exchange(parts[p + 2], 2 * kStep);
      return parts[0] + exchange(parts[1], kStep);
    });
    const auto fold = [](T low, T high, int bit) {
      return (thread_x() & bit ? high : low) + exchange(thread_x() & bit ? low : high, bit);
    };
    const T even = fold(sums[0], sums[2], 2);
    return fold(even, fold(sums[1], sums[3], 2), 1);
  }

  // Calls visit(channel within the level, the four products that it blends) for the lane's share.
  template <typename Visit>
  FR_DEVICE void for_each_cost(const T* elements, Visit visit) const {
    const int taps = side - 1;
    const Raster raster(Box{0, 0, taps, taps});
    for (int c = own_step(); c < taps * taps; c += kStep) {
      const T *left = elements + (c + raster.y(c)) * kGroup, *right = left + side * kGroup;
      visit(c, Quad<T>{*left, *right, left[kGroup], right[kGroup]});
    }
  }

  FR_DEVICE void put_costs(const T* elements, const Window<T>& window, int64_t n, int index, int y,
                           int x) const {
    if (y >= height || x >= width) return;
    T* const to = data_of<T>(out) + index_of(out, n, index * (side - 1) * (side - 1), y, x);
    for_each_cost(elements, [&](int c, const Quad<T>& corners) {
      to[c * out.stride[1]] = interpolate(corners, window.right, window.down);
    });
  }

  FR_DEVICE void put_slopes(const T* elements, const Window<T>& window, int64_t n, int index, int y,
                            int x) const {
    const FrTensor& g = this->grad;
    const bool inside = y < height && x < width;
    T along_x = 0, along_y = 0;
    if (inside && !window.is_lost()) {
      const T* const from = data_of<T>(g) + index_of(g, n, index * (side - 1) * (side - 1), y, x);
      for_each_cost(elements, [&](int c, const Quad<T>& corners) {
        add_slopes(corners, window.right, window.down, from[c * g.stride[1]], along_x, along_y);
      });
    }
    FR_UNROLL for (int bit = 1; bit < kStep; bit *= 2) {
      along_x += exchange(along_x, bit), along_y += exchange(along_y, bit);
    }
    if (!inside || own_step() > 1) return;
    data_of<T>(out)[index_of(out, n, 2 * index + own_step(), y, x)] =
        (own_step() ? along_y : along_x) * level_unit<T>(index);
  }
};

void lookup(const FrLookup& args) {
  const Stream stream(args.context);
  if (args.total.data) return add_table_gradient(args, stream);
  with_share(args.table, [&](auto zero, auto packs) {
    using Kernel = Score<decltype(zero), decltype(packs)::value>;
    Kernel::launch(stream, Kernel(args));
  });
}

}  // namespace
}  // namespace fr

const char* flowrecon_lookup(const FrLookup* args, int size) {
  return fr::enter(args, size, fr::lookup);
}
