// Float32 arithmetic on the vector unit, whose four registers each hold a tile. The matrix unit would cut its operands.
#include "api/compute/common.h"
#include "api/compute/binary_max_min.h"
#include "api/compute/compute_kernel_api.h"
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/eltwise_binary_sfpu.h"
#include "api/compute/eltwise_unary/binop_with_scalar.h"
#include "api/compute/eltwise_unary/exp.h"
#include "api/compute/eltwise_unary/fill.h"
#include "api/compute/eltwise_unary/rsqrt.h"
#include "api/compute/matmul.h"
#include "api/compute/reconfig_data_format.h"
#include "api/compute/sfpu_binary_bcast.h"
#include "api/compute/tile_move_copy.h"

#define FOR_EACH_ITEM(item) for (uint32_t item = get_arg_val<uint32_t>(0); item < get_arg_val<uint32_t>(1); ++item)

// Operations share state in the vector unit, so each one is initialised right before its use.
#define OP(name, ...) (name##_init(), name(__VA_ARGS__))

void load(uint32_t cb, uint32_t index, uint32_t reg) {
    reconfig_data_format_srca(cb);
    copy_init(cb);
    copy_tile(cb, index, reg);
}

void take(uint32_t cb, uint32_t reg) {
    cb_wait_front(cb, 1);
    load(cb, 0, reg);
    cb_pop_front(cb, 1);
}

void put(uint32_t reg, uint32_t cb) {
    cb_reserve_back(cb, 1);
    pack_reconfig_data_format(cb);
    pack_tile(reg, cb);
    cb_push_back(cb, 1);
}

void hand_to_packer() {
    tile_regs_commit();
    tile_regs_wait();
}

// Ends the use of the registers, with register 0 going to `cb`.
void finish(uint32_t cb) {
    hand_to_packer();
    put(0, cb);
    tile_regs_release();
}

// Ends it with register 0 as a tile of the result: whole, or as its high and its low bfloat16 part.
void emit() {
#if SPLIT
    hand_to_packer();
    put(0, CB_WHOLE);
    put(0, CB_HIGH);  // as bfloat8_b, for its shared exponents
    tile_regs_release();
    tile_regs_acquire();
    take(CB_WHOLE, 0);
    take(CB_HIGH, 1);
    OP(sub_binary_tile, 0, 1, 0);
    hand_to_packer();
    put(1, CB_OUT);
    put(0, CB_OUT);
    tile_regs_release();
#else
    finish(CB_OUT);
#endif
}

// The result is in column 0.
template <PoolType kind>
void fold_rows(uint32_t reg) {
    sfpu_reduce_init<kind, DataFormat::Float32>();
    sfpu_reduce<kind, DataFormat::Float32, ReduceDim::REDUCE_ROW>(reg);
}
