/* Vectors as wide as the machine has, in the extension that GCC and Clang share. The other files follow this one. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define INLINE static inline __attribute__((always_inline))

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));

INLINE Floats splat(float x) { return x - (Floats){0}; }
INLINE Floats choose(Ints mask, Floats yes, Floats no) { return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no)); }
INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/* It gives b if either is NaN. */
#if LANES == 16
INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
#elif LANES == 8
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
#else
INLINE Floats larger(Floats a, Floats b) { return choose(a > b, a, b); }
#endif

/* 2^x for x <= 0, to float32's precision, or if `roughly` to a part in 10,000. The floor keeps subnormal numbers, which
 * are slow, out of the products.
 */
INLINE Floats power_of_two(Floats x, int roughly) {
    x = larger(splat(-80.f), x);
#if LANES == 16
    Floats whole = _mm512_roundscale_ps(x, 0);
#else
    Floats whole = x + 0x1.8p23f - 0x1.8p23f;
#endif
    Floats f = x - whole, p = (5.5008931e-2f * f + 0.24221096f) * f + 0.69328293f;
    if (!roughly)
        p = ((((1.5403530e-4f * f + 1.3333558e-3f) * f + 9.6181291e-3f) * f + 5.5504109e-2f) * f + 0.24022651f) * f +
            0.69314718f;
#if LANES == 16
    return _mm512_scalef_ps(p * f + 1.f, whole);
#else
    return (p * f + 1.f) * (Floats)((__builtin_convertvector(whole, Ints) + 127) << 23);
#endif
}

/* The lanes that `places` names, counted through a and then b. */
INLINE Floats mixed(Floats a, Floats b, Ints places) {
#ifdef __clang__
    Floats both[2] = {a, b}, result;
    for (int lane = 0; lane < LANES; lane++) result[lane] = both[places[lane] / LANES][places[lane] % LANES];
    return result;
#else
    return __builtin_shuffle(a, b, places);
#endif
}

INLINE Ints lane_numbers(void) {
    Ints lanes;
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
    return lanes;
}

/* For `mixed`: the even blocks of `half` lanes, from each of two rows in turn. The odd ones are `half` further on. */
INLINE Ints left_blocks(int half) { return lane_numbers() + (((lane_numbers() & half) != 0) & (LANES - half)); }

/* A square of LANES by LANES words. Strides are in words. */
INLINE void transpose(const void *from, int64_t from_stride, void *to, int64_t to_stride) {
    Floats square[LANES];
    for (int row = 0; row < LANES; row++) square[row] = *(const Unaligned *)((const float *)from + row * from_stride);
#pragma GCC unroll 4
    for (int round = 1; round <= __builtin_ctz(LANES); round++)
#pragma GCC unroll 16
        for (int row = 0; row < LANES; row++) {
            int half = LANES >> round;
            if (row & half) continue;
            Floats upper = square[row], lower = square[row + half];
            square[row] = mixed(upper, lower, left_blocks(half));
            square[row + half] = mixed(upper, lower, left_blocks(half) + half);
        }
    for (int row = 0; row < LANES; row++) *(Unaligned *)((float *)to + row * to_stride) = square[row];
}

/* In each lane, the sum of that row. It is a transposition that adds as it goes, and it spoils the square. */
INLINE Floats sums_of(Floats square[LANES]) {
#pragma GCC unroll 4
    for (int round = 1; round <= __builtin_ctz(LANES); round++)
#pragma GCC unroll 8
        for (int row = 0; row < LANES >> round; row++) {
            int half = LANES >> round;
            Floats upper = square[row], lower = square[row + half];
            square[row] = mixed(upper, lower, left_blocks(half)) + mixed(upper, lower, left_blocks(half) + half);
        }
    return square[0];
}

/* In every lane. */
INLINE Floats highest(Floats x) {
#pragma GCC unroll 4
    for (int round = 1; round <= __builtin_ctz(LANES); round++)
        x = larger(x, mixed(x, x, lane_numbers() ^ (LANES >> round)));
    return x;
}
