// Attention straight from packed columns, with the softmax in float32. Q, K and V may be one tensor.
// An item is one head for one row of query tiles. All sizes are in tiles: a head is HEAD wide, and a batch entry has
// QUERIES rows of queries and KEYS rows of keys. MASK may be absent; with MASK_IS_ROW its one row serves all queries.

constexpr uint32_t HEADS = COLUMNS / HEAD;

#if defined(READER)
void kernel_main() {
    cb_reserve_back(CB_ONES, 1);
    fill_words(get_write_ptr(CB_ONES), BYTES_ONES, BYTES_ONES == 4096 ? 0x3F800000 : 0x3F803F80);
    cb_push_back(CB_ONES, 1);
    FOR_EACH_ITEM(item) {
        const uint32_t row = item / HEADS, column = item % HEADS * HEAD, first_key = row / QUERIES * KEYS;
        READ(Q, row * Q_WIDTH + column, HEAD);
        for (uint32_t key = 0; key < KEYS; ++key) {
            READ(K, (first_key + key) * KV_WIDTH + K_START + column, HEAD);
#ifdef CB_MASK
            READ(MASK, (MASK_IS_ROW ? 0 : row % QUERIES * KEYS) + key, 1);
#endif
        }
        for (uint32_t c = 0; c < HEAD; ++c) {
            for (uint32_t key = 0; key < KEYS; ++key) READ(V, (first_key + key) * KV_WIDTH + K_START + COLUMNS + column + c, 1);
        }
    }
}

#elif defined(WRITER)
void kernel_main() {
    FOR_EACH_ITEM(item) {
        for (uint32_t c = 0; c < HEAD; ++c) write_result(item / HEADS, item % HEADS * HEAD + c);
    }
}

#else
void start_products(uint32_t left, uint32_t right, bool transpose) {
    reconfig_data_format(right, left);
    matmul_init(left, right, transpose);
}

void scale(uint32_t reg, uint32_t factor) {
    binop_with_scalar_tile_init();
    mul_unary_tile(reg, factor);
}

void find_scores() {
    cb_wait_front(CB_Q, HEAD);
    for (uint32_t key = 0; key < KEYS; ++key) {
        tile_regs_acquire();
        cb_wait_front(CB_K, HEAD);
        start_products(CB_Q, CB_K, true);
        for (uint32_t c = 0; c < HEAD; ++c) matmul_tiles(CB_Q, CB_K, c, c, 0);
        cb_pop_front(CB_K, HEAD);
        if (BYTES_Q == 4096) scale(0, SCORE_GAIN);  // makes up for what the matrix unit cuts off float32 operands
#ifdef CB_MASK
        take(CB_MASK, 1);
        if (MASK_IS_ROW) {
            OP(sfpu_add_bcast_row, 0, 1);
        } else {
            OP(add_binary_tile, 0, 1, 0);
        }
#endif
        finish(CB_SCORES);
    }
    cb_pop_front(CB_Q, HEAD);
}

// exp(score - the row's largest), not yet divided by their sum.
void find_weights() {
    cb_wait_front(CB_SCORES, KEYS);
    tile_regs_acquire();
    load(CB_SCORES, 0, 0);
    for (uint32_t key = 1; key < KEYS; ++key) {
        load(CB_SCORES, key, 1);
        OP(binary_max_tile, 0, 1, 0);
    }
    fold_rows<PoolType::MAX>(0);
    finish(CB_LARGEST);

    cb_wait_front(CB_LARGEST, 1);
    for (uint32_t key = 0; key < KEYS; ++key) {
        tile_regs_acquire();
        take(CB_SCORES, 0);
        load(CB_LARGEST, 0, 1);
        OP(sfpu_sub_bcast_col, 0, 1);
        OP(exp_tile, 0);
        finish(CB_WEIGHTS);
    }
    cb_pop_front(CB_LARGEST, 1);
}

// The sum of the weights is a product too, so that what the matrix unit cuts off them cancels.
void mix_values() {
    cb_wait_front(CB_WEIGHTS, KEYS);
    for (uint32_t c = 0; c < HEAD; ++c) {
        tile_regs_acquire();
        start_products(CB_WEIGHTS, CB_V, false);
        for (uint32_t key = 0; key < KEYS; ++key) {
            cb_wait_front(CB_V, 1);
            matmul_tiles(CB_WEIGHTS, CB_V, key, 0, 0);
            matmul_tiles(CB_WEIGHTS, CB_ONES, key, 0, 1);
            cb_pop_front(CB_V, 1);
        }
        OP(div_binary_tile, 0, 1, 0);
        if (BYTES_V == 4096) scale(0, VALUE_GAIN);
        emit();
    }
    cb_pop_front(CB_WEIGHTS, KEYS);
}

void kernel_main() {
    compute_kernel_hw_startup<SrcOrder::Reverse>(CB_Q, CB_K, CB_SCORES);
    cb_wait_front(CB_ONES, 1);
    FOR_EACH_ITEM(item) {
        find_scores();
        find_weights();
        mix_values();
    }
}
#endif
