// Float32 arithmetic on the vector unit, whose registers each hold a tile. The matrix unit would cut its operands.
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

// Runs a routine of our own, which sees register r as the vectors from dst_reg[r * VECTORS] on.
#define ON_VECTORS(init, routine) \
    init();                       \
    MATH((_llk_math_eltwise_unary_sfpu_params_([&] { routine; }, 0, VectorMode::None)))
constexpr uint32_t VECTORS = 32;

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

#ifndef CB_LOW
#define CB_LOW CB_OUT
#endif

// Ends the packer's use of the registers, with `count` of them as tiles of the result.
// Each goes out whole, or as its high and then its low bfloat16 part.
void put_result(uint32_t first, uint32_t count) {
#if SPLIT
    for (uint32_t reg = first; reg < first + count; ++reg) {
        put(reg, CB_WHOLE);
        put(reg, CB_HIGH);  // as bfloat8_b, for its shared exponents
    }
    tile_regs_release();
    for (uint32_t i = 0; i < count; ++i) {
        tile_regs_acquire();
        take(CB_WHOLE, 0);
        take(CB_HIGH, 1);
        OP(sub_binary_tile, 0, 1, 0);
        hand_to_packer();
        put(1, CB_OUT);
        put(0, CB_LOW);
        tile_regs_release();
    }
#else
    for (uint32_t reg = first; reg < first + count; ++reg) put(reg, CB_OUT);
    tile_regs_release();
#endif
}

// The result is in column 0.
template <PoolType kind>
void fold_rows(uint32_t reg) {
    sfpu_reduce_init<kind, DataFormat::Float32>();
    sfpu_reduce<kind, DataFormat::Float32, ReduceDim::REDUCE_ROW>(reg);
}

#ifdef TRISC_MATH
using sfpi::dst_reg;
using sfpi::vFloat;

// Leaves the sum of each row's eight lanes in all of them.
sfpi_inline vFloat fold_lanes(vFloat sums) {
#pragma GCC unroll 3
    for (uint32_t distance = 1; distance < 8; distance *= 2) {
        vFloat turned = sums;
#pragma GCC unroll 4
        for (uint32_t i = 0; i < distance; ++i) turned = sfpi::subvec_shflror1(turned);
        sums += turned;
    }
    return sums;
}

// A number whose last bit is worth about `step`, so that adding it rounds to a multiple of that.
constexpr float rounder_for(float step) { return step * (3 << 22); }

// The vector keeps its high part, and what is left goes to the vector `low`.
sfpi_inline void split_vector(uint32_t index, uint32_t low, vFloat rounder) {
    const vFloat x = dst_reg[index];
    dst_reg[low] = x + rounder;  // through memory, so that the compiler cannot cancel the two
    const vFloat high = vFloat(dst_reg[low]) - rounder;
    dst_reg[index] = high;
    dst_reg[low] = x - high;
}
#endif
