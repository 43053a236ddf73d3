/* The elements of tensors: float32, or with -DBFLOAT16 the upper half of one. Sums are float32 either way.
 *
 * Matrix products take their operands in 32-bit words. A word is one float32, or, where the processor multiplies
 * bfloat16 itself, two elements that are neighbours along the sum.
 */
#ifdef BFLOAT16
typedef uint16_t Element;
typedef uint16_t Elements __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef union {
    float value;
    uint32_t bits;
} Float;

/* To the nearest bfloat16, and a tie to the even one. */
#define UPPER_HALF(bits) (((bits) + 0x7FFF + ((bits) >> 16 & 1)) >> 16)

INLINE float wide(Element x) { return (Float){.bits = (uint32_t)x << 16}.value; }
INLINE Element narrow(float x) { return UPPER_HALF((Float){x}.bits); }
INLINE void store(Element *to, Floats x) { *(Elements *)to = __builtin_convertvector(UPPER_HALF((Bits)x), Elements); }

INLINE Floats load(const Element *from) {
    Elements x = *(const Elements *)from;
#if LANES == 16
    return (Floats)((Bits)_mm512_cvtepu16_epi32((__m256i)x) << 16);
#elif defined(__AVX2__)
    return (Floats)((Bits)_mm256_cvtepu16_epi32((__m128i)x) << 16);
#else
    return (Floats)(__builtin_convertvector(x, Bits) << 16);
#endif
}
#else
typedef float Element;
INLINE float wide(Element x) { return x; }
INLINE Element narrow(float x) { return x; }
INLINE void store(Element *to, Floats x) { *(Unaligned *)to = x; }
INLINE Floats load(const Element *from) { return *(const Unaligned *)from; }
#endif

#if defined(BFLOAT16) && defined(__AVX512BF16__)
#define PER_WORD 2
typedef int32_t Word __attribute__((may_alias));

INLINE Floats load_words(const Element *from) { return *(const Unaligned *)from; }

INLINE Floats multiply_add(Floats sum, Word a, Floats b) {
    return _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_epi32(a), (__m512bh)b);
}

/* Each lane's word holds that lane of `first`, then of `second`. */
INLINE Floats paired(Floats first, Floats second) {
    Ints order = lane_numbers() | (lane_numbers() + LANES) << 16;
    return (Floats)_mm512_permutexvar_epi16((__m512i)order, (__m512i)_mm512_cvtne2ps_pbh(second, first));
}

/* A matrix as words, for a product that sums along its rows. */
INLINE const Word *words_along(const Element *matrix, int64_t rows, int64_t size, Word *scratch) {
    return (const Word *)matrix;
}

/* The same for one that sums down its columns. An odd last row is paired with itself. `scratch` is overrun a little. */
INLINE const Word *words_down(const Element *matrix, int64_t rows, int64_t size, Word *scratch) {
    Ints left = lane_numbers() | (lane_numbers() + 2 * LANES) << 16, right = left + (LANES | LANES << 16);
    for (int64_t row = 0; row < rows; row += 2) {
        const Element *first = matrix + row * size, *second = row + 1 < rows ? first + size : first;
        for (int64_t d = 0; d < size; d += 2 * LANES) {
            __mmask32 inside = size - d < 2 * LANES ? (1u << (size - d)) - 1 : -1;
            __m512i upper = _mm512_maskz_loadu_epi16(inside, first + d);
            __m512i lower = _mm512_maskz_loadu_epi16(inside, second + d);
            Word *words = scratch + row / 2 * size + d;
            _mm512_storeu_si512(words, _mm512_permutex2var_epi16(upper, (__m512i)left, lower));
            _mm512_storeu_si512(words + LANES, _mm512_permutex2var_epi16(upper, (__m512i)right, lower));
        }
    }
    return scratch;
}
#else
#define PER_WORD 1
typedef float Word;
#define load_words load
#define words_down words_along

INLINE Floats multiply_add(Floats sum, Word a, Floats b) { return sum + a * b; }

INLINE const Word *words_along(const Element *matrix, int64_t rows, int64_t size, Word *restrict scratch) {
    if (sizeof(Element) == sizeof(Word)) return (const Word *)matrix;
    for (int64_t i = 0; i < rows * size; i++) scratch[i] = wide(matrix[i]);
    return scratch;
}
#endif

int elements_per_word(void) { return PER_WORD; }
