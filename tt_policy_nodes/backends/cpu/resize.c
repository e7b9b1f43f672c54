// OpenCV's INTER_AREA for shrinking RGB bytes, with the same float32 operations in the same order.
#include <stdint.h>
#include <string.h>

#pragma GCC optimize("fp-contract=off")  // a fused multiply-add would round differently

// Red, green and blue, and a spare lane that the next pixel overwrites.
typedef float pixel __attribute__((vector_size(16), aligned(4), may_alias));

// Output i of an axis is the sum of `taps` inputs from `starts[i]` on, times row i of `weights`.
typedef struct {
    const int32_t* starts;
    const float* weights;
    long inputs, outputs, taps;
} Axis;

__attribute__((always_inline))
static inline void sum_taps(const Axis* across, const float* row, float* out, long taps) {
    const int32_t* starts = across->starts;
    const float* weights = across->weights;
    for (long x = 0, count = across->outputs; x < count; ++x, weights += taps) {
        const float* first = row + 3 * starts[x];
        pixel sum = *(pixel*)first * weights[0];
#pragma GCC unroll 4
        for (long tap = 1; tap < taps; ++tap) sum += *(pixel*)(first + 3 * tap) * weights[tap];
        *(pixel*)(out + 3 * x) = sum;
    }
}

static void shrink_row(const Axis* across, const uint8_t* bytes, float* out) {
    const long length = 3 * across->inputs, spare = 3 * across->taps + 1;
    float row[length + spare];
#pragma omp simd
    for (long i = 0; i < length; ++i) row[i] = bytes[i];
    memset(row + length, 0, spare * sizeof(float));
    // The usual numbers of taps are constants, so that their loops unroll.
    if (across->taps == 3) sum_taps(across, row, out, 3);
    else if (across->taps == 4) sum_taps(across, row, out, 4);
    else sum_taps(across, row, out, across->taps);
}

void shrink(const Axis* down, const Axis* across, const uint8_t* image, uint8_t* out) {
    const long length = 3 * across->outputs;
    float row[length + 1], sums[length];
    for (long y = 0, shrunk = -1; y < down->outputs; ++y) {
        memset(sums, 0, sizeof sums);
        for (long tap = 0; tap < down->taps; ++tap) {
            const float weight = down->weights[y * down->taps + tap];
            const long source = down->starts[y] + tap;
            if (weight == 0) continue;
            if (source != shrunk) shrink_row(across, image + (shrunk = source) * 3 * across->inputs, row);
#pragma omp simd
            for (long i = 0; i < length; ++i) sums[i] += weight * row[i];
        }
#pragma omp simd
        for (long i = 0; i < length; ++i) {
            const int level = (sums[i] + 0x1.8p23f) - 0x1.8p23f;  // rounded, with ties to even
            out[y * length + i] = level > 255 ? 255 : level;
        }
    }
}
