// OUT = the patches of PIXELS less GREY, as bfloat16 tiles. PIXELS has a page of bytes for each row of each image.
// An item is one row of OUT. Bytes are no format of the compute units, so the reader does all the work.

#if defined(READER)
constexpr uint32_t ROW_BYTES = 3 * PATCH;
constexpr uint32_t DRAM_STEP = 64;  // a read must start at a multiple of this
constexpr uint32_t FACE = 16;       // a tile is four squares with this edge, one after another

struct Levels {
    uint16_t bits[256];
    constexpr Levels() : bits() {
        for (int level = 0; level < 256; ++level) bits[level] = __builtin_bit_cast(uint32_t, float(level - GREY)) >> 16;
    }
};
constexpr Levels LEVELS;

// Fills the start of `row` with one patch. Patches are counted block by block, and row by row within a block.
void read_patch(uint32_t image, uint32_t patch, volatile uint16_t* row) {
    const auto pixels = TENSOR(PIXELS);
    const uint32_t block = patch / (MERGE * MERGE), blocks_across = ACROSS / MERGE;
    const uint32_t top = (image * DOWN + block / blocks_across * MERGE + patch / MERGE % MERGE) * PATCH;
    const uint32_t left = (block % blocks_across * MERGE + patch % MERGE) * ROW_BYTES;
    const uint32_t skipped = left % DRAM_STEP, scratch = get_write_ptr(CB_PIXELS);
    for (uint32_t y = 0; y < PATCH; ++y) {
        noc_async_read(pixels.get_noc_addr(top + y, left - skipped), scratch + y * BYTES_PIXELS, skipped + ROW_BYTES);
    }
    noc_async_read_barrier();
    for (uint32_t y = 0; y < PATCH; ++y) {
        volatile uint8_t* bytes = reinterpret_cast<volatile uint8_t*>(scratch + y * BYTES_PIXELS + skipped);
        for (uint32_t i = 0; i < ROW_BYTES; ++i) row[y * ROW_BYTES + i] = LEVELS.bits[bytes[i]];
    }
}

void kernel_main() {
    const auto out = TENSOR(OUT);
    const uint32_t row = get_write_ptr(CB_OUT);
    FOR_EACH_ITEM(item) {
        fill_words(row, COLUMNS * 2 * FACE * sizeof(uint16_t), 0);
        if (item % ROWS < DOWN * ACROSS) {
            read_patch(item / ROWS, item % ROWS, reinterpret_cast<volatile uint16_t*>(row));
        }
        for (uint32_t piece = 0; piece < 2 * COLUMNS; ++piece) {
            const uint32_t tile = item / (2 * FACE) * COLUMNS + piece / 2, face = item / FACE % 2 * 2 + piece % 2;
            const uint32_t bytes = FACE * sizeof(uint16_t);
            noc_async_write(row + piece * bytes, out.get_noc_addr(tile, (face * FACE + item % FACE) * bytes), bytes);
        }
        noc_async_write_barrier();
    }
}
#endif
