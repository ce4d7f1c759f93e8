// The system's headers, parsed once for each library. Ours would lose their warnings here.
#include <math.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <vector>

#ifdef __SSE2__
#include <immintrin.h>
#endif
