// A block adds up the slots of one column of a report, for one sample.
#include "cuda/batch.cuh"

namespace fr {
namespace {

template <typename T>
struct Finisher : Bounds<double> {
  Column<T> column;
  Tiling tiling;

  explicit Finisher(const ColumnRecord& record)
      : column(record), tiling{record.sums.size[0], 1, 1} {}

  FR_DEVICE void operator()(const Tile& tile) const {
    column.finish(tile.n, thread_index() == 0, [&](const T* slots, int64_t count) {
      Sums<double> sums;
      FR_NO_UNROLL for (int64_t i = thread_index(); i < count; i += kWarp * kWarps) {
        sums.total += slots[2 * i];
      }
      sums.join_block();
      return sums.total;
    });
  }
};

}  // namespace
}  // namespace fr

const char* flowrecon_columns(const FrContext* args, int size) {
  return fr::enter_all<fr::ColumnRecord>(args, size, [](auto& context, auto& columns, auto zero) {
    fr::launch_each<fr::Finisher<decltype(zero)>>(context, columns);
  });
}
