// TOTAL = X + GATE * UPDATE and OUT = layer_norm(TOTAL) * GAIN + BIAS, all in float32. UPDATE and GATE may be absent.
// An item is SHARE tiles of one row. Its core reads the whole row for the statistics, so that short inputs still spread.

constexpr uint32_t PARTS = COLUMNS / SHARE;

#if defined(READER)
void kernel_main() {
    FOR_EACH_ITEM(item) {
        const uint32_t row = item / PARTS, first = item % PARTS * SHARE;
        READ(X, row * COLUMNS, COLUMNS);
#ifdef CB_UPDATE
        READ(UPDATE, row * COLUMNS, COLUMNS);
#endif
        if (PARTS > 1 || item == get_arg_val<uint32_t>(0)) {  // whole rows all use the same, which stay
#ifdef CB_GATE
            READ(GATE, 0, COLUMNS);
#endif
            READ(GAIN, first, SHARE);
            READ(BIAS, first, SHARE);
        }
    }
}

#elif defined(WRITER)
void kernel_main() {
    FOR_EACH_ITEM(item) {
        const uint32_t row = item / PARTS, first = item % PARTS * SHARE;
#ifdef CB_UPDATE
        for (uint32_t c = first; c < first + SHARE; ++c) WRITE(TOTAL, row * COLUMNS + c);
#endif
        for (uint32_t c = first; c < first + SHARE; ++c) write_result(row, c);
    }
}

#else
#ifdef CB_UPDATE
constexpr uint32_t ROW = CB_KEPT;

void add_update(uint32_t first) {
    for (uint32_t c = 0; c < COLUMNS; ++c) {
        tile_regs_acquire();
        take(CB_X, 0);
        take(CB_UPDATE, 1);
#ifdef CB_GATE
        cb_wait_front(CB_GATE, COLUMNS);
        load(CB_GATE, c, 2);
        OP(sfpu_mul_bcast_row, 1, 2);
#endif
        OP(add_binary_tile, 0, 1, 0);
        hand_to_packer();
        if (c >= first && c < first + SHARE) put(0, CB_TOTAL);
        put(0, CB_KEPT);
        tile_regs_release();
    }
#ifdef CB_GATE
    if (PARTS > 1) cb_pop_front(CB_GATE, COLUMNS);
#endif
}
#else
constexpr uint32_t ROW = CB_X;

void add_update(uint32_t) {}
#endif

void row_mean(uint32_t reg) {
    fold_rows<PoolType::SUM>(reg);
    binop_with_scalar_tile_init();
    mul_unary_tile(reg, INVERSE_WIDTH);
}

// The mean, and one over the deviation from it.
void find_statistics() {
    tile_regs_acquire();
    load(ROW, 0, 0);
    for (uint32_t c = 1; c < COLUMNS; ++c) {
        load(ROW, c, 2);
        OP(add_binary_tile, 0, 2, 0);
    }
    row_mean(0);
    OP(fill_tile, 1, 0.0f);
    for (uint32_t c = 0; c < COLUMNS; ++c) {
        load(ROW, c, 2);
        OP(sfpu_sub_bcast_col, 2, 0);
        OP(mul_binary_tile, 2, 2, 2);
        OP(add_binary_tile, 1, 2, 1);
    }
    row_mean(1);
    add_unary_tile(1, EPSILON);
    OP(rsqrt_tile, 1);
    hand_to_packer();
    put(0, CB_STATISTICS);
    put(1, CB_STATISTICS);
    tile_regs_release();
}

void kernel_main() {
    compute_kernel_hw_startup(CB_X, CB_STATISTICS);
    FOR_EACH_ITEM(item) {
        const uint32_t first = item % PARTS * SHARE;
        add_update(first);
        cb_wait_front(ROW, COLUMNS);
        find_statistics();
        cb_wait_front(CB_STATISTICS, 2);
        cb_wait_front(CB_GAIN, SHARE);
        cb_wait_front(CB_BIAS, SHARE);
        for (uint32_t c = 0; c < SHARE; ++c) {
            tile_regs_acquire();
            load(ROW, first + c, 0);
            load(CB_STATISTICS, 0, 1);
            OP(sfpu_sub_bcast_col, 0, 1);
            load(CB_STATISTICS, 1, 1);
            OP(sfpu_mul_bcast_col, 0, 1);
            load(CB_GAIN, c, 1);
            OP(sfpu_mul_bcast_row, 0, 1);
            load(CB_BIAS, c, 1);
            OP(sfpu_add_bcast_row, 0, 1);
            emit();
        }
        cb_pop_front(CB_STATISTICS, 2);
        cb_pop_front(ROW, COLUMNS);
        if (PARTS > 1) {
            cb_pop_front(CB_GAIN, SHARE);
            cb_pop_front(CB_BIAS, SHARE);
        }
    }
}
#endif
