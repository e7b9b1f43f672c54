// Moving tiles between tensors and circular buffers. For each buffer X, the host defines CB_X and BYTES_X;
// for each tensor, also LAYOUT_X, and its address is the common argument CB_X.
// Each core takes the work items from its argument 0 up to its argument 1.
#include "api/dataflow/dataflow_api.h"

#define FOR_EACH_ITEM(item) for (uint32_t item = get_arg_val<uint32_t>(0); item < get_arg_val<uint32_t>(1); ++item)
#define TENSOR(name) TensorAccessor(TensorAccessorArgs<LAYOUT_##name>(), get_common_arg_val<uint32_t>(CB_##name), BYTES_##name)
#define READ(name, first, count) read_tiles<CB_##name, BYTES_##name>(TENSOR(name), first, count)
#define WRITE(name, page) write_tile<CB_##name, BYTES_##name>(TENSOR(name), page)

constexpr uint32_t BFLOAT16_ONES = 0x3F803F80;

// Into room that the caller has reserved.
template <uint32_t cb, uint32_t bytes, typename Tensor>
void fetch_tiles(const Tensor& tensor, uint32_t first, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) {
        noc_async_read(tensor.get_noc_addr(first + i), get_write_ptr(cb) + i * bytes, bytes);
    }
    noc_async_read_barrier();
}

// The buffer's size must be a multiple of `count`, so that the tiles do not wrap around its end.
template <uint32_t cb, uint32_t bytes, typename Tensor>
void read_tiles(const Tensor& tensor, uint32_t first, uint32_t count) {
    cb_reserve_back(cb, count);
    fetch_tiles<cb, bytes>(tensor, first, count);
    cb_push_back(cb, count);
}

template <uint32_t cb, uint32_t bytes, typename Tensor>
void write_tile(const Tensor& tensor, uint32_t page) {
    cb_wait_front(cb, 1);
    noc_async_write(get_read_ptr(cb), tensor.get_noc_addr(page), bytes);
    noc_async_write_barrier();
    cb_pop_front(cb, 1);
}

inline void fill_words(uint32_t address, uint32_t bytes, uint32_t word) {
    volatile uint32_t* words = reinterpret_cast<volatile uint32_t*>(address);
    for (uint32_t i = 0; i < bytes / 4; ++i) words[i] = word;
}

#ifdef LAYOUT_OUT
// Writes what the compute kernel's `put_result` gave for one tile of the result, which is COLUMNS tiles wide.
inline void write_result(uint32_t row, uint32_t column) {
#if SPLIT
    const auto tensor = TENSOR(OUT);
    const uint32_t start = row * (3 * COLUMNS + 1);
    if (column == 0) {
        fill_words(get_write_ptr(CB_SCRATCH), BYTES_OUT, BFLOAT16_ONES);
        noc_async_write(get_write_ptr(CB_SCRATCH), tensor.get_noc_addr(start + 3 * COLUMNS), BYTES_OUT);
    }
    cb_wait_front(CB_OUT, 1);
    noc_async_write(get_read_ptr(CB_OUT), tensor.get_noc_addr(start + COLUMNS + column), BYTES_OUT);
    WRITE(OUT, start + column);
    WRITE(OUT, start + 2 * COLUMNS + column);
#else
    WRITE(OUT, row * COLUMNS + column);
#endif
}
#endif
