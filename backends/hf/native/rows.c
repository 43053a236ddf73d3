/* Root-mean-square normalisation of each row. */
void normalize(const Element *input, const Element *weight, Element *restrict output, int64_t rows, int64_t size,
               float epsilon, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++) {
        const Element *x = input + row * size;
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (int64_t d = 0; d < size; d++) squares += wide(x[d]) * wide(x[d]);
        float factor = 1 / sqrtf(squares / size + epsilon);
        for (int64_t d = 0; d < size; d++) output[row * size + d] = narrow(wide(x[d]) * factor * wide(weight[d]));
    }
}

/* Rotary embedding, in place, of each row's first `heads` heads. The angles are (rows, size), with equal halves. */
void rotate(Element *vectors, int64_t stride, const Element *cos, const Element *sin, int64_t rows, int64_t heads,
            int64_t size, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++)
        for (int64_t head = 0; head < heads; head++) {
            Element *x = vectors + row * stride + head * size, *y = x + size / 2;
#pragma omp simd
            for (int64_t d = 0; d < size / 2; d++) {
                float a = wide(x[d]), b = wide(y[d]);
                float c = wide(cos[row * size + d]), s = wide(sin[row * size + d]);
                x[d] = narrow(a * c - b * s), y[d] = narrow(b * c + a * s);
            }
        }
}
