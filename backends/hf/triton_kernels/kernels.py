"""The Triton kernels. `launchers.py` gives the shapes of their tensors.

Sums and softmax are in float32. Offsets have 64 bits, since a KV cache can be larger than 32 bits reach. An argument
named `block_*` is a size rounded up to a power of two, and masks named `is_*` leave out the padding. The third argument
of `tl.load` is what a masked place reads as.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["window"])
def attend_tiles(
    queries, keys, values, tiles, entry_rows, positions, outputs, output_lse,
    query_stride, cache_stride, scale, window,
    softcap: tl.constexpr, key_heads: tl.constexpr, group: tl.constexpr, head_size: tl.constexpr,
    block_size: tl.constexpr, block_queries: tl.constexpr, block_keys: tl.constexpr,
):  # fmt: skip
    """Compute flash attention for one tile and key head. A query sees the keys within `window` up to its own position.

    An entry that sees none of the tile's keys gets the output 0 and the log-sum-exp -inf.
    """
    tile = tiles + 5 * tl.program_id(0)  # `layout.TILE_FIELDS` describes its five numbers.
    head = tl.program_id(1).to(tl.int64)
    first_entry = tl.load(tile)
    entry_count = tl.load(tile + 1)
    first_slot = tl.load(tile + 2)
    key_count = tl.load(tile + 3)
    first_position = tl.load(tile + 4)

    # Load the queries, (block_queries, block_size). A lane is one query head of one entry.
    lanes = tl.arange(0, block_queries)
    dims = tl.arange(0, block_size)
    entries = (first_entry + lanes // group).to(tl.int64)
    query_heads = head * group + lanes % group
    is_query = lanes // group < entry_count
    is_dim = dims[None, :] < head_size
    rows = tl.load(entry_rows + entries, mask=is_query, other=0).to(tl.int64)
    own_key_numbers = tl.load(positions + rows).to(tl.int32) - first_position  # Each query's own place among the keys
    query_offsets = (rows * query_stride + query_heads * head_size)[:, None] + dims[None, :]
    query = tl.load(queries + query_offsets, mask=is_query[:, None] & is_dim, other=0.0)

    # Go through the keys that any query sees, with a running softmax.
    start = tl.maximum(tl.min(tl.where(is_query, own_key_numbers - window + 1, key_count)), 0)
    stop = tl.minimum(tl.max(tl.where(is_query, own_key_numbers + 1, 0)), key_count)
    max_score = tl.full([block_queries], -1e30, tl.float32)
    weight_sum = tl.zeros([block_queries], tl.float32)
    output = tl.zeros([block_queries, block_size], tl.float32)
    for first_key in range(start, stop, block_keys):
        key_numbers = first_key + tl.arange(0, block_keys)
        key_offsets = head * cache_stride + (first_slot + key_numbers).to(tl.int64)[:, None] * head_size + dims[None, :]
        is_key = (key_numbers < stop)[:, None] & is_dim
        key = tl.load(keys + key_offsets, mask=is_key, other=0.0)  # (block_keys, block_size)

        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale  # (block_queries, block_keys)
        if softcap > 0:
            scores = softcap * (2 * tl.sigmoid(2 * scores / softcap) - 1)  # softcap * tanh(scores / softcap)
        distances = own_key_numbers[:, None] - key_numbers[None, :]
        is_seen = (distances >= 0) & (distances < window) & (key_numbers < stop)[None, :]
        scores = tl.where(is_seen, scores, -float("inf"))

        new_max_score = tl.maximum(max_score, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_max_score[:, None])
        rescale = tl.exp(max_score - new_max_score)
        value = tl.load(values + key_offsets, mask=is_key, other=0.0)
        output = output * rescale[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        weight_sum = weight_sum * rescale + tl.sum(weights, axis=1)
        max_score = new_max_score

    vectors = entries * (key_heads * group) + query_heads
    divisor = tl.where(weight_sum == 0, 1.0, weight_sum)
    tl.store(output_lse + vectors, tl.where(weight_sum == 0, -float("inf"), max_score + tl.log(divisor)), mask=is_query)
    output_pointers = outputs + vectors[:, None] * head_size + dims[None, :]
    tl.store(output_pointers, output / divisor[:, None], is_query[:, None] & is_dim)


@triton.jit(do_not_specialize=["part_count"])
def merge_parts(
    outputs, output_lse, row_entries, merged, part_count,
    heads: tl.constexpr, head_size: tl.constexpr, block_size: tl.constexpr,
):  # fmt: skip
    """Weigh the entries of one row and query head by their log-sum-exp. A negative entry is padding."""
    row = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1)
    dims = tl.arange(0, block_size)

    max_lse = tl.full([1], -1e30, tl.float32)
    weight_sum = tl.zeros([1], tl.float32)
    output = tl.zeros([block_size], tl.float32)
    for part in range(part_count):
        entry = tl.load(row_entries + row * part_count + part).to(tl.int64)
        lse = tl.load(output_lse + entry * heads + head, mask=entry >= 0, other=-float("inf"))
        part_pointers = outputs + (entry * heads + head) * head_size + dims
        part_output = tl.load(part_pointers, mask=(entry >= 0) & (dims < head_size), other=0.0)

        new_max_lse = tl.maximum(max_lse, lse)
        weight = tl.exp(lse - new_max_lse)
        rescale = tl.exp(max_lse - new_max_lse)
        output = output * rescale + weight * part_output.to(tl.float32)
        weight_sum = weight_sum * rescale + weight
        max_lse = new_max_lse

    merged_pointers = merged + (row * heads + head) * head_size + dims
    tl.store(merged_pointers, output / tl.where(weight_sum == 0, 1.0, weight_sum), mask=dims < head_size)


@triton.jit(do_not_specialize=["part_count", "lse_part_stride", "lse_head_stride", "lse_group_stride"])
def merge_level(
    outputs, output_lse, entry_rows, merged, total_lse, part_count,
    output_part_stride, output_head_stride, output_entry_stride, output_group_stride,
    lse_part_stride, lse_head_stride, lse_entry_stride, lse_group_stride,
    group: tl.constexpr, head_size: tl.constexpr, block_group: tl.constexpr, block_size: tl.constexpr,
):  # fmt: skip
    """Blend the parts of one entry and key head into its row's output so far, whose log-sum-exp is in `total_lse`.

    A part with no keys has the output 0 and the log-sum-exp -inf. Some part has a key.
    """
    entry = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1).to(tl.int64)
    members = tl.arange(0, block_group)  # The query heads of this key head's group
    dims = tl.arange(0, block_size)
    is_member = members < group
    is_value = is_member[:, None] & (dims < head_size)[None, :]
    vectors = (tl.load(entry_rows + entry) * tl.num_programs(1) + head) * group + members
    lse_offsets = head * lse_head_stride + entry * lse_entry_stride + members * lse_group_stride
    output_offsets = head * output_head_stride + entry * output_entry_stride + members * output_group_stride
    merged_pointers = merged + vectors[:, None] * head_size + dims[None, :]

    old_lse = tl.load(total_lse + vectors, is_member, 0.0)
    max_lse = tl.maximum(old_lse, -1e30)
    weight_sum = tl.exp(old_lse - max_lse)
    output = tl.load(merged_pointers, is_value, 0.0)
    for part in range(part_count):
        lse = tl.load(output_lse + part * lse_part_stride + lse_offsets, is_member, 0.0)
        part_pointers = outputs + part * output_part_stride + output_offsets[:, None] + dims[None, :]
        part_output = tl.load(part_pointers, is_value, 0.0).to(tl.float32)

        new_max_lse = tl.maximum(max_lse, lse)
        weight = tl.exp(lse - new_max_lse)
        rescale = tl.exp(max_lse - new_max_lse)
        output = output * rescale[:, None] + weight[:, None] * part_output
        weight_sum = weight_sum * rescale + weight
        max_lse = new_max_lse

    tl.store(merged_pointers, output / weight_sum[:, None], is_value)
    tl.store(total_lse + vectors, max_lse + tl.log(weight_sum), is_member)


@triton.jit
def rotate_and_store(
    heads, cos, sin, slots, keys, values, query_weight, key_weight, cache_stride, epsilon,
    key_heads: tl.constexpr, group: tl.constexpr, head_size: tl.constexpr,
    block_group: tl.constexpr, block_half: tl.constexpr,
):  # fmt: skip
    """For one row and key head, rotate the queries in place, and write the rotated key and the value to the KV cache.

    A row of `heads` is all queries, then keys, then values. With weights, queries and keys are RMS-normalized first.
    """
    row = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1).to(tl.int64)
    members = tl.arange(0, block_group)[:, None]  # The group's queries, and then its key
    dims = tl.arange(0, block_half)[None, :]
    is_dim = dims < head_size // 2
    half = head_size // 2
    is_query = (members < group) & is_dim
    is_key = (members == group) & is_dim

    # Load the first and the second half of each vector, (block_group, block_half).
    vectors = tl.where(members < group, head * group + members, key_heads * group + head)
    source = heads + (row * key_heads * (group + 2) + vectors) * head_size + dims
    first = tl.load(source, is_query | is_key, 0.0).to(tl.float32)
    second = tl.load(source + half, is_query | is_key, 0.0).to(tl.float32)
    if query_weight is not None:
        scale = tl.rsqrt(tl.sum(first * first + second * second, axis=1) / head_size + epsilon)[:, None]
        first *= scale * _norm_weights(query_weight + dims, key_weight + dims, members < group, is_dim)
        second *= scale * _norm_weights(query_weight + half + dims, key_weight + half + dims, members < group, is_dim)

    cosine = tl.load(cos + row * head_size + dims, is_dim, 0.0).to(tl.float32)
    sine = tl.load(sin + row * head_size + dims, is_dim, 0.0).to(tl.float32)
    rotated_first = first * cosine - second * sine
    rotated_second = second * cosine + first * sine
    tl.store(source, rotated_first, is_query)
    tl.store(source + half, rotated_second, is_query)

    # Adding `0 * members` gives the offsets the shape of the mask. A value lies `key_heads` vectors after its key.
    target = head * cache_stride + tl.load(slots + row).to(tl.int64) * head_size + dims + 0 * members
    tl.store(keys + target, rotated_first, is_key)
    tl.store(keys + target + half, rotated_second, is_key)
    tl.store(values + target, tl.load(source + key_heads * head_size, is_key, 0.0), is_key)
    tl.store(values + target + half, tl.load(source + key_heads * head_size + half, is_key, 0.0), is_key)


@triton.jit
def _norm_weights(query_weights, key_weights, is_query, is_dim):
    """Load the query norm's weights for the queries, and the key norm's for the key."""
    for_queries = tl.load(query_weights, is_dim, 0.0)
    for_key = tl.load(key_weights, is_dim, 0.0)
    return tl.where(is_query, for_queries, for_key).to(tl.float32)


@triton.jit
def silu_and_multiply(gate_and_up, outputs, width, block: tl.constexpr):
    """Compute silu(gate) * up for one block of a row's columns."""
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    gate = tl.load(gate_and_up + 2 * row * width + columns, columns < width, 0.0).to(tl.float32)
    up = tl.load(gate_and_up + (2 * row + 1) * width + columns, columns < width, 0.0).to(tl.float32)
    tl.store(outputs + row * width + columns, gate * tl.sigmoid(gate) * up, columns < width)


@triton.jit(do_not_specialize_on_alignment=["seeds", "steps"])
def noisy_argmax(logits, seeds, steps, tokens, vocabulary_size, block: tl.constexpr):
    """Find one row's highest logit after adding Gumbel noise. `drawing.gumbel_noise` explains the arithmetic."""
    row = tl.program_id(0).to(tl.int64)
    seed = tl.load(seeds + row).to(tl.uint64)
    first_count = tl.load(steps + row) * vocabulary_size

    # Each lane keeps the best of the tokens that it has seen.
    best_scores = tl.full([block], -float("inf"), tl.float32)
    best_tokens = tl.zeros([block], tl.int32)
    for first_token in range(0, vocabulary_size, block):
        candidates = first_token + tl.arange(0, block)
        bits = (first_count + candidates).to(tl.uint64) * 0x9E3779B97F4A7C15 + seed
        bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
        bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
        uniform = (tl.abs(bits.to(tl.int64).to(tl.float32)) + 1) * 2.0**-63
        uniform = tl.minimum(uniform, 1 - 2.0**-24)

        # Near 0, `1 - uniform` would lose the digits that matter, so -log(1 - uniform) comes from its series.
        series = uniform * (1 + uniform * (1 / 2 + uniform * (1 / 3 + uniform * (1 / 4 + uniform / 5))))
        exponential = tl.where(uniform < 1 / 32, series, -tl.log(1 - uniform))
        scores = tl.load(logits + row * vocabulary_size + candidates, candidates < vocabulary_size, -float("inf"))
        scores -= tl.log(exponential)

        is_better = scores > best_scores
        best_scores = tl.where(is_better, scores, best_scores)
        best_tokens = tl.where(is_better, candidates, best_tokens)

    is_best = best_scores == tl.max(best_scores)
    tl.store(tokens + row, tl.min(tl.where(is_best, best_tokens, vocabulary_size)))
