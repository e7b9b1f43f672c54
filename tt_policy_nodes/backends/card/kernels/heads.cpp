// Copies between PACKED, whose columns are those of head after head, and Q, K and V, each [entries, heads, rows, HEAD].
// With JOIN it fills PACKED, else it reads it. K and V may be absent. An item is one tile of PACKED. Sizes are in tiles.

#if defined(READER)
constexpr uint32_t HEADS = Q_HEADS + 2 * KV_HEADS;

uint64_t in_heads(uint32_t tile) {
    const uint32_t row = tile / (HEADS * HEAD), head = tile / HEAD % HEADS;
    const auto page = [&](uint32_t own, uint32_t count) {
        return ((row / ROWS * count + own) * ROWS + row % ROWS) * HEAD + tile % HEAD;
    };
#if KV_HEADS
    if (head >= Q_HEADS + KV_HEADS) return TENSOR(V).get_noc_addr(page(head - Q_HEADS - KV_HEADS, KV_HEADS));
    if (head >= Q_HEADS) return TENSOR(K).get_noc_addr(page(head - Q_HEADS, KV_HEADS));
#endif
    return TENSOR(Q).get_noc_addr(page(head, Q_HEADS));
}

void kernel_main() {
    const auto packed = TENSOR(PACKED);
    const uint32_t room = get_write_ptr(CB_PACKED), end = get_arg_val<uint32_t>(1);
    for (uint32_t first = get_arg_val<uint32_t>(0); first < end; first += AT_ONCE) {
        const uint32_t count = end - first < AT_ONCE ? end - first : AT_ONCE;
        for (uint32_t i = 0; i < count; ++i) {
            const uint64_t source = JOIN ? in_heads(first + i) : packed.get_noc_addr(first + i);
            noc_async_read(source, room + i * BYTES_PACKED, BYTES_PACKED);
        }
        noc_async_read_barrier();
        for (uint32_t i = 0; i < count; ++i) {
            const uint64_t target = JOIN ? packed.get_noc_addr(first + i) : in_heads(first + i);
            noc_async_write(room + i * BYTES_PACKED, target, BYTES_PACKED);
        }
        noc_async_write_barrier();
    }
}
#endif
