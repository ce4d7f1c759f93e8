// Matches descriptors across the whole frame, for things that move further than their own size.
#pragma once

#include "common/objects/describe.h"

namespace fr::objects {

// Here a descriptor's 3 by 3 pixels lie this far apart, since a wider one is less often mistaken.
constexpr int kApart = 2;
// The pixels of the other frame that are scored at once.
constexpr int kAtOnce = 8;

// `padded` gets the features after kApart more columns, and repeats the border up to its own width.
struct Pad {
  Planes features, padded;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    const auto taps = footprint<1>(at, features, at.columns() - kApart, at.rows());
    V squares{}, feature[1];
    for (int c = 0; c < kDirections; ++c) {
      taps.read(features, c, 0, feature);
      at.put(padded, c, feature[0]), squares += feature[0] * feature[0];
    }
    at.put(padded, kDirections, squares);
  }
};

// A sample of `found` holds the best match within one band of the other frame's rows, for every
// stride-th pixel, as score, u and v. Bands give a GPU enough threads.
struct MatchBand {
  Planes images, padded, usable, found;
  int stride, bands;
  float colour_weight;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    At query = at;
    query.n = at.n / bands;
    const auto x = at.columns() * stride, y = at.rows() * stride;
    V descriptor[kDirections][9], scale[1];
    FR_UNROLL for (int k = 0; k < 9; ++k) {
      const auto taps = footprint<1>(query, padded, x + k % 3 * kApart, y + (k / 3 - 1) * kApart);
      FR_UNROLL for (int c = 0; c < kDirections; ++c) {
        taps.read(padded, c, 0, scale), descriptor[c][k] = scale[0];
      }
    }
    footprint<1>(query, padded, x + kApart, y).read(padded, kDirections, 0, scale);
    V colours[3][1] = {};
    const auto own = footprint<1>(query, images, x, y);
    FR_UNROLL_ALL for (int c = 0; c < 3; ++c) own.read(images, c % images.channels, 0, colours[c]);

    const Planes others = padded.opposite();
    V best = broadcast<V>(-1e30f), best_x = At::real(x), best_y = At::real(y);
    const int band = at.n % bands, height = images.height;
    for (int row = band * height / bands; row < (band + 1) * height / bands; ++row) {
      const float* lines[] = {others.row(query.n, 0, row - kApart), others.row(query.n, 0, row),
                              others.row(query.n, 0, row + kApart)};
      for (int first = 0; first < images.width; first += kAtOnce) {
        V scores[kAtOnce] = {};
        FR_NO_UNROLL for (int c = 0; c < kDirections; ++c) {
          FR_UNROLL_ALL for (int j = 0; j < 3; ++j) {
            add_products(descriptor[c] + 3 * j, lines[j] + c * others.channel_stride + first,
                         scores);
          }
        }
        const float* scales = lines[1] + kDirections * others.channel_stride + first + kApart;
        FR_UNROLL_ALL for (int i = 0; i < kAtOnce; ++i) {
          V score = scores[i] * scale[0] * scales[i];
          if (!At::any(score > best) || first + i >= images.width) continue;
          if (usable.data && !usable.opposite().row(query.n, 0, row)[first + i]) continue;
          FR_UNROLL_ALL for (int c = 0; c < 3; ++c) {
            const float theirs =
                images.opposite().row(query.n, c % images.channels, row)[first + i];
            score -= (colour_weight / 3) * absolute(colours[c][0] - theirs);
          }
          best_x = score > best ? broadcast<V>(float(first + i)) : best_x;
          best_y = score > best ? broadcast<V>(float(row)) : best_y;
          best = score > best ? score : best;
        }
      }
    }
    at.put(found, 0, best);
    at.put(found, 1, best_x - At::real(x)), at.put(found, 2, best_y - At::real(y));
  }

  // Each value of the line is read once, for all the descriptors that it is part of.
  template <typename V>
  static FR_INLINE void add_products(const V* three, const float* line, V (&scores)[kAtOnce]) {
    FR_UNROLL_ALL for (int i = 0; i < kAtOnce + 2 * kApart; ++i) {
      FR_UNROLL_ALL for (int k = 0; k < 3; ++k) {
        const int scored = i - k * kApart;
        if (scored >= 0 && scored < kAtOnce) scores[scored] += three[k] * line[i];
      }
    }
  }
};

// Each pixel takes the best vector of the matched pixel at or before it.
struct BestBand {
  Planes found, out;
  int stride, bands;

  Reach reach() const { return {}; }

  template <typename At, typename V = typename At::Value>
  FR_INLINE void operator()(const At& at) const {
    V best[3] = {};
    At band = at;
    for (band.n = at.n * bands; band.n < (at.n + 1) * bands; ++band.n) {
      const auto taps = footprint<1>(band, found, at.columns() / stride, at.rows() / stride);
      V match[3][1];
      FR_UNROLL for (int c = 0; c < 3; ++c) taps.read(found, c, 0, match[c]);
      if (band.n == at.n * bands) best[0] = broadcast<V>(-INFINITY);
      const auto wins = match[0][0] > best[0];
      FR_UNROLL for (int c = 0; c < 3; ++c) best[c] = wins ? match[c][0] : best[c];
    }
    at.put(out, 0, best[1]), at.put(out, 1, best[2]);
  }
};

// in: images, features, usable. out: the padded features, which are 2 * kApart wider than a
// multiple of kAtOnce; the bands' matches; flow. integers: stride. reals: the colour's weight.
inline void match(const FrStages& args) {
  const Planes images(args.in[0]), padded(args.out[0]), found(args.out[1]), out(args.out[2]);
  const int stride = int(args.integers[0]), bands = found.samples / out.samples;
  run_stages(args, padded, [&](auto& stages) {
    const Planes copy = stages.scratch(kDirections + 1);
    stages.add(Pad{Planes(args.in[1]), copy});
    stages.add(Lengths<kApart>{copy, padded});
  });
  const MatchBand stage{images, padded, Planes(args.in[2]),  found,
                        stride, bands,  float(args.reals[0])};
  const int64_t cost = int64_t{72} * out.height * out.width / bands;
  run_stages(args, found, [&](auto& stages) { stages.add(stage); }, cost);
  run_stages(args, out, [&](auto& stages) { stages.add(BestBand{found, out, stride, bands}); });
}

}  // namespace fr::objects
