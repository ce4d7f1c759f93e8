// The C ABI that every library of kernels implements. Nothing here knows of torch or Python.
//
// Every field is 8 bytes wide, so a caller packs a struct as its fields in order. The caller
// validates shapes, allocates every result, and passes no empty tensor. A kernel returns NULL, or
// a message in static storage.
#ifndef FLOWRECON_H
#define FLOWRECON_H

#include <stdint.h>

#define FR_ABI_VERSION 5
#define FR_MAX_WINDOW 15
#define FR_MAX_LEVELS 8
// For CUDA, a sum of the fused step has a slot for each tile of this size. No kernel's is smaller.
#define FR_SLOT_HEIGHT 32
#define FR_SLOT_WIDTH 26

enum { FR_FLOAT32, FR_FLOAT64, FR_FLOAT16, FR_BFLOAT16, FR_BOOL, FR_INT64 };
enum { FR_REFLECT, FR_ZEROS, FR_VALID };

typedef struct {
  int64_t device;  // CUDA
  void* stream;
  int64_t threads;  // CPU: borrowed through the first of these two that is not NULL
  int32_t (*parallel_for)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*);
  void (*gomp_parallel)(void (*)(void*), void*, unsigned, unsigned);
} FrContext;

// (N, C, H, W), with strides in elements. Missing trailing dimensions have size 1 and stride 0.
typedef struct {
  void* data;  // NULL: the tensor is absent
  int64_t dtype;
  int64_t size[4];
  int64_t stride[4];
} FrTensor;

enum { FR_BILINEAR, FR_NEAREST, FR_BICUBIC };
enum { FR_PAD_BORDER, FR_PAD_ZEROS, FR_PAD_REFLECTION };
enum {
  FR_FOR_WARP,
  FR_FOR_UNSCATTER,  // a bilinear gather with zeros: weigh as scatter does; 0 for a NaN flow
  FR_FOR_SAMPLE,     // every vector starts at pixel (0, 0), so the flow holds positions
};

// gather:        out = source, sampled where the flow points
// flow_gradient: out = the gradient of sum(grad * gather) with respect to the flow
// scatter:       out = the adjoint of gather, applied to source; contiguous float32 or float64
// One plane of the sampled image spans fewer than 2^31 elements. The flow is float64 only if the
// source is.
typedef struct {
  FrContext context;
  FrTensor source, flow, offset, grad, out;
  int64_t mode, padding, purpose;
} FrWarp;

// out = source, resized bilinearly; or the adjoint of resizing out to the size of source. The
// first two channels are multiplied by their gain.
typedef struct {
  FrContext context;
  FrTensor source, out;
  int64_t adjoint;
  double gain[2];
} FrResize;

// The same without gains, under a filter as wide as the step: a triangle, or else a box.
typedef struct {
  FrContext context;
  FrTensor source, out;
  int64_t triangle, adjoint;
} FrShrink;

// Convex upsampling. Without grad, writes out. With it, writes grad_logits if that is present, and
// grad_flow if that and its scratch are: shares, (N, 18, h, w) in the type of the computation.
typedef struct {
  FrContext context;
  FrTensor flow, logits, grad;
  FrTensor out, shares, grad_flow, grad_logits;
  int64_t factor;
} FrUpsample;

// Without grad, writes weight (the mask's sum for each sample) and either map or total. With
// grad, the gradient of that map or total, writes those of grad_x and grad_y that are present.
// A CPU kernel can also do both in one pass: given total and a gradient to write, grad is 1.
// For CUDA, the mask is float64 only if x or y is.
typedef struct {
  FrContext context;
  FrTensor x, y, mask, grad;
  FrTensor map, total, weight;
  FrTensor partials;  // CUDA scratch: (N, blocks, 2)
  FrTensor grad_x, grad_y;
} FrLoss;

// (z^2 + eps^2)^exponent if squared, and otherwise (|z| + eps)^exponent.
typedef struct {
  int64_t squared;
  double eps, exponent;
} FrPenalty;

typedef struct {
  FrLoss loss;  // y may be absent
  int64_t rim;
  FrPenalty penalty;
} FrPhotometric;

typedef struct {
  FrLoss loss;  // x is the flow; y is the image, which may be absent and gets no gradient
  int64_t order, gaussian, last_edge, per_stencil;
  FrPenalty penalty;
  double edge;
} FrSmoothness;

typedef struct {
  FrLoss loss;  // the mask has the map's size
  int64_t window, padding, luminance, as_loss;
  double data_range;
  double taps[FR_MAX_WINDOW];  // symmetric
} FrSsim;

typedef struct {
  FrLoss loss;  // the mask has the map's size
  int64_t window, padding;
  double data_range, eps;  // eps is in squared ranges
} FrNcc;

// Without grad, writes out. With it, writes those of grad_x and grad_y that are present.
typedef struct {
  FrContext context;
  FrTensor x, y, grad;
  FrTensor out, grad_x, grad_y;
} FrPair;

typedef struct {
  FrPair pair;
  int64_t radius;
} FrCensus;

typedef struct {
  FrPair pair;
  int64_t patch[2], dilation[2], mean;
} FrCorrelation;

// Without grad, writes the image's vectors at a length of 1. With it, writes the image's gradient.
typedef struct {
  FrContext context;
  FrTensor image, grad, out;
  double shortest;
} FrUnitLength;

typedef struct {
  FrContext context;
  FrTensor source, out;
  int64_t radius, adjoint;
} FrLocalMean;

// The table is contiguous (N, rows, channels rounded up to 16), in float32 or float64. It has a row
// for each pixel: of a, over the root of its channels, and then of each level of b. The adjoint
// reads the table, and writes a and b.
typedef struct {
  FrContext context;
  FrTensor a, b, table;
  int64_t levels, adjoint;
} FrFeatureTable;

// Without grad, writes the costs to out. With it, either writes each level's share of the flow's
// gradient to out, as (N, 2 * levels, H, W), or adds the table's gradient to total. All have the
// table's dtype, and only flow and grad may have any strides.
typedef struct {
  FrContext context;
  FrTensor flow, table, grad;
  FrTensor out, total;
  FrTensor windows, places;  // CUDA scratch, for total
  int64_t levels, radius;
  int64_t repeatable;  // CUDA: use no atomics
} FrLookup;

// Several smaller copies of a clip, whose plane c * channel_step + t * time_step is channel c of
// frame t. In each out that is present it is plane c * length + t. A pixel there is the mean of the
// central taps by taps of a block of stride by stride; of each channel, or of their grey.
typedef struct {
  FrContext context;
  FrTensor source, out[FR_MAX_LEVELS];  // all float32 or all float64
  int64_t length, channel_step, time_step;
  struct {
    int64_t stride, taps, grey;  // a stride divides both sides, and each larger stride
  } levels[FR_MAX_LEVELS];
} FrPyramid;

// For the kernels that are chains of stages. Each one's header in common/ says what it takes. The
// tensors are contiguous float32, and only CUDA has scratch.
typedef struct {
  FrContext context;
  FrTensor in[6], out[3], scratch;
  int64_t integers[10];
  double reals[10];
} FrStages;

// The fused step. Its kernels take any number of records, which are views or columns: a context,
// the tensors that are present in each record in turn, and then FrNumbers. The floating tensors of
// a call are all float32 or all float64, and one sample of each spans fewer than 2^31 elements.
typedef struct {
  const int64_t* integers;  // for each record, a bit for each tensor that is present, and its own
  int64_t integer_count;
  const double* reals;
  int64_t real_count;
} FrNumbers;

enum { FR_NO_OCCLUSION, FR_BY_RANGE, FR_BY_CONSISTENCY };
// The sums of a view. FR_PIXELWISE is census or photometric, and FR_OCCLUDED a penalty on 1 - mask.
enum { FR_PIXELWISE, FR_SSIM, FR_SMOOTHNESS, FR_CONSISTENCY, FR_OCCLUDED, FR_MASK };
// The first four give their flow a gradient. It gets a fifth from the opposite view's consistency.
enum { FR_FROM_OPPOSITE = FR_OCCLUDED, FR_GRADIENTS };

// One flow with what it is scored on. A kernel is given only the tensors that it touches.
typedef struct {
  FrTensor sums;     // contiguous (N, slots, 2): partial totals and weights, of all views
  FrTensor factors;  // (N, columns): the gradients of the totals; present in a backward pass
  FrTensor flow, opposite, source, target, offset;
  FrTensor image;        // whose edges relax the smoothness
  FrTensor valid, step;  // a factor of the mask; and the one int64 that `start` is compared with
  FrTensor shared_mask;  // another view's mask, which is subsampled in place of making one
  FrTensor mask;         // a CPU keeps it only if it is present
  // CPU: the gradient of each sum. In scoring, the last is the opposite flow's, and contiguous.
  // CUDA: the flow's gradient to write, and an earlier one to add to it. For the consistency
  // kernel they are those of the flow and of the opposite flow, and it adds to both.
  FrTensor gradients[FR_GRADIENTS];
  // CUDA: the range map; the two images, with the mask applied under mask_images; the mask times
  // the slope of the census' penalty; and the gradient of the first of those images.
  FrTensor range_map, warped, masked, slope, grad_warped;
} FrViewTensors;

typedef struct {
  int64_t occlusion, start, in_frame, opposite_zeros;
  int64_t margin, frame[2];  // in pixels of the frames, whose height and width follow
  int64_t zeros, mask_images;
  int64_t radius;           // FR_PIXELWISE is a census of one channel, or at radius 0 photometric
  int64_t window, padding;  // of FR_SSIM, which no view has beside a census
  int64_t order, gaussian, last_edge, per_stencil;
  int64_t diagonals;              // only with order 2, and without an image or per_stencil
  int64_t squared[FR_MASK];       // of each sum's penalty
  int64_t blocks;                 // the slots of each sum
  int64_t slots[FR_MASK + 1];     // the first of them, or -1 for a sum to leave out
  int64_t columns[FR_GRADIENTS];  // in factors
} FrViewIntegers;

typedef struct {
  double gain[2];    // takes flow and opposite to pixels, for all but the smoothness
  double threshold;  // 0: none
  double relative_miss, absolute_miss;
  double eps[FR_MASK], exponent[FR_MASK];
  double edge;
  double taps[FR_MAX_WINDOW];
} FrViewReals;

// A column of a report, from a run of slots. Without grad, writes total and weight at `index`.
// With it, writes the gradient of the slots' totals to factors, at `column`.
typedef struct {
  FrTensor sums, grad, total, weight, factors;
} FrColumnTensors;

typedef struct {
  int64_t index, column;
  int64_t first, count;
  int64_t weight_first, weight_count, weight_side;  // side 0 reads the totals of those slots
  int64_t per_sample;  // divide by the weight, and leave 1 in its place
} FrColumnIntegers;

typedef struct {
  double scale, bias, divisor;       // total = (sum + bias) * scale / divisor
  double weight_scale, weight_bias;  // weight = sum * weight_scale + weight_bias
} FrColumnReals;

#ifdef __cplusplus
#define FR_API extern "C" __attribute__((visibility("default")))
#else
#define FR_API
#endif

FR_API int flowrecon_abi_version(void);
// Why this library cannot run on this machine, or NULL.
FR_API const char* flowrecon_probe(void);

// `size` is the size of the struct as the caller packed it.
FR_API const char* flowrecon_gather(const FrWarp* args, int size);
FR_API const char* flowrecon_flow_gradient(const FrWarp* args, int size);
FR_API const char* flowrecon_scatter(const FrWarp* args, int size);
FR_API const char* flowrecon_resize(const FrResize* args, int size);
FR_API const char* flowrecon_shrink(const FrShrink* args, int size);
FR_API const char* flowrecon_band_pass(const FrStages* args, int size);
FR_API const char* flowrecon_bends(const FrStages* args, int size);
FR_API const char* flowrecon_misfit(const FrStages* args, int size);
FR_API const char* flowrecon_normal_equations(const FrStages* args, int size);
FR_API const char* flowrecon_spline(const FrStages* args, int size);
FR_API const char* flowrecon_thin_plate(const FrStages* args, int size);
FR_API const char* flowrecon_upsample(const FrUpsample* args, int size);
FR_API const char* flowrecon_measures(const FrStages* args, int size);
FR_API const char* flowrecon_photometric(const FrPhotometric* args, int size);
FR_API const char* flowrecon_smoothness(const FrSmoothness* args, int size);
FR_API const char* flowrecon_ssim(const FrSsim* args, int size);
FR_API const char* flowrecon_ncc(const FrNcc* args, int size);
FR_API const char* flowrecon_residuals(const FrStages* args, int size);
FR_API const char* flowrecon_light(const FrStages* args, int size);
FR_API const char* flowrecon_cell_errors(const FrStages* args, int size);
FR_API const char* flowrecon_pixel_errors(const FrStages* args, int size);
FR_API const char* flowrecon_round_trips(const FrStages* args, int size);
FR_API const char* flowrecon_fill_hidden(const FrStages* args, int size);
FR_API const char* flowrecon_background(const FrStages* args, int size);
FR_API const char* flowrecon_evidence(const FrStages* args, int size);
FR_API const char* flowrecon_fall_back(const FrStages* args, int size);
FR_API const char* flowrecon_census(const FrCensus* args, int size);
FR_API const char* flowrecon_correlation(const FrCorrelation* args, int size);
FR_API const char* flowrecon_unit_length(const FrUnitLength* args, int size);
FR_API const char* flowrecon_local_mean(const FrLocalMean* args, int size);
FR_API const char* flowrecon_feature_table(const FrFeatureTable* args, int size);
FR_API const char* flowrecon_lookup(const FrLookup* args, int size);
FR_API const char* flowrecon_pyramid(const FrPyramid* args, int size);
FR_API const char* flowrecon_row_segments(const FrStages* args, int size);
FR_API const char* flowrecon_light_changes(const FrStages* args, int size);
FR_API const char* flowrecon_row_gains(const FrStages* args, int size);
FR_API const char* flowrecon_pattern_probes(const FrStages* args, int size);
FR_API const char* flowrecon_unshare_pattern(const FrStages* args, int size);
FR_API const char* flowrecon_stretch(const FrStages* args, int size);
FR_API const char* flowrecon_fit_grey(const FrStages* args, int size);
FR_API const char* flowrecon_fit_edges(const FrStages* args, int size);
FR_API const char* flowrecon_fit_describe(const FrStages* args, int size);
FR_API const char* flowrecon_fit_match(const FrStages* args, int size);
FR_API const char* flowrecon_fit_align(const FrStages* args, int size);
FR_API const char* flowrecon_fit_trust(const FrStages* args, int size);
FR_API const char* flowrecon_fit_planes(const FrStages* args, int size);
FR_API const char* flowrecon_fit_search(const FrStages* args, int size);
FR_API const char* flowrecon_fit_nearby(const FrStages* args, int size);
FR_API const char* flowrecon_fit_median(const FrStages* args, int size);
FR_API const char* flowrecon_fit_fill(const FrStages* args, int size);
FR_API const char* flowrecon_fit_refine(const FrStages* args, int size);

FR_API const char* flowrecon_columns(const FrContext* columns, int size);
// CPU: every sum and gradient of the views; and their gradients times the factors, added up in the
// first that is present.
FR_API const char* flowrecon_score_views(const FrContext* views, int size);
FR_API const char* flowrecon_combine_views(const FrContext* views, int size);
// CUDA, in the order of the forward pass. The last one finds the flow's gradient from the warp's.
FR_API const char* flowrecon_range_map_views(const FrContext* views, int size);
FR_API const char* flowrecon_warp_views(const FrContext* views, int size);
FR_API const char* flowrecon_census_views(const FrContext* views, int size);
FR_API const char* flowrecon_smooth_views(const FrContext* views, int size);
FR_API const char* flowrecon_consistency_views(const FrContext* views, int size);
FR_API const char* flowrecon_warp_backward_views(const FrContext* views, int size);

#endif
