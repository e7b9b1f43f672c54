// TOTAL = X + GATE * UPDATE and OUT = layer_norm(TOTAL) * GAIN + BIAS, all in float32. UPDATE and GATE may be absent.
//
// An item is BANDS bands of four whole rows, so that one row of tiles spreads over eight cores which share nothing.
// Its pieces, 16 columns each, are gathered one after another into TILES tiles. A vector of the vector unit then holds
// eight values of each row of one band. GATE, GAIN and BIAS come from the host gathered like an item of one band.

constexpr uint32_t PIECES = 2 * COLUMNS;

#if defined(READER) || defined(WRITER)
constexpr uint32_t FACE = 16, ROWS = 4 * BANDS, PIECES_IN_TILE = 16 / BANDS, OUT_WIDTH = SPLIT ? 3 * COLUMNS + 1 : COLUMNS;

// Where a piece of an item lies in a tensor that is `width` tiles wide.
template <uint32_t tile_bytes, typename Tensor>
uint64_t piece_at(const Tensor& tensor, uint32_t width, uint32_t item, uint32_t piece) {
    const uint32_t row = item * ROWS, face = row / FACE % 2 * 2 + piece % 2;
    return tensor.get_noc_addr(row / (2 * FACE) * width + piece / 2, (face * FACE + row % FACE) * (tile_bytes / 64));
}

template <uint32_t cb, uint32_t tile_bytes, typename Tensor>
void gather(const Tensor& tensor, uint32_t item) {
    constexpr uint32_t bytes = tile_bytes / PIECES_IN_TILE;
    cb_reserve_back(cb, TILES);
    for (uint32_t piece = 0; piece < PIECES; ++piece) {
        noc_async_read(piece_at<tile_bytes>(tensor, COLUMNS, item, piece), get_write_ptr(cb) + piece * bytes, bytes);
    }
    noc_async_read_barrier();
    cb_push_back(cb, TILES);
}

// Writes one gathered tile to the copies `first` to `last` of a matrix, which lie side by side in the tensor.
template <uint32_t cb, uint32_t tile_bytes, typename Tensor>
void scatter(const Tensor& tensor, uint32_t width, uint32_t item, uint32_t tile, uint32_t first, uint32_t last) {
    constexpr uint32_t bytes = tile_bytes / PIECES_IN_TILE;
    cb_wait_front(cb, 1);
    for (uint32_t copy = first; copy <= last; ++copy) {
        for (uint32_t i = 0, piece = tile * PIECES_IN_TILE; i < PIECES_IN_TILE && piece < PIECES; ++i, ++piece) {
            const uint64_t target = piece_at<tile_bytes>(tensor, width, item, copy * PIECES + piece);
            noc_async_write(get_read_ptr(cb) + i * bytes, target, bytes);
        }
    }
    noc_async_write_barrier();
    cb_pop_front(cb, 1);
}

#define GATHER(name, item) gather<CB_##name, BYTES_##name>(TENSOR(name), item)
#define SCATTER(name, ...) scatter<CB_##name, BYTES_##name>(TENSOR(name), __VA_ARGS__)

// The pieces are many and small, so the two cores that move data share both the reading and the writing.
#if defined(READER)
void prepare() {
#ifdef CB_GATE
    READ(GATE, 0, TILES);
#endif
    READ(GAIN, 0, TILES);
    READ(BIAS, 0, TILES);
}

void read(uint32_t item) { GATHER(X, item); }

void write(uint32_t item) {
#ifdef CB_UPDATE
    for (uint32_t tile = 0; tile < TILES; ++tile) SCATTER(TOTAL, COLUMNS, item, tile, 0, 0);
#endif
#if SPLIT
    for (uint32_t tile = 0; tile < TILES; ++tile) scatter<CB_LOW, BYTES_OUT>(TENSOR(OUT), OUT_WIDTH, item, tile, 2, 2);
#endif
}
#else
void prepare() {
#if SPLIT
    fill_words(get_write_ptr(CB_SCRATCH), BYTES_OUT / PIECES_IN_TILE, BFLOAT16_ONES);
#endif
}

void read(uint32_t item) {
#ifdef CB_UPDATE
    GATHER(UPDATE, item);
#endif
}

void write(uint32_t item) {
#if SPLIT
    for (uint32_t piece = 3 * PIECES; piece < 2 * OUT_WIDTH; ++piece) {
        const uint64_t target = piece_at<BYTES_OUT>(TENSOR(OUT), OUT_WIDTH, item, piece);
        noc_async_write(get_write_ptr(CB_SCRATCH), target, BYTES_OUT / PIECES_IN_TILE);
    }
#endif
    for (uint32_t tile = 0; tile < TILES; ++tile) SCATTER(OUT, OUT_WIDTH, item, tile, 0, SPLIT);
}
#endif

void kernel_main() {
    read(get_arg_val<uint32_t>(0));
    prepare();
    FOR_EACH_ITEM(item) {
        if (item + 1 < get_arg_val<uint32_t>(1)) read(item + 1);
        write(item);
    }
}

#elif defined(COMPUTE)
// The registers. The item is in the first TILES.
#ifdef CB_UPDATE
constexpr uint32_t RESULT = TILES;
#else
constexpr uint32_t RESULT = 0;
#endif
constexpr uint32_t FACTOR = 5, TERM = 6, STATISTICS = 7;
static_assert(RESULT + TILES <= FACTOR);

#ifdef TRISC_MATH
// Calls `use(v, g)` for each vector v of a band in a tile. The same columns of a gain are in its vector g.
template <typename Use>
sfpi_inline void for_each_vector(uint32_t tile, uint32_t band, Use use) {
    const uint32_t left = 2 * PIECES - tile * VECTORS, count = left < VECTORS ? left : VECTORS;
#pragma GCC unroll 8
    for (uint32_t g = 0; g < count; ++g) use(2 * (g / 2 * BANDS + band) + g % 2, g);
}

sfpi_inline vFloat row_mean(vFloat sums) { return fold_lanes(sums) * __builtin_bit_cast(float, uint32_t{INVERSE_WIDTH}); }

inline void add_update(uint32_t tile) {
    for (uint32_t band = 0; band < BANDS; ++band) {
        for_each_vector(tile, band, [&](uint32_t v, uint32_t g) __attribute__((always_inline)) {
            vFloat x = dst_reg[tile * VECTORS + v], update = dst_reg[TERM * VECTORS + v];
#ifdef CB_GATE
            update *= vFloat(dst_reg[FACTOR * VECTORS + g]);
#endif
            dst_reg[tile * VECTORS + v] = x + update;
        });
    }
}

// The mean, and one over the deviation from it.
inline void find_statistics() {
    for (uint32_t band = 0; band < BANDS; ++band) {
        vFloat sums = 0.0f;
#pragma GCC unroll 8
        for (uint32_t i = 0; i < 2 * PIECES; ++i) sums += vFloat(dst_reg[2 * (i / 2 * BANDS + band) + i % 2]);
        const vFloat mean = row_mean(sums);
        dst_reg[STATISTICS * VECTORS + 2 * band] = mean;
        sums = 0.0f;
#pragma GCC unroll 8
        for (uint32_t i = 0; i < 2 * PIECES; ++i) {
            const vFloat centred = vFloat(dst_reg[2 * (i / 2 * BANDS + band) + i % 2]) - mean;
            sums += centred * centred;
        }
        const vFloat variance = row_mean(sums) + __builtin_bit_cast(float, uint32_t{EPSILON});
        dst_reg[STATISTICS * VECTORS + 2 * band + 1] = ckernel::sfpu::_calculate_sqrt_body_<false, true>(variance);
    }
}

inline void normalise(uint32_t tile) {
    for (uint32_t band = 0; band < BANDS; ++band) {
        const vFloat mean = dst_reg[STATISTICS * VECTORS + 2 * band], scale = dst_reg[STATISTICS * VECTORS + 2 * band + 1];
        for_each_vector(tile, band, [&](uint32_t v, uint32_t g) __attribute__((always_inline)) {
            const vFloat x = dst_reg[tile * VECTORS + v], gain = dst_reg[FACTOR * VECTORS + g];
            dst_reg[(RESULT + tile) * VECTORS + v] = (x - mean) * scale * gain + vFloat(dst_reg[TERM * VECTORS + g]);
        });
    }
}
#endif

void kernel_main() {
    compute_kernel_hw_startup(CB_X, CB_OUT);
    FOR_EACH_ITEM(item) {
        tile_regs_acquire();
        for (uint32_t tile = 0; tile < TILES; ++tile) {
            take(CB_X, tile);
#ifdef CB_UPDATE
            take(CB_UPDATE, TERM);
#ifdef CB_GATE
            cb_wait_front(CB_GATE, TILES);
            load(CB_GATE, tile, FACTOR);
#endif
            ON_VECTORS(rsqrt_tile_init, add_update(tile));
#endif
        }
        ON_VECTORS(rsqrt_tile_init, find_statistics());
        cb_wait_front(CB_GAIN, TILES);
        cb_wait_front(CB_BIAS, TILES);
        for (uint32_t tile = 0; tile < TILES; ++tile) {
            load(CB_GAIN, tile, FACTOR);
            load(CB_BIAS, tile, TERM);
            ON_VECTORS(rsqrt_tile_init, normalise(tile));
        }
        hand_to_packer();
#ifdef CB_UPDATE
        for (uint32_t tile = 0; tile < TILES; ++tile) put(tile, CB_TOTAL);
#endif
        put_result(RESULT, TILES);
    }
}
#endif
