/* Attention over the blocks of one level, merged into the output so far.
 *
 * Vectors run across queries. Both matrix products then take the stored keys and values as they lie, one broadcast
 * at a time, and the softmax needs no sum across a vector.
 */
#define WIDTH 3 /* Vectors in a tile of queries. With ROWS, the sums fill three quarters of the registers. */
#define ROWS (LANES == 16 ? 8 : 4)
#define KEYS 96 /* Keys between two updates of the softmax. */
#define FEW 4 /* Queries that `attend_few` takes at once. */
#define AHEAD 16 /* Keys between a prefetch and its use. */
#define MAX_SIZE 256

typedef Floats Tile[WIDTH];

typedef struct {
    int64_t first_row, rows, first_key, keys;
} Block;

typedef struct {
    const Element *queries; /* (rows, heads, group, size), with `query_stride` from row to row */
    const Element *keys, *values; /* (heads, slots, size) */
    float *output, *totals; /* (rows, heads, group, size), and the log-sum-exp so far */
    int64_t query_stride, heads, group, size, slots;
    float scale, softcap; /* 0 is no cap. */
} Operands;

/* out[r] = out[r] * keep + the sum over i of a[r * row_step + i * step] * b[i]. With no `keep`, out starts at 0. */
INLINE void product_rows(int rows, int width, const Word *a, int64_t row_step, int64_t step, const Tile *b,
                         int64_t depth, const Floats *keep, Tile *out) {
    Floats sums[ROWS][WIDTH];
    for (int r = 0; r < rows; r++)
        for (int w = 0; w < width; w++) sums[r][w] = keep ? out[r][w] * keep[w] : splat(0);
#pragma GCC unroll 4
    for (int64_t i = 0; i < depth; i++)
        for (int r = 0; r < rows; r++)
            for (int w = 0; w < width; w++)
                sums[r][w] = multiply_add(sums[r][w], a[r * row_step + i * step], b[i][w]);
    for (int r = 0; r < rows; r++)
        for (int w = 0; w < width; w++) out[r][w] = sums[r][w];
}

/* `ahead` is fetched meanwhile, 4 * depth bytes a row: what the next product will read. */
INLINE void product(int64_t rows, int width, const Word *a, int64_t row_step, int64_t step, const Tile *b,
                    int64_t depth, const Floats *keep, Tile *out, const void *ahead) {
    int64_t r = 0;
    for (; r + ROWS <= rows; r += ROWS) {
        for (int64_t i = 0; i < ROWS * depth; i += 16) __builtin_prefetch((const Word *)ahead + r * depth + i, 0, 2);
        product_rows(ROWS, width, a + r * row_step, row_step, step, b, depth, keep, out + r);
    }
    for (; r < rows; r++) product_rows(1, width, a + r * row_step, row_step, step, b, depth, keep, out + r);
}

/* cap * tanh(x / cap) */
INLINE Floats capped(Floats x, float cap) {
    Floats decay = power_of_two(larger(x, -x) * (-2 * (float)M_LOG2E / cap), 0);
    Floats size = cap * (1 - decay) / (1 + decay);
    return choose(x < 0, -size, size);
}

/* Turn scores into weights, as words from the start of `scores`, and say by how much the sums so far must shrink. */
INLINE void weigh(int width, Tile *scores, int64_t count, float scale, Floats *best, Floats *total, Floats *keep) {
    Tile top, sum = {0};
    for (int w = 0; w < width; w++) top[w] = scores[0][w];
    for (int64_t k = 1; k < count; k++)
        for (int w = 0; w < width; w++) top[w] = larger(scores[k][w], top[w]);
    for (int w = 0; w < width; w++) top[w] = larger(top[w] * scale, best[w]);
    for (int64_t k = 0; k < count; k += PER_WORD)
        for (int w = 0; w < width; w++) {
            Floats weights = power_of_two(scores[k][w] * scale - top[w], PER_WORD == 2);
            sum[w] += weights;
#if PER_WORD == 2
            Floats next = k + 1 < count ? power_of_two(scores[k + 1][w] * scale - top[w], 1) : splat(0);
            sum[w] += next, weights = paired(weights, next);
#endif
            scores[k / PER_WORD][w] = weights;
        }
    for (int w = 0; w < width; w++) {
        keep[w] = power_of_two(best[w] - top[w], 0);
        total[w] = total[w] * keep[w] + sum[w];
        best[w] = top[w];
    }
}

/* A block's queries are counted through its rows, each of which has `group` of them for one key head. */
INLINE const Element *query_of(const Operands *o, const int64_t *rows, int64_t head, int64_t query) {
    return o->queries + rows[query / o->group] * o->query_stride + (head * o->group + query % o->group) * o->size;
}

INLINE int64_t place_of(const Operands *o, const int64_t *rows, int64_t head, int64_t query) {
    return (rows[query / o->group] * o->heads + head) * o->group + query % o->group;
}

/* Add one query's weighted sum of values to its output so far. `best` is its highest score, to base 2. */
INLINE void merge(const Operands *o, const int64_t *rows, int64_t head, int64_t query, float best, float total,
                  const float *sum) {
    int64_t place = place_of(o, rows, head, query);
    float before = o->totals[place], top = best * (float)M_LN2, higher = fmaxf(before, top);
    float old = expf(before - higher), own = expf(top - higher), both = old + own * total;
    float *out = o->output + place * o->size, old_share = old / both, own_share = own / both;
    for (int64_t d = 0; d < o->size; d++) out[d] = out[d] * old_share + sum[d] * own_share;
    o->totals[place] = higher + logf(both);
}

/* `count` of a block's queries from `first` on. `hidden`, if given, is how many keys a window hides from each row. */
INLINE void attend_tile(int width, const Operands *o, const int64_t *rows, const int64_t *hidden, Block block,
                        int causal, int64_t head, int64_t first, int count) {
    Tile queries[MAX_SIZE], sums[MAX_SIZE], scores[KEYS], best, total, keep, own_key, oldest_key;
    Word scratch[KEYS * MAX_SIZE] __attribute__((aligned(64)));
    int64_t size = o->size, words = size / PER_WORD, group = o->group, least_hidden = block.keys, most_hidden = 0;
    for (int w = 0; w < width; w++) {
        Word own[LANES][MAX_SIZE] __attribute__((aligned(64)));
        for (int lane = 0; lane < LANES; lane++) {
            int64_t query = first + least(w * LANES + lane, count - 1);
            memmove(own[lane], words_along(query_of(o, rows, head, query), 1, size, own[lane]), words * sizeof(Word));
            int64_t oldest = hidden ? hidden[query / group] : 0;
            own_key[w][lane] = query / group, oldest_key[w][lane] = oldest;
            least_hidden = least(least_hidden, oldest), most_hidden = oldest > most_hidden ? oldest : most_hidden;
        }
        for (int64_t d = 0; d < words; d += LANES) transpose(own[0] + d, MAX_SIZE, queries[d] + w, WIDTH * LANES);
    }
    for (int w = 0; w < width; w++) {
        best[w] = splat(-1e30f), total[w] = splat(0); /* Finite, since a window may hide all of the first keys. */
        for (int64_t d = 0; d < size; d++) sums[d][w] = splat(0);
    }
    int64_t end = causal ? (first + count - 1) / group + 1 : block.keys;
    for (int64_t start = least_hidden; start < end; start += KEYS) {
        int64_t keys = least(KEYS, end - start), at = (head * o->slots + block.first_key + start) * size;
        for (int j = 0; start + keys == end && j < count; j++) {
            const float *output = o->output + place_of(o, rows, head, first + j) * size;
            for (int64_t d = 0; d < size; d += 16) __builtin_prefetch(output + d, 1, 2);
        }
        const Word *key = words_along(o->keys + at, keys, size, scratch);
        product(keys, width, key, words, 1, queries, words, 0, scores, o->values + at);
        for (int64_t k = 0; o->softcap && k < keys; k++)
            for (int w = 0; w < width; w++) scores[k][w] = capped(scores[k][w], o->softcap / o->scale);
        for (int64_t k = 0; k < least(keys, most_hidden - start); k++)
            for (int w = 0; w < width; w++)
                scores[k][w] = choose(oldest_key[w] > (float)(start + k), splat(-INFINITY), scores[k][w]);
        for (int64_t k = 0; causal && start + keys > first / group && k < keys; k++)
            for (int w = 0; w < width; w++)
                scores[k][w] = choose(own_key[w] < (float)(start + k), splat(-INFINITY), scores[k][w]);
        weigh(width, scores, keys, o->scale * (float)M_LOG2E, best, total, keep);
        const Word *value = words_down(o->values + at, keys, size, scratch);
        int64_t depth = (keys + PER_WORD - 1) / PER_WORD;
        product(size, width, value, 1, size, scores, depth, keep, sums, o->keys + at + keys * size);
    }
    for (int w = 0; w < width; w++) {
        float own[LANES][MAX_SIZE] __attribute__((aligned(64)));
        for (int64_t d = 0; d < size; d += LANES) transpose(sums[d] + w, WIDTH * LANES, own[0] + d, MAX_SIZE);
        for (int lane = 0; lane < least(LANES, count - w * LANES); lane++)
            merge(o, rows, head, first + w * LANES + lane, best[w][lane], total[w][lane], own[lane]);
    }
}

/* A decoding sequence's own keys have too few queries to fill a vector, so here vectors run along a head. Each key and
 * value is loaded once for all `count` queries.
 */
INLINE void attend_few(int count, const Operands *o, const int64_t *rows, Block block, int64_t head, int64_t first) {
    Floats queries[FEW][MAX_SIZE / LANES], sums[FEW][MAX_SIZE / LANES], total[FEW];
    float best[FEW];
    int64_t size = o->size, vectors = size / LANES;
    for (int j = 0; j < count; j++) {
        const Element *q = query_of(o, rows, head, first + j);
        for (int64_t v = 0; v < vectors; v++)
            queries[j][v] = load(q + v * LANES) * (o->scale * (float)M_LOG2E), sums[j][v] = splat(0);
        best[j] = -INFINITY, total[j] = splat(0);
    }
    for (int64_t start = 0; start < block.keys; start += LANES) {
        int64_t keys = least(LANES, block.keys - start), at = (head * o->slots + block.first_key + start) * size;
        const Element *key = o->keys + at, *value = o->values + at;
        Floats products[FEW][LANES], weights[FEW], keep[FEW];
        for (int k = 0; k < LANES; k++) {
            Floats sum[FEW] = {0};
            for (int64_t v = 0; k < keys && v < vectors; v++) {
                __builtin_prefetch(key + (k + AHEAD) * size + v * LANES);
                __builtin_prefetch(value + (k + AHEAD) * size + v * LANES);
                Floats part = load(key + k * size + v * LANES);
                for (int j = 0; j < count; j++) sum[j] += queries[j][v] * part;
            }
            for (int j = 0; j < count; j++) products[j][k] = sum[j];
        }
        for (int j = 0; j < count; j++) {
            Floats scores = sums_of(products[j]);
            if (o->softcap) scores = capped(scores, o->softcap * (float)M_LOG2E);
            scores = choose(lane_numbers() < (int)keys, scores, splat(-INFINITY));
            Floats top = larger(highest(scores), splat(best[j]));
            weights[j] = power_of_two(scores - top, 0), keep[j] = power_of_two(best[j] - top, 0);
            best[j] = top[0], total[j] = total[j] * keep[j] + weights[j];
        }
        for (int64_t v = 0; v < vectors; v++) {
            Floats sum[FEW];
            for (int j = 0; j < count; j++) sum[j] = sums[j][v] * keep[j];
            for (int64_t k = 0; k < keys; k++) {
                Floats part = load(value + k * size + v * LANES);
                for (int j = 0; j < count; j++) sum[j] += weights[j][k] * part;
            }
            for (int j = 0; j < count; j++) sums[j][v] = sum[j];
        }
    }
    for (int j = 0; j < count; j++) {
        float sum = 0;
        for (int lane = 0; lane < LANES; lane++) sum += total[j][lane];
        merge(o, rows, head, first + j, best[j], sum, (float *)sums[j]);
    }
}

/* With `width` and `count` as constants, the sums stay in registers. */
static void attend_some(const Operands *o, const int64_t *rows, const int64_t *hidden, Block block, int causal,
                        int64_t head, int64_t first) {
    int count = least(WIDTH * LANES, block.rows * o->group - first);
    if (count > 2 * LANES) attend_tile(3, o, rows, hidden, block, causal, head, first, count);
    else if (count > LANES) attend_tile(2, o, rows, hidden, block, causal, head, first, count);
    else if (count > LANES / 2 || causal || hidden || o->size % LANES)
        attend_tile(1, o, rows, hidden, block, causal, head, first, count);
    else
        for (; count > 0; count -= FEW, first += FEW)
            if (count == 1) attend_few(1, o, rows, block, head, first);
            else if (count == 2) attend_few(2, o, rows, block, head, first);
            else if (count == 3) attend_few(3, o, rows, block, head, first);
            else attend_few(FEW, o, rows, block, head, first);
}

/* One level. No query is in two of its blocks, so the threads need no locks: each claims the next tile. */
void attend(const Operands *o, const int64_t *rows, const int64_t *hidden, const Block *blocks, int64_t block_count,
            int causal, int threads) {
    int64_t claimed = 0;
#pragma omp parallel num_threads(threads)
    {
        int64_t tile = 0, mine = __atomic_fetch_add(&claimed, 1, __ATOMIC_RELAXED);
        for (const Block *block = blocks; block < blocks + block_count; block++)
            for (int64_t head = 0; head < o->heads; head++)
                for (int64_t first = 0; first < block->rows * o->group; first += WIDTH * LANES) {
                    if (tile++ != mine) continue;
                    int64_t row = block->first_row;
                    attend_some(o, rows + row, hidden ? hidden + row : 0, *block, causal, head, first);
                    mine = __atomic_fetch_add(&claimed, 1, __ATOMIC_RELAXED);
                }
    }
}
