// Each tile of X as two tiles of OUT, a high and a low part. An item is one tile.
// The high parts of a row are small multiples of one step, so the matrix unit sums their products without rounding.

#if defined(READER)
void kernel_main() {
    FOR_EACH_ITEM(tile) READ(X, tile, 1);
}

#elif defined(WRITER)
void kernel_main() {
    FOR_EACH_ITEM(tile) {
        WRITE(OUT, 2 * tile);
        WRITE(OUT, 2 * tile + 1);
    }
}

#elif defined(COMPUTE)
#ifdef TRISC_MATH
// The step is near 1/128 of the sum of a row's magnitudes. That leaves usual values 5 bits, and none more than 8.
inline void split_rows() {
    for (uint32_t band = 0; band < 8; ++band) {
        const auto vector = [&](uint32_t i) { return band / 4 * 16 + band % 4 * 2 + i / 2 * 8 + i % 2; };
        vFloat sums = 0.0f;
#pragma GCC unroll 4
        for (uint32_t i = 0; i < 4; ++i) sums += sfpi::abs(vFloat(dst_reg[vector(i)]));
        const vFloat rounder = fold_lanes(sums) * rounder_for(1.0f / 128);
#pragma GCC unroll 4
        for (uint32_t i = 0; i < 4; ++i) split_vector(vector(i), VECTORS + vector(i), rounder);
    }
}
#endif

void kernel_main() {
    compute_kernel_hw_startup(CB_X, CB_OUT);
    FOR_EACH_ITEM(tile) {
        tile_regs_acquire();
        take(CB_X, 0);
        ON_VECTORS(add_binary_tile_init, split_rows());
        hand_to_packer();
        put_result(0, 2);
    }
}
#endif
