// The gradient of the lookup's table. Both halves gather: a group of the first map from the rows
// in its windows, and a group of a level from the pixels whose windows cover it. The first kernel
// leaves the second the gradients of the windows, and where they lie.
#include "cuda/lookup.cuh"

namespace fr {
namespace {

// A tile's windows at one level.
struct Places {
  Box hull;
  struct alignas(8) {
    int left, top;
  } corners[kWarp];
};

// A warp's list of rows, each with its weight for each member.
template <typename T>
struct Terms {
  Pack<T> weights[kWarp][kGroup / Pack<T>::kSize];
  alignas(16) int rows[kWarp];

  FR_DEVICE T& weight(int i, int p) {
    return weights[i][p / Pack<T>::kSize].at[p % Pack<T>::kSize];
  }
};

template <typename T, int K, typename Base = Lookup<T, K>>
struct Gradient : Base {
  using Sums = Run<Run<Pack<T>, K>, kGroup>;

  T *total, *windows;
  Places* places;
  int tile_rows, tile_columns;

  // A plane of the tiling is a chunk of a sample's channels.
  Gradient(const FrLookup& args, size_t warp_size)
      : Base(args, Base::count_chunks(args), warp_size),
        total(data_of<T>(args.total)),
        windows(data_of<T>(args.windows)),
        places(data_of<Places>(args.places)),
        tile_rows(ceil_div(this->height, kTileHeight)),
        tile_columns(ceil_div(this->width, kTileWidth)) {}

  FR_DEVICE T* windows_of(int64_t n, int level) const {
    const int64_t pixels = this->height * this->width;
    return windows + (n * this->levels + level) * pixels * (this->side * this->side);
  }

  FR_DEVICE Places* places_of(int64_t n, int level) const {
    return places + (n * this->levels + level) * (tile_rows * tile_columns);
  }

  // Adds the first `count` terms, whose weight(i) for its own member each lane gives. The rows must
  // be listed up to a whole step.
  template <typename Weight>
  static FR_DEVICE void add_terms(Sums& sums, Terms<T>& terms, int count, const Share<T, K>& share,
                                  const Run<uint64_t, K>& first, Weight weight) {
    const auto found = run_of<kWarp / kStep>([&](int k) {
      const int i = k * kStep + own_step();
      return i < count ? weight(i) : T(0);
    });
    FR_UNROLL for (int k = 0; k < kWarp / kStep; ++k) {
      terms.weight(k * kStep + own_step(), own_member()) = found[k];
    }
    __syncwarp();
    FR_NO_UNROLL for (int i = 0; i < count; i += kStep) {
      const auto others =
          run_of<kStep>([&](int j) { return share.read(first, terms.rows[i + j]); });
      FR_UNROLL for (int j = 0; j < kStep; ++j) {
        const auto packs =
            run_of<kGroup / Pack<T>::kSize>([&](int k) { return terms.weights[i + j][k]; });
        FR_UNROLL for (int p = 0; p < kGroup; ++p) {
          const T w = packs[p / Pack<T>::kSize].at[p % Pack<T>::kSize];
          FR_UNROLL for (int c = 0; c < K * Pack<T>::kSize; ++c) {
            const int k = c / Pack<T>::kSize, at = c % Pack<T>::kSize;
            sums[p][k].at[at] += w * others[j][k].at[at];
          }
        }
      }
    }
    __syncwarp();
  }

  // Calls visit(address, sum, whether the row has that pack) for each pack of each member within
  // the frame. `first_row` is that of the frame's first pixel.
  template <typename Visit>
  FR_DEVICE void for_each_sum(const Sums& sums, const Share<T, K>& share, int64_t first_row,
                              const Box& group, const Box& frame, Visit visit) const {
    const auto first = share.start(total, first_row);
    FR_UNROLL for (int p = 0; p < kGroup; ++p) {
      const int y = group.top + p / kGroupWidth, x = group.left + p % kGroupWidth;
      if (y >= frame.bottom || x >= frame.right) continue;
      FR_UNROLL for (int k = 0; k < K; ++k) {
        visit(share.at(first[k], y * frame.right + x), sums[p][k], share.present[k]);
      }
    }
  }

  static FR_DEVICE void add_pack(uint64_t address, const Pack<T>& sum, bool present) {
    if (!present) return;
    Pack<T> pack = element_at<Pack<T>>(address);
    FR_UNROLL for (int c = 0; c < Pack<T>::kSize; ++c) pack.at[c] += sum.at[c];
    element_at<Pack<T>>(address) = pack;
  }
};

template <typename T, int K, typename Base = Gradient<T, K>>
struct ToFirstMap : Base {
  using Base::side, Base::height, Base::width, Base::tiling;

  // The gradients of the members' windows follow, one after the other.
  struct Memory {
    Terms<T> terms;
    Box boxes[kGroup];
  };

  explicit ToFirstMap(const FrLookup& args)
      : Base(args, sizeof(Memory) + Base::windows_size(args)) {}

  FR_DEVICE void operator()() const {
    const Box group = Base::group_at(tiling.top(), tiling.left());
    if (group.top >= height || group.left >= width) return;
    Memory& memory = this->template warp_memory<Memory>();
    T* const all = reinterpret_cast<T*>(&memory + 1);
    T* const elements = all + own_member() * side * side;
    const int64_t n = tiling.plane() / this->chunks;
    const int chunk = int(tiling.plane() - n * this->chunks);
    const int y = group.top + own_member() / kGroupWidth;
    const int x = group.left + own_member() % kGroupWidth;
    const Share<T, K> share(this->channels, chunk);

    typename Base::Sums sums = {};
    Level level(height, width, 0);
    FR_NO_UNROLL for (int index = 0; index < this->levels; ++index, level = level.next()) {
      if (level.frame().is_empty()) break;
      const Window<T> window = this->window_at(n, index, y, x);
      __syncwarp();
      if (y < height && x < width) spread(elements, window, n, index, y, x);
      unsigned rest = this->share_boxes(window, level, memory.boxes);
      if (chunk == 0) publish(all, n, index, level, group);
      const auto first = share.start(this->table, n * this->rows + level.first_row);
      FR_NO_UNROLL while (rest) {
        const Cluster cluster = take_cluster(memory.boxes, kGroup, rest);
        const Raster raster(cluster.hull);
        const bool member = cluster.members >> own_member() & 1;
        FR_NO_UNROLL for (int start = 0; start < raster.count(); start += kWarp) {
          memory.terms.rows[thread_x()] = raster.pixel(start + thread_x(), level.width);
          const int count = at_most(raster.count() - start, kWarp);
          Base::add_terms(sums, memory.terms, count, share, first, [&](int i) {
            i += start;
            const int e = this->element_of(window.left, window.top, raster.y(i), raster.x(i));
            return member && e >= 0 ? elements[e] : T(0);
          });
        }
      }
    }
    this->for_each_sum(
        sums, share, n * this->rows, group, Box{0, 0, width, height},
        [](uint64_t to, const Pack<T>& sum, bool present) { Base::add_pack(to, sum, present); });
  }

  // A lane takes runs along the window's rows, whose elements share their loads.
  FR_DEVICE void spread(T* elements, const Window<T>& window, int64_t n, int index, int y,
                        int x) const {
    constexpr int kRun = 5;
    const FrTensor& g = this->grad;
    const int taps = side - 1, runs = ceil_div(side, kRun);
    const T* const from = data_of<T>(g) + index_of(g, n, index * taps * taps, y, x);
    const Raster raster(Box{0, 0, runs, side});
    FR_NO_UNROLL for (int job = own_step(); job < runs * side; job += kStep) {
      const int left = raster.x(job) * kRun, j = raster.y(job);
      const auto costs = run_of<2 * (kRun + 1)>([&](int k) {
        const int column = left - 1 + k / 2, row = j - 1 + k % 2;
        const bool inside = is_within(column, taps) && is_within(row, taps);
        return inside ? from[(column * taps + row) * g.stride[1]] : T(0);
      });
      FR_UNROLL for (int k = 0; k < kRun; ++k) {
        const auto cost = [&](int column, int row) { return costs[2 * column + row]; };
        const T value = window_gradient(k + 1, 1, window.right, window.down, cost);
        if (left + k < side) elements[(left + k) * side + j] = value;
      }
    }
  }

  FR_DEVICE void publish(const T* all, int64_t n, int index, const Level& level,
                         const Box& group) const {
    // A window has an even side, and so is made of whole packs.
    const int packs = side * side / Pack<T>::kSize;
    const int count = at_most(width - group.left, kGroupWidth) * packs;
    FR_NO_UNROLL for (int y = group.top; y < at_most(group.bottom, height); ++y) {
      const auto from = reinterpret_cast<const Pack<T>*>(all) + y % 2 * kGroupWidth * packs;
      const auto to = reinterpret_cast<Pack<T>*>(this->windows_of(n, index)) +
                      int64_t{y * width + group.left} * packs;
      FR_NO_UNROLL for (int i = thread_x(); i < count; i += kWarp) to[i] = from[i];
    }
    if (group.top % kTileHeight || group.left % kTileWidth) return;
    const Window<T> window = this->window_at(n, index, group.top + thread_x() / kTileWidth,
                                             group.left + thread_x() % kTileWidth);
    Box hull = window.box(side) & level.frame();
    if (hull.is_empty()) hull = {kFar, kFar, 0, 0};
    FR_NO_UNROLL for (int bit = 1; bit < kWarp; bit *= 2) {
      hull = hull | Box{exchange(hull.left, bit), exchange(hull.top, bit),
                        exchange(hull.right, bit), exchange(hull.bottom, bit)};
    }
    const int tile = group.top / kTileHeight * this->tile_columns + group.left / kTileWidth;
    Places& found = this->places_of(n, index)[tile];
    found.corners[thread_x()] = {window.left, window.top};
    if (thread_x() == 0) found.hull = hull;
  }
};

// Each level's pixels are covered by four times as many windows as the one's before. So there a
// group's work is split into parts, each for a lattice of the first map's tiles, and only their
// final sums are added with atomics. Without atomics there is one part.
template <typename T, int K, typename Base = Gradient<T, K>>
struct ToLevels : Base {
  using Base::side, Base::height, Base::width, Base::tiling, Base::tile_rows, Base::tile_columns;

  struct Memory {
    Terms<T> terms;
    struct alignas(8) {
      int left, top;
    } corners[kWarp];
  };

  // The blocks of a level.
  struct Split {
    int columns, tiles;  // of the level's own tiles
    int down, across;    // the steps of the lattices

    FR_INLINE int blocks() const { return tiles * down * across; }
  };

  bool repeatable;

  explicit ToLevels(const FrLookup& args)
      : Base(args, sizeof(Memory)), repeatable(args.repeatable) {
    int blocks = 0;
    for (int index = 0; index < this->levels; ++index) blocks += split(index).blocks();
    tiling = {tiling.planes, 1, blocks, 1, 1};
  }

  FR_INLINE Split split(int index) const {
    const int columns = ceil_div(width >> index, kTileWidth), step = repeatable ? 1 : 1 << index;
    return {columns, columns * ceil_div(height >> index, kTileHeight), at_most(step, tile_rows),
            at_most(step, tile_columns)};
  }

  FR_DEVICE void operator()() const {
    // The coarsest level starts first, since without atomics it takes the longest.
    int block = tiling.left(), index = this->levels - 1;
    FR_NO_UNROLL for (; block >= split(index).blocks(); --index) block -= split(index).blocks();
    const Split s = split(index);
    const int own_tile = block % s.tiles, part = block / s.tiles;
    const Level level(height, width, index);
    const Box group =
        Base::group_at(own_tile / s.columns * kTileHeight, own_tile % s.columns * kTileWidth);
    if (group.top >= level.height || group.left >= level.width) return;

    Memory& memory = this->template warp_memory<Memory>();
    const int64_t n = tiling.plane() / this->chunks;
    const Share<T, K> share(this->channels, int(tiling.plane() - n * this->chunks));
    const auto first = share.start(this->table, n * this->rows);
    const Places* const tiles = this->places_of(n, index);
    const T* const gradients = this->windows_of(n, index);
    const int top = part / s.across, left = part % s.across;
    const int columns = ceil_div(tile_columns - left, s.across);
    const int candidates = columns * ceil_div(tile_rows - top, s.down);

    typename Base::Sums sums = {};
    int listed = 0;
    const auto add_listed = [&] {
      __syncwarp();
      if (thread_x() >= listed) memory.terms.rows[thread_x()] = memory.terms.rows[0];
      Base::add_terms(sums, memory.terms, listed, share, first, [&](int i) {
        const auto corner = memory.corners[i];
        const int e =
            this->element_of(corner.left, corner.top, group.top + own_member() / kGroupWidth,
                             group.left + own_member() % kGroupWidth);
        return e >= 0 ? gradients[int64_t{memory.terms.rows[i]} * (side * side) + e] : T(0);
      });
      listed = 0;
    };
    // Each lane tests the hull of a tile. Then each tests a window of a tile that passed.
    FR_NO_UNROLL for (int start = 0; start < candidates; start += kWarp) {
      const int i = at_most(start + thread_x(), candidates - 1);
      const int row = top + i / columns * s.down, column = left + i % columns * s.across;
      const int tile = row * tile_columns + column;
      const int origin = row * kTileHeight * width + column * kTileWidth;
      const bool near = i == start + thread_x() && !(tiles[tile].hull & group).is_empty();
      FR_NO_UNROLL for (unsigned rest = __ballot_sync(kAllLanes, near); rest; rest &= rest - 1) {
        const int lane = __ffs(rest) - 1, pixel = __shfl_sync(kAllLanes, origin, lane);
        const auto corner = tiles[__shfl_sync(kAllLanes, tile, lane)].corners[thread_x()];
        const Box box{corner.left, corner.top, corner.left + side, corner.top + side};
        const bool covers = !(box & group).is_empty();
        const unsigned covering = __ballot_sync(kAllLanes, covers);
        if (listed + __popc(covering) > kWarp) add_listed();
        if (covers) {
          const int place = listed + __popc(covering & ((1u << thread_x()) - 1));
          memory.terms.rows[place] =
              pixel + thread_x() / kTileWidth * width + thread_x() % kTileWidth;
          memory.corners[place] = {corner.left, corner.top};
        }
        listed += __popc(covering);
      }
    }
    if (!listed) return;  // nothing covers the group
    add_listed();
    const bool alone = s.down * s.across == 1;
    const int64_t first_row = n * this->rows + level.first_row;
    const auto add = [&](uint64_t to, const Pack<T>& sum, bool present) {
      alone ? Base::add_pack(to, sum, present) : add_atomically(memory, to, sum, present);
    };
    this->for_each_sum(sums, share, first_row, group, level.frame(), add);
  }

  // The packs pass through shared memory, so that each atomic instruction covers whole sectors.
  static FR_DEVICE void add_atomically(Memory& memory, uint64_t address, const Pack<T>& sum,
                                       bool present) {
    Pack<T>* const packs = reinterpret_cast<Pack<T>*>(&memory);
    packs[thread_x()] = sum;
    const int count = __popc(__ballot_sync(kAllLanes, present));
    // A lane whose pack is not present has the address of the last that is.
    const uint64_t start = address - at_most(thread_x(), count - 1) * sizeof(Pack<T>);
    __syncwarp();
    FR_UNROLL for (int c = 0; c < Pack<T>::kSize; ++c) {
      const int i = c * kWarp + thread_x();
      if (i < count * Pack<T>::kSize) {
        atomicAdd(&element_at<T>(start + i * sizeof(T)), reinterpret_cast<const T*>(packs)[i]);
      }
    }
    __syncwarp();
  }
};

}  // namespace

void add_table_gradient(const FrLookup& args, const Stream& stream) {
  with_share(args.table, [&](auto zero, auto packs) {
    using T = decltype(zero);
    constexpr int K = decltype(packs)::value;
    Lookup<T, K>::launch(stream, ToFirstMap<T, K>(args));
    Lookup<T, K>::launch(stream, ToLevels<T, K>(args));
  });
}

}  // namespace fr
