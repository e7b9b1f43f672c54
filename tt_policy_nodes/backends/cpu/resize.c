// Resizes RGB bytes across and then down. It is built once for each arithmetic, and rounds as its original does:
//   AREA         OpenCV's INTER_AREA, in float32
//   FLOAT        torch's antialiased resize of bytes / 255, in float32, truncated back to bytes
//   FIXED_POINT  torch's antialiased resize of bytes, which gives bytes again after each axis
#include <stdint.h>
#include <string.h>

#define INLINE __attribute__((always_inline)) static inline
#define AREA 1
#define FLOAT 2
#define FIXED_POINT 3

#if ARITHMETIC == FIXED_POINT
typedef int32_t number;
typedef int16_t factor;
#else
typedef float number, factor;
#endif
// Red, green and blue, and a spare lane that the next pixel overwrites.
typedef number pixel __attribute__((vector_size(16), aligned(4), may_alias));

// Output i of an axis is the sum of `counts[i]` inputs from `starts[i]` on, times row i of `weights`.
// The rows are padded with zeros to `taps`. In fixed point that is a multiple of 4, and they have `fraction_bits`.
typedef struct {
    const int32_t* starts;
    const factor* weights;
    long inputs, outputs, taps;
    const int32_t* counts;
    long fraction_bits;
} Axis;

// After the first tap, torch's build multiplies four at a time, and fuses only those left over with their addition.
INLINE int is_fused(const Axis* axis, long output, long tap) {
    return ARITHMETIC == FLOAT && tap > (axis->counts[output] - 1) / 4 * 4;
}

INLINE int to_level(number sum, int bits) {
    const int level = ARITHMETIC == AREA    ? (int)((sum + 0x1.8p23f) - 0x1.8p23f)  // rounded, with ties to even
                      : ARITHMETIC == FLOAT ? (int)(sum * 255)
                                            : ((int)sum + (1 << bits >> 1)) >> bits;
    return level < 0 ? 0 : level > 255 ? 255 : level;
}

#if ARITHMETIC == FIXED_POINT && defined(__AVX2__)
#include <immintrin.h>
typedef uint8_t sample;

// Four taps at a time: four reds, four greens and four blues, each as int16. An index of -1 picks a zero.
INLINE void sum_taps(const Axis across, const sample* row, number* out, long taps) {
    const __m256i by_colour = _mm256_setr_epi8(0, -1, 3, -1, 6, -1, 9, -1, 1, -1, 4, -1, 7, -1, 10, -1,
                                               2, -1, 5, -1, 8, -1, 11, -1, -1, -1, -1, -1, -1, -1, -1, -1);
#pragma GCC unroll 2
    for (long x = 0; x < across.outputs; ++x) {
        const sample* first = row + 3L * across.starts[x];
        __m256i sum = {0};
        for (long tap = 0; tap < taps; tap += 4) {
            const __m256i four = _mm256_broadcastsi128_si256(_mm_loadu_si128((void*)(first + 3 * tap)));
            const __m256i weights = _mm256_broadcastq_epi64(_mm_loadl_epi64((void*)(across.weights + x * taps + tap)));
            sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(four, by_colour), weights));
        }
        *(pixel*)(out + 3 * x) = (pixel)_mm_hadd_epi32(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
    }
}
#else
typedef number sample;

INLINE void sum_taps(const Axis across, const sample* row, number* out, long taps) {
    const factor* weights = across.weights;
    for (long x = 0; x < across.outputs; ++x, weights += taps) {
        const number* first = row + 3 * across.starts[x];
        pixel sum = *(pixel*)first * (number)weights[0];
#pragma GCC unroll 4
        for (long tap = 1; tap < taps; ++tap) {
            const pixel next = *(pixel*)(first + 3 * tap);
            if (!is_fused(&across, x, tap)) sum += next * (number)weights[tap];
            else for (int i = 0; i < 4; ++i) sum[i] = __builtin_fmaf(next[i], weights[tap], sum[i]);
        }
        *(pixel*)(out + 3 * x) = sum;
    }
}
#endif

static void resize_row(const Axis across, const uint8_t* restrict bytes, number* restrict out) {
    const long length = 3 * across.inputs, spare = 3 * across.taps + 4;  // the last taps read past the end
    sample row[length + spare];
    for (long i = 0; i < length; ++i) row[i] = ARITHMETIC == FLOAT ? (number)bytes[i] / 255 : bytes[i];
    memset(row + length, 0, spare * sizeof(sample));
    // The usual numbers of taps are constants, so that their loops unroll.
    if (across.taps == 3) sum_taps(across, row, out, 3);
    else if (across.taps == 4) sum_taps(across, row, out, 4);
    else if (across.taps == 8) sum_taps(across, row, out, 8);
    else if (across.taps == 12) sum_taps(across, row, out, 12);
    else if (across.taps == 16) sum_taps(across, row, out, 16);
    else sum_taps(across, row, out, across.taps);
    if (ARITHMETIC == FIXED_POINT)
        for (long i = 0; i < 3 * across.outputs; ++i) out[i] = to_level(out[i], across.fraction_bits);
}

// `ring` is room for the last `down->taps` resized rows, each with 16 spare numbers.
void resize(const Axis* down, const Axis* across, const uint8_t* image, number* ring, uint8_t* restrict out) {
    const long length = 3 * across->outputs;
    number sums[length] __attribute__((aligned(64)));
    for (long y = 0, resized = 0; y < down->outputs; ++y) {
        memset(sums, 0, sizeof sums);
        for (long tap = 0; tap < down->counts[y]; ++tap) {
            const long source = down->starts[y] + tap;
            const number weight = down->weights[y * down->taps + tap];
            number* row = ring + source % down->taps * (length + 16);
            if (source >= resized) resize_row(*across, image + source * 3 * across->inputs, row), resized = source + 1;
            if (!is_fused(down, y, tap)) for (long i = 0; i < length; ++i) sums[i] += weight * row[i];
            else for (long i = 0; i < length; ++i) sums[i] = __builtin_fmaf(weight, row[i], sums[i]);
        }
        for (long i = 0; i < length; ++i) out[y * length + i] = to_level(sums[i], down->fraction_bits);
    }
}
