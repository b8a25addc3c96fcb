"""The steps between the products. `TorchOperations` says what they compute.

No kernel uses atomics, and the order of every sum depends only on the position, so a pass can be repeated bit for bit.
Counts are not specialised on, so that a new prompt length compiles nothing. `base`, `lags` and `detours` are a tree's
`Branching`. For a chain they are None, and what they guard is not compiled.
"""
# mypy: disable-error-code="no-untyped-def, untyped-decorator, misc"

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

LARGEST_HALF = tl.constexpr(65504.0)


@triton.jit
def _follow(OVERLAP: tl.constexpr):
    """Let the next kernel start, then wait for the last one. Only weights may be touched before this."""
    if OVERLAP:
        gdc_launch_dependents()
        gdc_wait()


@triton.jit
def add_norm(stream, product, weight, out, epsilon, SIZE: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr):
    """The grid is [tokens]. `product` may be None."""
    _follow(OVERLAP)
    lane = tl.arange(0, BLOCK)
    inside, at = lane < SIZE, tl.program_id(0) * SIZE + lane
    numbers = tl.load(stream + at, mask=inside, other=0.0)
    if product is not None:
        numbers += tl.load(product + at, mask=inside, other=0.0)
        tl.store(stream + at, numbers, mask=inside)
    numbers *= tl.rsqrt(tl.sum(numbers * numbers) / SIZE + epsilon)
    tl.store(out + at, numbers * tl.load(weight + lane, mask=inside, other=0.0), mask=inside)


@triton.jit
def swiglu(product, out, SIZE: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr):
    """The grid is [tokens, blocks]."""
    _follow(OVERLAP)
    token, lane = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = lane < SIZE
    gate = tl.load(product + token * 2 * SIZE + lane, mask=inside, other=0.0)
    up = tl.load(product + token * 2 * SIZE + SIZE + lane, mask=inside, other=0.0)
    numbers = gate * tl.sigmoid(gate) * up
    if out.dtype.element_ty == tl.float16:
        numbers = tl.where(tl.abs(numbers) > LARGEST_HALF, tl.where(numbers > 0, LARGEST_HALF, -LARGEST_HALF), numbers)
    tl.store(out + token * SIZE + lane, numbers, mask=inside)


@triton.jit
def rotate_and_store(
    qkv,
    bias,
    norm,
    rotary,
    start,
    lags,
    queries,
    kv_cache,
    positions,
    epsilon,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
):
    """The grid is [tokens, query, key and value heads]. `bias` and `norm` may be None."""
    _follow(OVERLAP)
    HALF: tl.constexpr = SIZE // 2
    token, head, lane = tl.program_id(0), tl.program_id(1), tl.arange(0, BLOCK // 2)
    inside, own = lane < HALF, head * SIZE + lane
    slot = tl.load(start) + token
    position = slot
    if lags is not None:
        position -= tl.load(lags + token).to(tl.int64)
    qkv += token * (HEADS + 2 * KV_HEADS) * SIZE + own
    left, right = tl.load(qkv, mask=inside, other=0.0), tl.load(qkv + HALF, mask=inside, other=0.0)
    if bias is not None:
        left += tl.load(bias + own, mask=inside, other=0.0)
        right += tl.load(bias + own + HALF, mask=inside, other=0.0)
    if head < HEADS + KV_HEADS:
        if norm is not None:
            factor = tl.rsqrt(tl.sum(left * left + right * right) / SIZE + epsilon)
            left *= factor * tl.load(norm + own, mask=inside, other=0.0)
            right *= factor * tl.load(norm + own + HALF, mask=inside, other=0.0)
        cosine = tl.load(rotary + position * SIZE + lane, mask=inside, other=0.0)
        sine = tl.load(rotary + position * SIZE + HALF + lane, mask=inside, other=0.0)
        left, right = left * cosine - right * sine, right * cosine + left * sine
    if head < HEADS:
        tl.store(queries + token * HEADS * SIZE + own, left, mask=inside)
        tl.store(queries + token * HEADS * SIZE + own + HALF, right, mask=inside)
    else:
        at = ((head - HEADS) * positions + slot) * SIZE + lane  # The values follow the keys.
        tl.store(kv_cache + at, left, mask=inside)
        tl.store(kv_cache + at + HALF, right, mask=inside)


@triton.jit(do_not_specialize=["count"])
def attend_part(
    queries,
    kv_cache,
    start,
    base,
    lags,
    detours,
    sums,
    statistics,
    count,
    positions,
    window,
    scale,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    TOKENS: tl.constexpr,
    DEPTHS: tl.constexpr,
    OVERLAP: tl.constexpr,
):
    """Attention over one part of the cache. The grid is [query blocks, key heads, parts].

    A query block holds the heads that share the key head, for several tokens, so the cache is read once for all. Parts
    take blocks of keys in turn. The length comes from `start`, so one graph serves the whole context.

    A tree's positions lie in at most two blocks of keys, where each token has other keys. The parts that end with those
    blocks are therefore computed once for each of a query block's `TOKENS`, by 2 * `TOKENS` more programs on the last
    axis. Each fetches its token's ancestors into the places of their positions, so all sums are those of a plain pass.
    """
    _follow(OVERLAP)
    GROUP: tl.constexpr = HEADS // KV_HEADS
    kv_head, part, parts = tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    first_row, before = tl.program_id(0) * ROWS, tl.load(start).to(tl.int32)
    row, lane = first_row + tl.arange(0, ROWS), tl.arange(0, BLOCK)
    token = row // GROUP
    query = token * HEADS + kv_head * GROUP + row % GROUP
    present = (token[:, None] < count) & (lane[None, :] < SIZE)
    asking = tl.load(queries + query[:, None] * SIZE + lane[None, :], mask=present, other=0.0)
    keys = kv_cache + kv_head.to(tl.int64) * positions * SIZE
    values = kv_cache + (KV_HEADS + kv_head).to(tl.int64) * positions * SIZE
    end = before + tl.minimum((first_row + ROWS - 1) // GROUP + 1, count)
    earliest, own, stored = before + first_row // GROUP, before + token, token < count
    if base is not None:
        parts -= 2 * TOKENS
        text, extra = tl.load(base).to(tl.int32), part - parts
        alone = first_row // GROUP + tl.maximum(extra, 0) % TOKENS
        part = tl.where(extra < 0, part, (text // KEYS + extra // TOKENS) % parts)
        fork = text // KEYS + (part + parts - text // KEYS % parts) % parts  # This part's first block from the tree on.
        forked = fork * KEYS < tl.minimum(end, text + DEPTHS)
        if (forked != (extra >= 0)) | (alone >= count):
            return
        stored &= token == tl.where(extra < 0, token, alone)
        present &= stored[:, None]
        own -= tl.load(lags + token, mask=token < count, other=0).to(tl.int32)
        earliest = tl.min(own)
        depth = fork * KEYS + tl.arange(0, KEYS) - text
        detour = tl.load(detours + alone * DEPTHS + depth, mask=(depth >= 0) & (depth < DEPTHS), other=0)
    oldest = tl.maximum(earliest - window + 1, 0) // KEYS
    best = tl.full((ROWS,), -1e30, tl.float32)  # Finite, since a row may see nothing in this part.
    weight = tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for block in range(oldest + (part + parts - oldest % parts) % parts, tl.cdiv(end, KEYS), parts):
        position = block * KEYS + tl.arange(0, KEYS)
        source = position
        if base is not None:
            source += tl.where(block == fork, detour.to(tl.int32), 0)
        at, written = source[:, None] * SIZE + lane[None, :], (position[:, None] < end) & (lane[None, :] < SIZE)
        scores = tl.dot(asking, tl.trans(tl.load(keys + at, mask=written, other=0.0))) * scale
        age = own[:, None] - position[None, :]
        scores = tl.where((age >= 0) & (age < window), scores, -float("inf"))
        new_best = tl.maximum(best, tl.max(scores, 1))
        shares, fading = tl.exp(scores - new_best[:, None]), tl.exp(best - new_best)
        weight = weight * fading + tl.sum(shares, 1)
        total = tl.dot(shares.to(asking.dtype), tl.load(values + at, mask=written, other=0.0), total * fading[:, None])
        best = new_best
    slot = query * parts + part
    tl.store(sums + slot[:, None] * SIZE + lane[None, :], total, mask=present)
    tl.store(statistics + slot * 2, best, mask=stored)
    tl.store(statistics + slot * 2 + 1, weight, mask=stored)


@triton.jit
def join_parts(
    sums, statistics, out, PARTS: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr
):
    """The grid is [tokens * heads]."""
    _follow(OVERLAP)
    slot, lane = tl.program_id(0) * PARTS + tl.arange(0, PARTS), tl.arange(0, BLOCK)
    best = tl.load(statistics + slot * 2)
    fading = tl.exp(best - tl.max(best))
    weight = tl.sum(tl.load(statistics + slot * 2 + 1) * fading)
    totals = tl.load(sums + slot[:, None] * SIZE + lane[None, :], mask=lane[None, :] < SIZE, other=0.0)
    tl.store(out + tl.program_id(0) * SIZE + lane, tl.sum(totals * fading[:, None], 0) / weight, mask=lane < SIZE)
