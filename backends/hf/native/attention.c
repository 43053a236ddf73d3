/* Attention over the blocks of one level, blended into the output so far.
 *
 * Vectors run across queries. Both matrix products then take the stored keys and values as they lie, one broadcast
 * at a time, and the softmax needs no sum across a vector.
 */
#define WIDTH 3 /* Vectors in a tile of queries. With ROWS, the sums fit in 16 registers. */
#define ROWS 4
#define KEYS 96 /* Keys between two updates of the softmax. */
#define FEW (LANES / 2)
#define MAX_SIZE 256

typedef Floats Tile[WIDTH];

typedef struct {
    int64_t first_row, rows, first_key, keys;
} Block;

typedef struct {
    const float *queries; /* (rows, heads, group, size), with `query_stride` from row to row */
    const float *keys, *values; /* (heads, slots, size) */
    float *output, *totals; /* (rows, heads, group, size), and the log-sum-exp so far */
    int64_t query_stride, heads, group, size, slots;
    float scale;
} Operands;

/* out[r] = out[r] * keep + the sum over i of a[r * row_step + i * step] * b[i]. With no `keep`, out starts at 0. */
INLINE void product_rows(int rows, int width, const float *a, int64_t row_step, int64_t step, const Tile *b,
                         int64_t depth, const Floats *keep, Tile *out) {
    Floats sums[ROWS][WIDTH];
    for (int r = 0; r < rows; r++)
        for (int w = 0; w < width; w++) sums[r][w] = keep ? out[r][w] * keep[w] : splat(0);
#pragma GCC unroll 4
    for (int64_t i = 0; i < depth; i++)
        for (int r = 0; r < rows; r++)
            for (int w = 0; w < width; w++) sums[r][w] += a[r * row_step + i * step] * b[i][w];
    for (int r = 0; r < rows; r++)
        for (int w = 0; w < width; w++) out[r][w] = sums[r][w];
}

/* `ahead` is fetched meanwhile, 4 * depth bytes a row: what the next product will read. */
INLINE void product(int64_t rows, int width, const float *a, int64_t row_step, int64_t step, const Tile *b,
                    int64_t depth, const Floats *keep, Tile *out, const float *ahead) {
    int64_t r = 0;
    for (; r + ROWS <= rows; r += ROWS) {
        for (int64_t i = 0; i < ROWS * depth; i += 16) __builtin_prefetch(ahead + r * depth + i, 0, 2);
        product_rows(ROWS, width, a + r * row_step, row_step, step, b, depth, keep, out + r);
    }
    for (; r < rows; r++) product_rows(1, width, a + r * row_step, row_step, step, b, depth, keep, out + r);
}

/* Turn scores into weights, and say by how much the sums so far must shrink. */
INLINE void weigh(int width, Tile *scores, int64_t count, Floats *best, Floats *total, Floats *keep) {
    Tile top, sum = {0};
    for (int w = 0; w < width; w++) top[w] = best[w];
    for (int64_t k = 0; k < count; k++)
        for (int w = 0; w < width; w++) top[w] = larger(scores[k][w], top[w]);
    for (int64_t k = 0; k < count; k++)
        for (int w = 0; w < width; w++) sum[w] += scores[k][w] = power_of_two(scores[k][w] - top[w]);
    for (int w = 0; w < width; w++) {
        keep[w] = power_of_two(best[w] - top[w]);
        total[w] = total[w] * keep[w] + sum[w];
        best[w] = top[w];
    }
}

/* A block's queries are counted through its rows, each of which has `group` of them for one key head. */
INLINE const float *query_of(const Operands *o, const int64_t *rows, int64_t head, int64_t query) {
    return o->queries + rows[query / o->group] * o->query_stride + (head * o->group + query % o->group) * o->size;
}

/* Add one query's weighted sum of values to its output so far. `best` is its highest score, to base 2. */
INLINE void blend(const Operands *o, const int64_t *rows, int64_t head, int64_t query, float best, float total,
                  const float *sum, int64_t step) {
    int64_t place = (rows[query / o->group] * o->heads + head) * o->group + query % o->group;
    float before = o->totals[place], top = best * (float)M_LN2, higher = fmaxf(before, top);
    float old = expf(before - higher), own = expf(top - higher), both = old + own * total;
    float *out = o->output + place * o->size, old_share = old / both, own_share = own / both;
    for (int64_t d = 0; d < o->size; d++) out[d] = out[d] * old_share + sum[d * step] * own_share;
    o->totals[place] = higher + logf(both);
}

/* `count` of a block's queries from `first` on. */
INLINE void attend_tile(int width, const Operands *o, const int64_t *rows, Block block, int causal, int64_t head,
                        int64_t first, int count) {
    Tile queries[MAX_SIZE], sums[MAX_SIZE], scores[KEYS], best, total, keep, own_key;
    int64_t size = o->size, group = o->group;
    for (int j = 0; j < width * LANES; j++) {
        int64_t query = first + least(j, count - 1);
        const float *q = query_of(o, rows, head, query);
        for (int64_t d = 0; d < size; d++) queries[d][j / LANES][j % LANES] = q[d] * (o->scale * (float)M_LOG2E);
        own_key[j / LANES][j % LANES] = query / group;
    }
    for (int w = 0; w < width; w++) {
        best[w] = splat(-INFINITY), total[w] = splat(0);
        for (int64_t d = 0; d < size; d++) sums[d][w] = splat(0);
    }
    int64_t end = causal ? (first + count - 1) / group + 1 : block.keys;
    for (int64_t start = 0; start < end; start += KEYS) {
        int64_t keys = least(KEYS, end - start), at = (head * o->slots + block.first_key + start) * size;
        product(keys, width, o->keys + at, size, 1, queries, size, 0, scores, o->values + at);
        for (int64_t k = 0; causal && start + keys > first / group && k < keys; k++)
            for (int w = 0; w < width; w++)
                scores[k][w] = choose(own_key[w] < (float)(start + k), splat(-INFINITY), scores[k][w]);
        weigh(width, scores, keys, best, total, keep);
        product(size, width, o->values + at, 1, size, scores, keys, keep, sums, o->keys + at + keys * size);
    }
    for (int j = 0; j < count; j++) {
        int w = j / LANES, lane = j % LANES;
        blend(o, rows, head, first + j, best[w][lane], total[w][lane], (float *)sums + j, WIDTH * LANES);
    }
}

/* A decoding sequence's own keys have too few queries to fill a vector, so here vectors run along a head. */
static void attend_few(const Operands *o, const int64_t *rows, Block block, int64_t head, int count) {
    Floats queries[FEW][MAX_SIZE / LANES], sums[FEW][MAX_SIZE / LANES], total[FEW];
    float best[FEW];
    int64_t size = o->size, vectors = size / LANES;
    for (int j = 0; j < count; j++) {
        const Unaligned *q = (const Unaligned *)query_of(o, rows, head, j);
        for (int64_t v = 0; v < vectors; v++) queries[j][v] = q[v] * (o->scale * (float)M_LOG2E), sums[j][v] = splat(0);
        best[j] = -INFINITY, total[j] = splat(0);
    }
    for (int64_t start = 0; start < block.keys; start += LANES) {
        int64_t keys = least(LANES, block.keys - start), at = (head * o->slots + block.first_key + start) * size;
        const Unaligned *key = (const Unaligned *)(o->keys + at), *value = (const Unaligned *)(o->values + at);
        for (int j = 0; j < count; j++) {
            float top = best[j], scores[LANES];
            *(Unaligned *)scores = splat(-INFINITY);
            for (int64_t k = 0; k < keys; k++) {
                Floats products = splat(0);
                for (int64_t v = 0; v < vectors; v++) products += queries[j][v] * key[k * vectors + v];
                for (int64_t v = j; v < vectors; v += count) {
                    __builtin_prefetch(key + (k + LANES) * vectors + v);
                    __builtin_prefetch(value + (k + LANES) * vectors + v);
                }
                scores[k] = sum_of(products), top = scores[k] > top ? scores[k] : top;
            }
            Floats weights = power_of_two(*(Unaligned *)scores - top), keep = power_of_two(splat(best[j] - top));
            best[j] = top, total[j] = total[j] * keep + weights;
            for (int64_t v = 0; v < vectors; v++) {
                Floats sum = sums[j][v] * keep;
                for (int64_t k = 0; k < keys; k++) sum += weights[k] * value[k * vectors + v];
                sums[j][v] = sum;
            }
        }
    }
    for (int j = 0; j < count; j++) blend(o, rows, head, j, best[j], sum_of(total[j]), (float *)sums[j], 1);
}

/* One level. No query is in two of its blocks, so the threads need no locks: each claims the next tile. */
void attend(const Operands *o, const int64_t *rows, const Block *blocks, int64_t block_count, int causal, int threads) {
    int64_t claimed = 0;
#pragma omp parallel num_threads(threads)
    {
        int64_t tile = 0, mine = __atomic_fetch_add(&claimed, 1, __ATOMIC_RELAXED);
        for (const Block *block = blocks; block < blocks + block_count; block++)
            for (int64_t head = 0; head < o->heads; head++)
                for (int64_t first = 0; first < block->rows * o->group; first += WIDTH * LANES) {
                    if (tile++ != mine) continue;
                    int count = least(WIDTH * LANES, block->rows * o->group - first);
                    const int64_t *own = rows + block->first_row;
                    int few = count <= FEW && !first && !causal && o->size % LANES == 0;
                    if (few) attend_few(o, own, *block, head, count);
                    else if (count > 2 * LANES) attend_tile(3, o, own, *block, causal, head, first, count);
                    else if (count > LANES) attend_tile(2, o, own, *block, causal, head, first, count);
                    else attend_tile(1, o, own, *block, causal, head, first, count);
                    mine = __atomic_fetch_add(&claimed, 1, __ATOMIC_RELAXED);
                }
    }
}
