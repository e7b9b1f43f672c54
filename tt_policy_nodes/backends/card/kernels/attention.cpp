// Attention straight from packed columns, with the softmax in float32. Q, K and V may be one tensor.
// An item is one head for one row of query tiles. All sizes are in tiles: a head is HEAD wide, and a batch entry has
// QUERIES rows of queries and KEYS rows of keys. Each GROUP heads share one head of keys and values.
// The registers take the scores of AT_ONCE keys, or MIXED columns of the result.
// MASK may be absent; with MASK_IS_ROW its one row serves all queries. If there is an IDENTITY buffer the matrix unit
// adds the mask, which is quicker but would cut a float32 one.
// With HALVES a head is half a tile narrower, and shares its last tile with the next head or its first with the one before.
// With two PARTS each tile of Q, K and V is a high and a low one, from parts.cpp.

constexpr uint32_t FACE_BYTES = BYTES_Q / 4;  // a tile is its upper left, upper right, lower left and lower right face

constexpr uint32_t first_column(uint32_t head) { return head * (2 * HEAD - HALVES) / 2; }
constexpr uint32_t shared_tile(uint32_t head) { return head % 2 ? 0 : HEAD - 1; }

#if defined(READER)
// The other head's half becomes zero, which keeps its keys out of the scores.
void read_query(uint32_t row, uint32_t head) {
    cb_reserve_back(CB_Q, HEAD * PARTS);
    fetch_tiles<CB_Q, BYTES_Q>(TENSOR(Q), (row * Q_WIDTH + first_column(head)) * PARTS, HEAD * PARTS);
    for (uint32_t face = 1 - head % 2; HALVES && face < 4; face += 2) {
        fill_words(get_write_ptr(CB_Q) + shared_tile(head) * BYTES_Q + face * FACE_BYTES, FACE_BYTES, 0);
    }
    cb_push_back(CB_Q, HEAD * PARTS);
}

void kernel_main() {
    cb_reserve_back(CB_ONES, 1);
    fill_words(get_write_ptr(CB_ONES), BYTES_ONES, BYTES_ONES == 4096 ? 0x3F800000 : BFLOAT16_ONES);
    cb_push_back(CB_ONES, 1);
    FOR_EACH_ITEM(item) {
        const uint32_t row = item / HEADS, column = first_column(item % HEADS / GROUP), first_key = row / QUERIES * KEYS;
        read_query(row, item % HEADS);
        for (uint32_t i = 0; i < KEYS; ++i) {
            const uint32_t key = (AT_ONCE + i) % KEYS;  // the first ones come last, and stay in the registers
            READ(K, ((first_key + key) * KV_WIDTH + K_START + column) * PARTS, HEAD * PARTS);
#ifdef CB_MASK
            READ(MASK, (MASK_IS_ROW ? 0 : row % QUERIES * KEYS) + key, 1);
#endif
        }
        for (uint32_t c = 0; c < HEAD; c += MIXED) {
            for (uint32_t key = 0; key < KEYS; ++key) {
                READ(V, ((first_key + key) * KV_WIDTH + K_START + COLUMNS / GROUP + column + c) * PARTS, MIXED * PARTS);
            }
        }
    }
}

#elif defined(WRITER)
void write_half(uint32_t page, uint32_t side) {
    cb_wait_front(CB_OUT, 1);
    for (uint32_t offset = side * FACE_BYTES; offset < BYTES_OUT; offset += 2 * FACE_BYTES) {
        noc_async_write(get_read_ptr(CB_OUT) + offset, TENSOR(OUT).get_noc_addr(page, offset), FACE_BYTES);
    }
    noc_async_write_barrier();
    cb_pop_front(CB_OUT, 1);
}

void kernel_main() {
#ifdef CB_IDENTITY
    cb_reserve_back(CB_IDENTITY, 1);
    fill_words(get_write_ptr(CB_IDENTITY), BYTES_IDENTITY, 0);
    volatile uint16_t* identity = reinterpret_cast<volatile uint16_t*>(get_write_ptr(CB_IDENTITY));
    for (uint32_t i = 0; i < 32; ++i) identity[i / 16 * 3 * 256 + i % 16 * 17] = BFLOAT16_ONES >> 16;
    cb_push_back(CB_IDENTITY, 1);
#endif
    FOR_EACH_ITEM(item) {
        const uint32_t row = item / HEADS, head = item % HEADS;
        for (uint32_t c = 0; c < HEAD; ++c) {
            if (HALVES && c == shared_tile(head)) {
                write_half(row * COLUMNS + first_column(head) + c, head % 2);
            } else {
                write_result(row, first_column(head) + c);
            }
        }
    }
}

#elif defined(COMPUTE)
constexpr uint32_t SPARE = 6, LARGEST = 7, TOTAL = 7;  // registers. The scores may have SPARE, unless the mask needs it
constexpr bool IS_CUT = BYTES_Q == 4096 && PARTS == 1;  // the gains make up for what the matrix unit cuts off float32

void start_products(uint32_t left, uint32_t right, bool transpose) {
    reconfig_data_format(right, left);
    matmul_init(left, right, transpose);
}

// Adds the product of two tiles to a register. Each is PARTS tiles of its buffer.
void multiply(uint32_t left, uint32_t right, uint32_t left_index, uint32_t right_index, uint32_t reg) {
    for (uint32_t i = 0; i < PARTS * PARTS; ++i) {
        matmul_tiles(left, right, left_index * PARTS + i / PARTS, right_index * PARTS + i % PARTS, reg);
    }
}

void scale(uint32_t reg, uint32_t factor) {
    binop_with_scalar_tile_init();
    mul_unary_tile(reg, factor);
}

// Of the next `count` keys, into the first registers. LARGEST gets the largest so far at each place of a tile.
void find_scores(uint32_t count, bool is_first) {
    start_products(CB_Q, CB_K, true);
    for (uint32_t reg = 0; reg < count; ++reg) {
        cb_wait_front(CB_K, HEAD * PARTS);
        for (uint32_t c = 0; c < HEAD; ++c) multiply(CB_Q, CB_K, c, c, reg);
        cb_pop_front(CB_K, HEAD * PARTS);
#ifdef CB_IDENTITY
        cb_wait_front(CB_IDENTITY, 1);
        cb_wait_front(CB_MASK, 1);
        matmul_tiles(CB_MASK, CB_IDENTITY, 0, 0, reg);
        cb_pop_front(CB_MASK, 1);
#endif
    }
    if (!is_first) take(CB_LARGEST, LARGEST);
    for (uint32_t reg = 0; reg < count; ++reg) {
        if (IS_CUT) scale(reg, SCORE_GAIN);
#if defined(CB_MASK) && !defined(CB_IDENTITY)
        take(CB_MASK, SPARE);
        if (MASK_IS_ROW) {
            OP(sfpu_add_bcast_row, reg, SPARE);
        } else {
            OP(add_binary_tile, reg, SPARE, reg);
        }
#endif
        OP(binary_max_tile, reg, is_first && reg == 0 ? reg : LARGEST, LARGEST);
    }
}

// Hands the packer exp(score - the row's largest), not yet divided by their sum.
void put_weights(uint32_t count) {
    for (uint32_t reg = 0; reg < count; ++reg) {
        OP(sfpu_sub_bcast_col, reg, LARGEST);
        OP(exp_tile, reg);
#if PARTS == 2
        ON_VECTORS(add_binary_tile_init, for (uint32_t v = 0; v < VECTORS; ++v) {
            split_vector(reg * VECTORS + v, (AT_ONCE + reg) * VECTORS + v, rounder_for(1.0f / 64));
        });
#endif
    }
    hand_to_packer();
    for (uint32_t reg = 0; reg < count; ++reg) {
        for (uint32_t part = 0; part < PARTS; ++part) put(part * AT_ONCE + reg, CB_WEIGHTS);
    }
}

// The scores that the registers have no room for wait in L1 until the largest is known.
void find_weights() {
    const auto count_from = [](uint32_t key) { return KEYS - key < AT_ONCE ? KEYS - key : AT_ONCE; };
    cb_wait_front(CB_Q, HEAD * PARTS);
    for (uint32_t key = AT_ONCE; key < KEYS; key += AT_ONCE) {
        tile_regs_acquire();
        find_scores(count_from(key), key == AT_ONCE);
        hand_to_packer();
        for (uint32_t reg = 0; reg < count_from(key); ++reg) put(reg, CB_SCORES);
        put(LARGEST, CB_LARGEST);
        tile_regs_release();
    }
    tile_regs_acquire();
    find_scores(AT_ONCE, KEYS == AT_ONCE);
    cb_pop_front(CB_Q, HEAD * PARTS);
    fold_rows<PoolType::MAX>(LARGEST);
    put_weights(AT_ONCE);
    for (uint32_t key = AT_ONCE; key < KEYS; key += AT_ONCE) {
        put(LARGEST, CB_LARGEST);
        tile_regs_release();
        tile_regs_acquire();
        take(CB_LARGEST, LARGEST);
        for (uint32_t reg = 0; reg < count_from(key); ++reg) take(CB_SCORES, reg);
        put_weights(count_from(key));
    }
    tile_regs_release();
}

// The sum of the weights is a product too, so that what the matrix unit cuts off them cancels.
void mix_values() {
    cb_wait_front(CB_WEIGHTS, KEYS * PARTS);
    for (uint32_t c = 0; c < HEAD; c += MIXED) {
        tile_regs_acquire();
        start_products(CB_WEIGHTS, CB_V, false);
        for (uint32_t key = 0; key < KEYS; ++key) {
            cb_wait_front(CB_V, MIXED * PARTS);
            for (uint32_t reg = 0; reg < MIXED; ++reg) multiply(CB_WEIGHTS, CB_V, key, reg, reg);
            for (uint32_t part = 0; part < PARTS; ++part) matmul_tiles(CB_WEIGHTS, CB_ONES, key * PARTS + part, 0, TOTAL);
            cb_pop_front(CB_V, MIXED * PARTS);
        }
        for (uint32_t reg = 0; reg < MIXED; ++reg) {
            OP(div_binary_tile, reg, TOTAL, reg);
            if (IS_CUT) scale(reg, VALUE_GAIN);
        }
        hand_to_packer();
        put_result(0, MIXED);
    }
    cb_pop_front(CB_WEIGHTS, KEYS * PARTS);
}

void kernel_main() {
    compute_kernel_hw_startup<SrcOrder::Reverse>(CB_Q, CB_K, CB_SCORES);
    cb_wait_front(CB_ONES, 1);
    FOR_EACH_ITEM(item) {
        find_weights();
        mix_values();
    }
}
#endif
