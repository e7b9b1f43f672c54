// RoPE on the queries and keys of QKV in place, in float32, after an RMS norm of each head if there are gains.
// An item is one of the first HEADS heads in one row of tiles, of which Q_HEADS are queries. Sizes are in tiles: QKV is
// WIDTH wide, a head HEAD, and a batch entry has ROWS rows. Both halves of COS and SIN are equal, so one is read.

#if defined(READER) || defined(WRITER)
constexpr uint32_t first_tile(uint32_t item) { return item / HEADS * WIDTH + item % HEADS * HEAD; }

#if defined(READER)
void kernel_main() {
#ifdef CB_Q_GAIN
    READ(Q_GAIN, 0, HEAD);
    READ(K_GAIN, 0, HEAD);
#endif
    FOR_EACH_ITEM(item) {
        READ(QKV, first_tile(item), HEAD);
        READ(COS, item / HEADS % ROWS * HEAD, HEAD / 2);
        READ(SIN, item / HEADS % ROWS * HEAD, HEAD / 2);
    }
}
#else
void kernel_main() {
    FOR_EACH_ITEM(item) {
        for (uint32_t c = 0; c < HEAD; ++c) write_tile<CB_OUT, BYTES_OUT>(TENSOR(QKV), first_tile(item) + c);
    }
}
#endif

#elif defined(COMPUTE)
constexpr uint32_t A = HEAD, B = HEAD + 1;  // the registers after those of the head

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

#ifdef TRISC_MATH
// Turns a pair of registers by the cosine in A and the sine in B.
sfpi_inline void turn(uint32_t first, uint32_t second) {
#pragma GCC unroll 32
    for (uint32_t v = 0; v < VECTORS; ++v) {
        const vFloat x = dst_reg[first * VECTORS + v], y = dst_reg[second * VECTORS + v];
        const vFloat cos = dst_reg[A * VECTORS + v], sin = dst_reg[B * VECTORS + v];
        dst_reg[first * VECTORS + v] = x * cos - y * sin;
        dst_reg[second * VECTORS + v] = y * cos + x * sin;
    }
}
#endif

void kernel_main() {
    compute_kernel_hw_startup(CB_QKV, CB_OUT);
    FOR_EACH_ITEM(item) {
        tile_regs_acquire();
        for (uint32_t c = 0; c < HEAD; ++c) take(CB_QKV, c);
#ifdef CB_Q_GAIN
        normalise(item % HEADS < Q_HEADS ? CB_Q_GAIN : CB_K_GAIN);
#endif
#pragma GCC unroll 2
        for (uint32_t c = 0; c < HEAD / 2; ++c) {
            take(CB_COS, A);
            take(CB_SIN, B);
            ON_VECTORS(rsqrt_tile_init, turn(c, c + HEAD / 2));
        }
        hand_to_packer();
        put_result(0, HEAD);
    }
}
#endif
