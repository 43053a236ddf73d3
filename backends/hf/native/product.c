/* A linear layer, with what follows it done while the sums are in registers.
 *
 * Weights come in panels of COLUMNS outputs, (panels, depth, COLUMNS) in words. A panel stays in the core's own cache
 * while all rows pass it. In a gated layer, a panel's first half is the gate and its second half what that multiplies.
 */
#define PANEL (LANES == 16 ? 4 : 2) /* Vectors across. With STRIP, the sums fill three quarters of the registers. */
#define COLUMNS (PANEL * LANES)
#define ACROSS (COLUMNS * PER_WORD) /* Elements in one step of depth. */
#define STRIP 6

typedef struct {
    const Word *input; /* (rows, depth) */
    const Element *weights;
    const Floats *bias;
    const Element *residual; /* Like the output, or null */
    Element *output; /* (rows, width) */
    int64_t rows, depth, width, gated;
} Product;

int panel_columns(void) { return COLUMNS; }

INLINE Floats silu(Floats x) {
    Floats small = power_of_two(choose(x < 0, x, -x) * (float)M_LOG2E, 0);
    return x * choose(x < 0, small, splat(1)) / (1 + small);
}

/* `ahead` is fetched meanwhile, a line for each step in depth, and so are the next strip's rows. */
INLINE void strip(int count, const Product *p, int64_t row, int64_t panel, const char *ahead) {
    const Element *weights = p->weights + panel * p->depth * ACROSS;
    const Word *input = p->input + row * p->depth;
    int64_t depth = p->depth, vectors = p->gated ? PANEL / 2 : PANEL, at = row * p->width + panel * vectors * LANES;
    Floats sums[STRIP][PANEL];
    for (int r = 0; r < count; r++)
        for (int v = 0; v < PANEL; v++) {
            sums[r][v] = p->bias[panel * PANEL + v];
            if (v < vectors) __builtin_prefetch(p->output + at + r * p->width + v * LANES, 1, 2);
            if (p->residual) __builtin_prefetch(p->residual + at + r * p->width + v * LANES, 0, 2);
        }
#pragma GCC unroll 2
    for (int64_t i = 0; i < depth; i++) {
        __builtin_prefetch(ahead + 64 * i, 0, 2);
        __builtin_prefetch(input + STRIP * (depth + i), 0, 2);
        for (int r = 0; r < count; r++)
            for (int v = 0; v < PANEL; v++) {
                Floats words = load_words(weights + i * ACROSS + v * LANES * PER_WORD);
                sums[r][v] = multiply_add(sums[r][v], input[r * depth + i], words);
            }
    }
    for (int r = 0; r < count; r++) {
        Element *out = p->output + at + r * p->width;
        const Element *residual = p->residual ? p->residual + at + r * p->width : 0;
        if (p->gated)
            for (int v = 0; v < PANEL / 2; v++) store(out + v * LANES, silu(sums[r][v]) * sums[r][v + PANEL / 2]);
        else if (residual)
            for (int v = 0; v < PANEL; v++) store(out + v * LANES, sums[r][v] + load(residual + v * LANES));
        else
            for (int v = 0; v < PANEL; v++) store(out + v * LANES, sums[r][v]);
    }
}

/* Many rows are split among the threads too, so that an odd number of panels leaves none idle. */
void multiply(const Product *p, int threads) {
    int64_t panels = p->width / (p->gated ? COLUMNS / 2 : COLUMNS), block_rows = 32 * STRIP;
    int64_t blocks = (p->rows + block_rows - 1) / block_rows, panel_strips = (ACROSS * sizeof(Element) + 63) / 64;
#pragma omp parallel for collapse(2) schedule(guided) num_threads(threads)
    for (int64_t panel = 0; panel < panels; panel++)
        for (int64_t part = 0; part < blocks; part++) {
            int64_t first = part * block_rows, end = least(p->rows, first + block_rows), row = first;
            const char *next = (const char *)(p->weights + (panel + 1) * p->depth * ACROSS);
            for (; row + STRIP <= end; row += STRIP)
                strip(STRIP, p, row, panel, next + least((row - first) / STRIP, panel_strips - 1) * 64 * p->depth);
            for (; row + 2 <= end; row += 2) strip(2, p, row, panel, next);
            if (row < end) strip(1, p, row, panel, next);
        }
}
