/* Root-mean-square normalisation of each row. */
void normalize(const float *input, const float *weight, float *restrict output, int64_t rows, int64_t size,
               float epsilon, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++) {
        const float *x = input + row * size;
        float squares = 0;
#pragma omp simd reduction(+ : squares)
        for (int64_t d = 0; d < size; d++) squares += x[d] * x[d];
        float factor = 1 / sqrtf(squares / size + epsilon);
        for (int64_t d = 0; d < size; d++) output[row * size + d] = x[d] * factor * weight[d];
    }
}

/* Rotary embedding, in place, of each row's first `heads` heads. The angles are (rows, size), with equal halves. */
void rotate(float *vectors, int64_t stride, const float *cos, const float *sin, int64_t rows, int64_t heads,
            int64_t size, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++)
        for (int64_t head = 0; head < heads; head++) {
            float *x = vectors + row * stride + head * size, *y = x + size / 2;
#pragma omp simd
            for (int64_t d = 0; d < size / 2; d++) {
                float a = x[d], b = y[d], c = cos[row * size + d], s = sin[row * size + d];
                x[d] = a * c - b * s, y[d] = b * c + a * s;
            }
        }
}
