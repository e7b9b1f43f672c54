"""The Triton kernels. Tensors are pointers to row-major matrices, and one that is None is compiled out.

Names in capitals are compile-time constants. `BLOCK_*` are powers of two, which masks cut to the true sizes.
"""

# Triton reads a parameter's annotation as its type on the GPU, so only the constants have one.
# mypy: disable-error-code="no-untyped-def"

import triton
import triton.language as tl


@triton.jit
def add_norm(
    first, middle, last, gate, gain, bias, total, out, rows, epsilon,
    WIDTH: tl.constexpr, RMS: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
):  # fmt: skip
    """`total = first + middle + last * gate` in float32, and `out` is its norm. Without `last` no total is stored."""
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    column = tl.arange(0, BLOCK_WIDTH)[None, :]
    in_row = column < WIDTH
    inside, at = (row < rows) & in_row, row * WIDTH + column
    x = tl.load(first + at, inside, 0.0).to(tl.float32)
    if middle is not None:
        x += tl.load(middle + at, inside, 0.0).to(tl.float32)
    if last is not None:
        update = tl.load(last + at, inside, 0.0).to(tl.float32)
        if gate is not None:
            update *= tl.load(gate + column, in_row, 0.0)
        x += update
        tl.store(total + at, x, inside)
    if not RMS:
        x = tl.where(inside, x - tl.sum(x, 1, keep_dims=True) / WIDTH, 0.0)
    y = x / tl.sqrt(tl.sum(x * x, 1, keep_dims=True) / WIDTH + epsilon)
    if gain is not None:
        y *= tl.load(gain + column, in_row, 0.0)
    if bias is not None:
        y += tl.load(bias + column, in_row, 0.0)
    tl.store(out + at, y, inside)


@triton.jit
def linear(
    x, weight, bias, out, rows,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, ACTIVATION: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_OUTPUTS: tl.constexpr, BLOCK_INPUTS: tl.constexpr,
):  # fmt: skip
    """`out = activation(x @ weight.T + bias)`, with `x` rounded to the weight's type."""
    row = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    column = tl.program_id(1) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)[None, :]
    y = tl.zeros((BLOCK_ROWS, BLOCK_OUTPUTS), tl.float32)
    for start in range(0, INPUTS, BLOCK_INPUTS):
        inner = start + tl.arange(0, BLOCK_INPUTS)
        left = tl.load(x + row * INPUTS + inner[None, :], (row < rows) & (inner[None, :] < INPUTS), 0.0)
        right = tl.load(weight + column * INPUTS + inner[:, None], (column < OUTPUTS) & (inner[:, None] < INPUTS), 0.0)
        # float32 operands take three passes, because one pass of TF32 moves a plan by up to half a metre.
        y = tl.dot(left.to(right.dtype), right, y, input_precision="tf32x3")
    if bias is not None:
        y += tl.load(bias + column, column < OUTPUTS, 0.0).to(tl.float32)
    if ACTIVATION == "gelu":
        y *= 0.5 + 0.5 * tl.erf(y * 0.7071067811865476)
    elif ACTIVATION == "gelu_tanh":
        y *= tl.sigmoid(1.5957691216057308 * (y + 0.044715 * y * y * y))
    elif ACTIVATION == "silu":
        y *= tl.sigmoid(y)
    elif ACTIVATION == "relu":
        y = tl.where(y < 0, 0.0, y)  # unlike a maximum this keeps NaN, so a fault cannot hide
    tl.store(out + row * OUTPUTS + column, y, (row < rows) & (column < OUTPUTS))


@triton.jit
def rotate_heads(
    qkv, q_gain, k_gain, cosines, sines, stride, length, epsilon,
    QUERY_HEADS: tl.constexpr, HEADS: tl.constexpr, SIZE: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_HEADS: tl.constexpr, BLOCK_HALF: tl.constexpr,
):  # fmt: skip
    """The RMS norms and RoPE of each row's first `HEADS` heads, which are its queries and keys, in place."""
    row, head = tl.program_id(0) * BLOCK_ROWS, tl.arange(0, BLOCK_ROWS * BLOCK_HEADS)[:, None]
    if BLOCK_ROWS > 1:  # it divides the number of rows
        row, head = row + head // BLOCK_HEADS, head % BLOCK_HEADS
    column = tl.arange(0, BLOCK_HALF)[None, :]
    in_head = column < SIZE // 2
    inside, at = (head < HEADS) & in_head, qkv + row * stride + head * SIZE + column
    a, b = tl.load(at, inside, 0.0).to(tl.float32), tl.load(at + SIZE // 2, inside, 0.0).to(tl.float32)
    if q_gain is not None:
        scale = 1 / tl.sqrt(tl.sum(a * a + b * b, 1, keep_dims=True) / SIZE + epsilon)
        is_query, second = head < QUERY_HEADS, column + SIZE // 2
        a *= scale * tl.where(is_query, tl.load(q_gain + column, in_head), tl.load(k_gain + column, in_head))
        b *= scale * tl.where(is_query, tl.load(q_gain + second, in_head), tl.load(k_gain + second, in_head))
    angle = row % length * SIZE + column
    cos, sin = tl.load(cosines + angle, in_head).to(tl.float32), tl.load(sines + angle, in_head).to(tl.float32)
    tl.store(at, a * cos - b * sin, inside)
    tl.store(at + SIZE // 2, b * cos + a * sin, inside)


@triton.jit
def attention(
    q, k, v, mask, out, q_stride, kv_stride, mask_stride, queries, keys,
    HEADS: tl.constexpr, GROUP: tl.constexpr, SIZE: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr, BLOCK_KEYS: tl.constexpr, BLOCK_SIZE: tl.constexpr,
):  # fmt: skip
    """Online softmax straight from packed columns, so that no head is copied. `GROUP` query heads share their keys."""
    head, entry = tl.program_id(1), tl.program_id(2)
    row = tl.program_id(0) * BLOCK_QUERIES + tl.arange(0, BLOCK_QUERIES)[:, None]
    column = tl.arange(0, BLOCK_SIZE)[None, :]
    inside = (row < queries) & (column < SIZE)
    query = tl.load(q + (entry * queries + row) * q_stride + head * SIZE + column, inside, 0.0)
    peak, weight = tl.full((BLOCK_QUERIES, 1), -1e30, tl.float32), tl.zeros((BLOCK_QUERIES, 1), tl.float32)
    mixed = tl.zeros((BLOCK_QUERIES, BLOCK_SIZE), tl.float32)
    for start in range(0, keys, BLOCK_KEYS):
        key = start + tl.arange(0, BLOCK_KEYS)
        at = (entry * keys + key[:, None]) * kv_stride + head // GROUP * SIZE + column
        real = (key[:, None] < keys) & (column < SIZE)
        scores = tl.dot(query, tl.trans(tl.load(k + at, real, 0.0)), input_precision="tf32x3")
        if mask is not None:
            scores += tl.load(mask + row * mask_stride + key[None, :], (row < queries) & (key[None, :] < keys), 0.0)
        scores = tl.where(key[None, :] < keys, scores, -1e30)
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        shares, fade = tl.exp(scores - higher), tl.exp(peak - higher)
        value = tl.load(v + at, real, 0.0)
        mixed = tl.dot(shares.to(value.dtype), value, mixed * fade, input_precision="tf32x3")
        peak, weight = higher, weight * fade + tl.sum(shares, 1, keep_dims=True)
    tl.store(out + (entry * queries + row) * HEADS * SIZE + head * SIZE + column, mixed / weight, inside)
