// OUT = X0 + X1 + X2, where each term may be absent or have a row of weights W. With SPLIT, OUT is a split operand.
// If there is a tensor COPY it gets the sum too, in its own type and layout. An item is one tile.

#if defined(READER)
void kernel_main() {
    FOR_EACH_ITEM(tile) {
        READ(X0, tile, 1);
#ifdef CB_W0
        READ(W0, tile % COLUMNS, 1);
#endif
#ifdef CB_X1
        READ(X1, tile, 1);
#endif
#ifdef CB_W1
        READ(W1, tile % COLUMNS, 1);
#endif
#ifdef CB_X2
        READ(X2, tile, 1);
#endif
#ifdef CB_W2
        READ(W2, tile % COLUMNS, 1);
#endif
    }
}

#elif defined(WRITER)
void kernel_main() {
    FOR_EACH_ITEM(tile) {
#ifdef CB_COPY
        WRITE(COPY, tile);
#endif
        write_result(tile / COLUMNS, tile % COLUMNS);
    }
}

#elif defined(COMPUTE)
void weigh(uint32_t reg, uint32_t cb) {
    take(cb, 2);
    OP(sfpu_mul_bcast_row, reg, 2);
}

void kernel_main() {
    compute_kernel_hw_startup(CB_X0, CB_OUT);
    FOR_EACH_ITEM(tile) {
        tile_regs_acquire();
        take(CB_X0, 0);
#ifdef CB_W0
        weigh(0, CB_W0);
#endif
#ifdef CB_X1
        take(CB_X1, 1);
#ifdef CB_W1
        weigh(1, CB_W1);
#endif
        OP(add_binary_tile, 0, 1, 0);
#endif
#ifdef CB_X2
        take(CB_X2, 1);
#ifdef CB_W2
        weigh(1, CB_W2);
#endif
        OP(add_binary_tile, 0, 1, 0);
#endif
        hand_to_packer();
#ifdef CB_COPY
        put(0, CB_COPY);
#endif
        put_result(0, 1);
    }
}
#endif
