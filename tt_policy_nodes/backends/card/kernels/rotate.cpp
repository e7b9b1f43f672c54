// RoPE on Q and K in place, in float32, after an RMS norm of each head if there are gains.
// Both are [entries, heads, ROWS, HEAD] in tiles. An item is one row of tiles of one head, and those of Q come first.

#if defined(READER)
void kernel_main() {
#ifdef CB_Q_GAIN
    READ(Q_GAIN, 0, HEAD);
    READ(K_GAIN, 0, HEAD);
#endif
    FOR_EACH_ITEM(item) {
        if (item < Q_ITEMS) {
            READ(Q, item * HEAD, HEAD);
        } else {
            READ(K, (item - Q_ITEMS) * HEAD, HEAD);
        }
        READ(COS, item % ROWS * HEAD, HEAD);
        READ(SIN, item % ROWS * HEAD, HEAD);
    }
}

#elif defined(WRITER)
void kernel_main() {
    FOR_EACH_ITEM(item) {
        for (uint32_t c = 0; c < HEAD; ++c) {
            if (item < Q_ITEMS) {
                write_tile<CB_OUT, BYTES_OUT>(TENSOR(Q), item * HEAD + c);
            } else {
                write_tile<CB_OUT, BYTES_OUT>(TENSOR(K), (item - Q_ITEMS) * HEAD + c);
            }
        }
    }
}

#elif defined(COMPUTE)
constexpr uint32_t A = HEAD, B = HEAD + 1, C = HEAD + 2;  // the registers after those of the head

#ifdef CB_Q_GAIN
void normalise(uint32_t gain) {
    for (uint32_t c = 0; c < HEAD; ++c) {
        OP(mul_binary_tile, c, c, c ? B : A);
        if (c) OP(add_binary_tile, A, B, A);
    }
    fold_rows<PoolType::SUM>(A);
    binop_with_scalar_tile_init();
    mul_unary_tile(A, INVERSE_WIDTH);
    add_unary_tile(A, EPSILON);
    OP(rsqrt_tile, A);
    cb_wait_front(gain, HEAD);
    for (uint32_t c = 0; c < HEAD; ++c) {
        OP(sfpu_mul_bcast_col, c, A);
        load(gain, c, B);
        OP(sfpu_mul_bcast_row, c, B);
    }
}
#endif

// Register `result` becomes register `reg` times a tile of `cb`.
void times(uint32_t reg, uint32_t cb, uint32_t index, uint32_t result) {
    load(cb, index, C);
    OP(mul_binary_tile, reg, C, result);
}

void kernel_main() {
    compute_kernel_hw_startup(CB_Q, CB_OUT);
    FOR_EACH_ITEM(item) {
        tile_regs_acquire();
        for (uint32_t c = 0; c < HEAD; ++c) take(item < Q_ITEMS ? CB_Q : CB_K, c);
#ifdef CB_Q_GAIN
        normalise(item < Q_ITEMS ? CB_Q_GAIN : CB_K_GAIN);
#endif
        cb_wait_front(CB_COS, HEAD);
        cb_wait_front(CB_SIN, HEAD);
        for (uint32_t first = 0, second = HEAD / 2; second < HEAD; ++first, ++second) {
            times(second, CB_SIN, first, A);
            times(first, CB_SIN, second, B);
            times(first, CB_COS, first, first);
            times(second, CB_COS, second, second);
            OP(sub_binary_tile, first, A, first);
            OP(add_binary_tile, second, B, second);
        }
        cb_pop_front(CB_COS, HEAD);
        cb_pop_front(CB_SIN, HEAD);
        hand_to_packer();
        put_result(0, HEAD);
    }
}
#endif
