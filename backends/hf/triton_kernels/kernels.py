"""The kernels. With H key heads, G query heads to each, and head size D, a token's queries are H * G vectors of D.

A KV cache layer is (H, slots, D). Sums and softmax are in float32. Offsets are 64 bits, since a cache can be larger
than 32 reach.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["window"])
def attend_tiles(
    queries, keys, values, tiles, entry_rows, positions, outputs, log_sums,
    query_stride, cache_stride, scale, window,
    softcap: tl.constexpr, key_heads: tl.constexpr, group: tl.constexpr, size: tl.constexpr,
    block_size: tl.constexpr, block_queries: tl.constexpr, block_keys: tl.constexpr,
):  # fmt: skip
    """Flash attention of one tile and key head. A query sees the keys within `window` up to its own position.

    An entry that sees none of the tile's keys gets the output 0 and the log-sum-exp -inf.
    """
    tile, head = tiles + 5 * tl.program_id(0), tl.program_id(1).to(tl.int64)
    first_entry, entry_count = tl.load(tile), tl.load(tile + 1)
    first_slot, key_count, first_position = tl.load(tile + 2), tl.load(tile + 3), tl.load(tile + 4)

    lanes, dims = tl.arange(0, block_queries), tl.arange(0, block_size)
    entries, query_heads = (first_entry + lanes // group).to(tl.int64), head * group + lanes % group
    is_query, is_dim = lanes // group < entry_count, dims[None, :] < size
    rows = tl.load(entry_rows + entries, mask=is_query, other=0).to(tl.int64)
    newest = tl.load(positions + rows).to(tl.int32) - first_position  # Each query's own place among the keys
    query_at = (rows * query_stride + query_heads * size)[:, None] + dims[None, :]
    query = tl.load(queries + query_at, mask=is_query[:, None] & is_dim, other=0.0)

    start = tl.maximum(tl.min(tl.where(is_query, newest - window + 1, key_count)), 0)
    stop = tl.minimum(tl.max(tl.where(is_query, newest + 1, 0)), key_count)
    highest = tl.full([block_queries], -1e30, tl.float32)
    total = tl.zeros([block_queries], tl.float32)
    output = tl.zeros([block_queries, block_size], tl.float32)
    for first in range(start, stop, block_keys):
        numbers = first + tl.arange(0, block_keys)
        key_at = head * cache_stride + (first_slot + numbers).to(tl.int64)[:, None] * size + dims[None, :]
        is_key = (numbers < stop)[:, None] & is_dim
        key = tl.load(keys + key_at, mask=is_key, other=0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        if softcap > 0:
            scores = softcap * (2 * tl.sigmoid(2 * scores / softcap) - 1)
        behind = newest[:, None] - numbers[None, :]
        scores = tl.where((behind >= 0) & (behind < window) & (numbers < stop)[None, :], scores, -float("inf"))
        higher = tl.maximum(highest, tl.max(scores, axis=1))
        weights, shrink = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
        value = tl.load(values + key_at, mask=is_key, other=0.0)
        output = output * shrink[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        total, highest = total * shrink + tl.sum(weights, axis=1), higher

    vectors, divisor = entries * (key_heads * group) + query_heads, tl.where(total == 0, 1.0, total)
    tl.store(log_sums + vectors, tl.where(total == 0, -float("inf"), highest + tl.log(divisor)), mask=is_query)
    tl.store(outputs + vectors[:, None] * size + dims[None, :], output / divisor[:, None], is_query[:, None] & is_dim)


@triton.jit(do_not_specialize=["part_count"])
def merge_parts(
    outputs, log_sums, parts, merged, part_count,
    heads: tl.constexpr, size: tl.constexpr, block_size: tl.constexpr,
):  # fmt: skip
    """Weigh the entries of one row and query head by their log-sum-exp. A negative part is padding."""
    row, head, dims = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, block_size)
    highest, total = tl.full([1], -1e30, tl.float32), tl.zeros([1], tl.float32)
    output = tl.zeros([block_size], tl.float32)
    for number in range(part_count):
        entry = tl.load(parts + row * part_count + number).to(tl.int64)
        log_sum = tl.load(log_sums + entry * heads + head, mask=entry >= 0, other=-float("inf"))
        part = tl.load(outputs + (entry * heads + head) * size + dims, mask=(entry >= 0) & (dims < size), other=0.0)
        higher = tl.maximum(highest, log_sum)
        weight, shrink = tl.exp(log_sum - higher), tl.exp(highest - higher)
        output, total, highest = output * shrink + weight * part.to(tl.float32), total * shrink + weight, higher
    tl.store(merged + (row * heads + head) * size + dims, output / tl.where(total == 0, 1.0, total), mask=dims < size)


@triton.jit
def merge_level(
    outputs, log_sums, entry_rows, merged, totals,
    output_head_stride, output_entry_stride, output_group_stride, sum_head_stride, sum_entry_stride, sum_group_stride,
    group: tl.constexpr, size: tl.constexpr, block_group: tl.constexpr, block_size: tl.constexpr,
):  # fmt: skip
    """Blend one entry and key head into its row's output so far, whose log-sum-exp is in `totals`."""
    entry, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    members, dims = tl.arange(0, block_group), tl.arange(0, block_size)
    is_member = members < group
    is_value = is_member[:, None] & (dims < size)[None, :]
    vectors = (tl.load(entry_rows + entry) * tl.num_programs(1) + head) * group + members
    sum_at = head * sum_head_stride + entry * sum_entry_stride + members * sum_group_stride
    output_at = head * output_head_stride + entry * output_entry_stride + members * output_group_stride
    log_sum, total = tl.load(log_sums + sum_at, is_member, 0.0), tl.load(totals + vectors, is_member, 0.0)
    higher = tl.maximum(log_sum, total)
    new_weight, old_weight = tl.exp(log_sum - higher), tl.exp(total - higher)
    new = tl.load(outputs + output_at[:, None] + dims[None, :], is_value, 0.0).to(tl.float32)
    merged_at = merged + vectors[:, None] * size + dims[None, :]
    old = tl.load(merged_at, is_value, 0.0)
    tl.store(merged_at, old + (new - old) * (new_weight / (new_weight + old_weight))[:, None], is_value)
    tl.store(totals + vectors, higher + tl.log(new_weight + old_weight), is_member)


@triton.jit
def rotate_and_store(
    heads, cos, sin, slots, keys, values, query_weight, key_weight, cache_stride, epsilon,
    key_heads: tl.constexpr, group: tl.constexpr, size: tl.constexpr,
    block_group: tl.constexpr, block_half: tl.constexpr,
):  # fmt: skip
    """For one row and key head: its queries are turned in place, and its key and value go to the KV cache.

    A row of `heads` is all queries, then keys, then values. With weights, queries and keys are RMS-normalized first.
    """
    row, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    members, dims = tl.arange(0, block_group)[:, None], tl.arange(0, block_half)[None, :]
    is_dim, half = dims < size // 2, size // 2
    is_query, is_key = (members < group) & is_dim, (members == group) & is_dim
    vectors = tl.where(members < group, head * group + members, key_heads * group + head)
    source = heads + (row * key_heads * (group + 2) + vectors) * size + dims
    first = tl.load(source, is_query | is_key, 0.0).to(tl.float32)
    second = tl.load(source + half, is_query | is_key, 0.0).to(tl.float32)
    if query_weight is not None:
        scale = tl.rsqrt(tl.sum(first * first + second * second, axis=1) / size + epsilon)[:, None]
        first *= scale * _weights(query_weight + dims, key_weight + dims, members < group, is_dim)
        second *= scale * _weights(query_weight + half + dims, key_weight + half + dims, members < group, is_dim)
    cosine = tl.load(cos + row * size + dims, is_dim, 0.0).to(tl.float32)
    sine = tl.load(sin + row * size + dims, is_dim, 0.0).to(tl.float32)
    first, second = first * cosine - second * sine, second * cosine + first * sine
    tl.store(source, first, is_query)
    tl.store(source + half, second, is_query)
    target = head * cache_stride + tl.load(slots + row).to(tl.int64) * size + dims + 0 * members
    tl.store(keys + target, first, is_key)
    tl.store(keys + target + half, second, is_key)
    tl.store(values + target, tl.load(source + key_heads * size, is_key, 0.0), is_key)
    tl.store(values + target + half, tl.load(source + key_heads * size + half, is_key, 0.0), is_key)


@triton.jit
def _weights(of_queries, of_keys, is_query, is_dim):
    return tl.where(is_query, tl.load(of_queries, is_dim, 0.0), tl.load(of_keys, is_dim, 0.0)).to(tl.float32)


@triton.jit
def silu_and_multiply(both, outputs, width, block: tl.constexpr):
    """A row of `both` is the gate, and then what it multiplies."""
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    gate = tl.load(both + 2 * row * width + columns, columns < width, 0.0).to(tl.float32)
    up = tl.load(both + (2 * row + 1) * width + columns, columns < width, 0.0).to(tl.float32)
    tl.store(outputs + row * width + columns, gate * tl.sigmoid(gate) * up, columns < width)
