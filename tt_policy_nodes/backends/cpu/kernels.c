// The planner's float32 kernels: product, add with norm, attention, and the mixer. Matrices are row-major.
// They are written in GCC's vector types, and compiled for the CPU that runs them.
// One thread computes each value in a fixed order, so results do not depend on the number of threads.
#include <math.h>
#include <stdlib.h>
#include <string.h>

// A tile of TILE_ROWS by TILE_VECTORS sums stays in registers.
#if defined(__AVX512F__)
enum { LANES = 16, TILE_VECTORS = 4 };
#elif defined(__AVX__)
enum { LANES = 8, TILE_VECTORS = 2 };
#elif defined(__aarch64__)
enum { LANES = 4, TILE_VECTORS = 4 };
#else
enum { LANES = 4, TILE_VECTORS = 2 };
#endif
enum { TILE_ROWS = 6, BLOCK_ROWS = 20 * TILE_ROWS, PANEL = LANES * TILE_VECTORS, CACHE_LINE = 16 };
enum { PARALLEL_PRODUCT = 1 << 17, PARALLEL_NORM = 1 << 14 };  // less work is done before a second thread would start
enum { NONE, GELU, GELU_TANH };

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define AT(pointer) (*(floats*)(pointer))

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int ints __attribute__((vector_size(4 * LANES)));

int panel_width(void) { return PANEL; }

INLINE floats choose(ints condition, floats yes, floats no) {
    return (floats)((condition & (ints)yes) | (~condition & (ints)no));
}

// e^x for x up to 0, as 2^n e^r with a Taylor series in r. Tiny results become 0, since denormal numbers are slow.
INLINE floats exponential(floats x) {
    const float rounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
    floats shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    floats r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, the first of them exact
    floats tail = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)));
    floats series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * tail)));
    return choose(x < -60.f, (floats){0}, series * (floats)(((ints)shifted + 127) << 23));
}

// Both GELUs are x times a symmetric step. NaN stays NaN, so a fault cannot hide.
INLINE floats activated(floats x, int activation) {
    if (activation == NONE) return x;
    floats size = choose(x < 0, -x, x), step;  // the step's value at -size
    if (activation == GELU) {                  // Abramowitz and Stegun, 7.1.26
        floats t = 1 / (1 + 0.3275911f * 0.70710678f * size);
        floats tail = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
        floats sum = t * (0.254829592f + t * (-0.284496736f + t * tail));
        step = 0.5f * sum * exponential(-0.5f * x * x);
    } else {
        floats odds = exponential(-1.59576912f * size * (1 + 0.044715f * x * x));
        step = odds / (1 + odds);
    }
    return x * choose(x < 0, step, 1 - step);
}

// Some rows of `x` times one panel, which is `depth` rows of PANEL values.
typedef struct {
    const float *x, *panel, *bias;  // the bias may be null
    float* out;
    long x_stride, panel_stride, out_stride, rows, depth, columns;
    int activation;
} Product;

// `ahead` is memory to fetch meanwhile, a cache line for each step.
INLINE void sum_tile(const Product* p, long row, int rows, int vectors, const float* ahead,
                     floats out[][TILE_VECTORS]) {
    floats sums[TILE_ROWS][TILE_VECTORS] = {0};
    const float *x = p->x + row * p->x_stride, *weights = p->panel;
    for (long k = 0; k < p->depth; ++k, weights += p->panel_stride) {
        __builtin_prefetch(ahead + k * CACHE_LINE, 0, 2);
        UNROLLED for (int r = 0; r < rows; ++r) {
            UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] += x[r * p->x_stride + k] * AT(weights + v * LANES);
        }
    }
    UNROLLED for (int r = 0; r < rows; ++r) {
        UNROLLED for (int v = 0; v < vectors; ++v) out[r][v] = sums[r][v];
    }
}

static void multiply(const Product* p) {
    floats sums[TILE_ROWS][TILE_VECTORS];
    for (long row = 0; row < p->rows; row += TILE_ROWS) {
        // The solver's weights do not fit in a core's cache, so the first tiles fetch the next panel between them.
        long share = MIN(row / TILE_ROWS, PANEL / CACHE_LINE - 1), rows = MIN(TILE_ROWS, p->rows - row);
        const float* ahead = p->panel + p->depth * (PANEL + share * CACHE_LINE);
        // Sizes that the compiler knows keep the sums in registers.
#define TILE(count)                                                                         \
    case count:                                                                             \
        if (p->columns <= PANEL / 2) sum_tile(p, row, count, TILE_VECTORS / 2, ahead, sums); \
        else sum_tile(p, row, count, TILE_VECTORS, ahead, sums);                            \
        break;
        switch (rows) { TILE(1) TILE(2) TILE(3) TILE(4) TILE(5) TILE(6) }
        for (long r = 0; r < rows; ++r) {
            float* out = p->out + (row + r) * p->out_stride;
            for (long column = 0; column < p->columns; column += LANES) {
                floats y = sums[r][column / LANES];
                if (p->bias) y += AT(p->bias + column);
                y = activated(y, p->activation);
                if (column + LANES <= p->columns) AT(out + column) = y;
                else for (long lane = 0; column + lane < p->columns; ++lane) out[column + lane] = y[lane];
            }
        }
    }
}

// activation(x @ weight.T + bias). `panels` is [outputs / PANEL, inputs, PANEL], and the bias is padded like it.
typedef struct {
    const float *panels, *bias;
    long inputs, outputs, activation;
} Linear;

static void multiply_panel(const Linear* layer, const float* x, float* out, long rows, long column) {
    multiply(&(Product){
        .x = x, .x_stride = layer->inputs, .rows = rows, .depth = layer->inputs,
        .panel = layer->panels + column * layer->inputs, .panel_stride = PANEL, .bias = layer->bias + column,
        .out = out + column, .out_stride = layer->outputs, .columns = MIN(PANEL, layer->outputs - column),
        .activation = layer->activation});
}

void linear(const Linear* layer, const float* x, float* out, long rows) {
    const long inputs = layer->inputs, outputs = layer->outputs;
#pragma omp parallel for collapse(2) schedule(static) if (rows * inputs * outputs > PARALLEL_PRODUCT)
    for (long row = 0; row < rows; row += BLOCK_ROWS) {
        for (long column = 0; column < outputs; column += PANEL) {
            multiply_panel(layer, x + row * inputs, out + row * outputs, MIN(BLOCK_ROWS, rows - row), column);
        }
    }
}

INLINE float sum_of(floats x) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int lane = 0; lane < LANES; ++lane) sum += x[lane];
    return sum;
}

typedef struct {
    const float *gain, *bias;
    long width;  // a multiple of LANES
    float epsilon;
} Norm;

// total = x + update * gate, and out is its LayerNorm. The gate may be null, and so may the update with the total.
INLINE void add_norm_row(const Norm* norm, const float* x, const float* update, const float* gate,
                         float* total, float* out) {
    const float* row = update ? total : x;
    const long width = norm->width;
    floats sums = {0}, squares = {0};
    for (long i = 0; i < width; i += LANES) {
        if (gate) AT(total + i) = AT(x + i) + AT(update + i) * AT(gate + i);
        else if (update) AT(total + i) = AT(x + i) + AT(update + i);
        sums += AT(row + i);
    }
    const float mean = sum_of(sums) / width;
    for (long i = 0; i < width; i += LANES) squares += (AT(row + i) - mean) * (AT(row + i) - mean);
    const float scale = 1 / sqrtf(sum_of(squares) / width + norm->epsilon);
    for (long i = 0; i < width; i += LANES) {
        AT(out + i) = (AT(row + i) - mean) * scale * AT(norm->gain + i) + AT(norm->bias + i);
    }
}

void add_norm(const Norm* norm, const float* x, const float* update, const float* gate,
              float* total, float* out, long rows) {
#pragma omp parallel for schedule(static) if (rows * norm->width > PARALLEL_NORM)
    for (long at = 0; at < rows * norm->width; at += norm->width) {
        add_norm_row(norm, x + at, update ? update + at : NULL, gate, update ? total + at : NULL, out + at);
    }
}

static void add_norm_in_place(const Norm* norm, float* stream, const float* update, float* out, long size) {
    for (long i = 0; i < size; i += norm->width) add_norm_row(norm, stream + i, update + i, NULL, stream + i, out + i);
}

// The token MLP's weights stand on the left, as [weight | bias], so that no matrix has to be transposed.
typedef struct {
    const Norm *norm1, *norm2;
    const float *tokens1, *tokens2;
    const Linear *channels1, *channels2;
} MixerBlock;

// `x` has a row of ones below its tokens, for the bias.
static void mix_tokens(const float* weights, const float* x, float* out, long tokens, long width, int activation) {
    for (long column = 0; column < width; column += PANEL) {
        multiply(&(Product){
            .x = weights, .x_stride = tokens + 1, .rows = tokens, .depth = tokens + 1,
            .panel = x + column, .panel_stride = width,
            .out = out + column, .out_stride = width, .columns = PANEL, .activation = activation});
    }
}

// Each group of `tokens` rows goes through all blocks while it is in one core's cache, and `out` gets its mean row.
// The width is a multiple of PANEL, and no MLP changes a size.
void mixer(const MixerBlock* blocks, long count, const float* x, float* out, long groups, long tokens) {
    const long width = blocks->norm1->width, size = tokens * width;
#pragma omp parallel for schedule(dynamic)
    for (long group = 0; group < groups; ++group) {
        _Alignas(64) float stream[size], update[size], normed[size + width], hidden[size + width];
        memcpy(stream, x + group * size, sizeof stream);
        memset(update, 0, sizeof update);
        for (long i = size; i < size + width; ++i) normed[i] = hidden[i] = 1;
        for (const MixerBlock* block = blocks; block < blocks + count; ++block) {
            add_norm_in_place(block->norm1, stream, update, normed, size);
            mix_tokens(block->tokens1, normed, hidden, tokens, width, GELU);
            mix_tokens(block->tokens2, hidden, update, tokens, width, NONE);
            add_norm_in_place(block->norm2, stream, update, normed, size);
            for (long i = 0; i < width; i += PANEL) multiply_panel(block->channels1, normed, hidden, tokens, i);
            for (long i = 0; i < width; i += PANEL) multiply_panel(block->channels2, hidden, update, tokens, i);
        }
        for (long column = 0; column < width; column += LANES) {
            floats sum = {0};
            for (long i = column; i < size; i += width) sum += AT(stream + i) + AT(update + i);
            AT(out + group * width + column) = sum / (float)tokens;
        }
    }
}

static void softmax(float* scores, long length) {
    floats peaks = AT(scores), sums = {0};
    for (long i = 0; i < length; i += LANES) peaks = choose(AT(scores + i) > peaks, AT(scores + i), peaks);
    float peak = peaks[0];
    for (int lane = 1; lane < LANES; ++lane) peak = peaks[lane] > peak ? peaks[lane] : peak;
    for (long i = 0; i < length; i += LANES) sums += AT(scores + i) = exponential(AT(scores + i) - peak);
    float scale = 1 / sum_of(sums);
    for (long i = 0; i < length; i += LANES) AT(scores + i) *= scale;
}

// Attention within each batch entry, straight from packed columns. The mask is one row, or null.
// Gives 0 if memory ran out.
int attention(const float* q, const float* k, const float* v, const float* mask, float* out,
              long q_stride, long kv_stride, long batch, long queries, long keys, long heads, long size) {
    const long length = (keys + PANEL - 1) / PANEL * PANEL, padded_size = (size + PANEL - 1) / PANEL * PANEL;
    int has_memory = 1;
#pragma omp parallel reduction(& : has_memory) if (batch * queries * keys * heads * size > PARALLEL_PRODUCT / 4)
    {
        const long values = length * (size + padded_size + 1 + TILE_ROWS);
        float *key_panels = aligned_alloc(sizeof(floats), values * sizeof(float));
        float *value_panels = key_panels + length * size, *bias = value_panels + length * padded_size;
        float *scores = bias + length;
        if ((has_memory = key_panels != NULL)) {
            memset(key_panels, 0, length * (size + padded_size) * sizeof(float));
            for (long key = 0; key < length; ++key) bias[key] = key >= keys ? -INFINITY : mask ? mask[key] : 0;
        }
#pragma omp for schedule(static) nowait
        for (long item = 0; item < batch * heads; ++item) {
            if (!has_memory) continue;
            const long entry = item / heads, head = item % heads * size;
            for (long key = 0; key < keys; ++key) {
                const long at = (entry * keys + key) * kv_stride + head;
                for (long i = 0; i < size; ++i) key_panels[(key / PANEL * size + i) * PANEL + key % PANEL] = k[at + i];
                for (long i = 0; i < size; i += PANEL) {
                    memcpy(value_panels + i * keys + key * PANEL, v + at + i, MIN(PANEL, size - i) * sizeof(float));
                }
            }
            for (long row = entry * queries, end = row + queries; row < end; row += TILE_ROWS) {
                const long rows = MIN(TILE_ROWS, end - row);
                for (long key = 0; key < length; key += PANEL) {
                    multiply(&(Product){
                        .x = q + row * q_stride + head, .x_stride = q_stride, .rows = rows, .depth = size,
                        .panel = key_panels + key * size, .panel_stride = PANEL, .bias = bias + key, .columns = PANEL,
                        .out = scores + key, .out_stride = length});
                }
                for (long r = 0; r < rows; ++r) softmax(scores + r * length, length);
                for (long i = 0; i < size; i += PANEL) {
                    multiply(&(Product){
                        .x = scores, .x_stride = length, .rows = rows, .depth = keys,
                        .panel = value_panels + i * keys, .panel_stride = PANEL, .columns = MIN(PANEL, size - i),
                        .out = out + row * heads * size + head + i, .out_stride = heads * size});
                }
            }
        }
        free(key_panels);
    }
    return has_memory;
}
