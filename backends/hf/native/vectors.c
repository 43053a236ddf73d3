/* Vectors as wide as the machine has, in the extension that GCC and Clang share. The other files follow this one. */
#include <math.h>
#include <stdint.h>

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

INLINE float sum_of(Floats x) {
    typedef float Four __attribute__((vector_size(16), may_alias));
    Four sum = ((Four *)&x)[0];
    for (int quarter = 1; quarter < LANES / 4; quarter++) sum += ((Four *)&x)[quarter];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* `larger` gives b if either is NaN. `scaled` is x * 2^n, for a whole n. */
#if LANES == 16
INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Floats rounded(Floats x) { return _mm512_roundscale_ps(x, 0); }
INLINE Floats scaled(Floats x, Floats n) { return _mm512_scalef_ps(x, n); }
#else
#if LANES == 8
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
#else
INLINE Floats larger(Floats a, Floats b) { return choose(a > b, a, b); }
#endif
INLINE Floats rounded(Floats x) { return x + 0x1.8p23f - 0x1.8p23f; }
INLINE Floats scaled(Floats x, Floats n) { return x * (Floats)((__builtin_convertvector(n, Ints) + 127) << 23); }
#endif

/* 2^x for x <= 0, to float32's precision. The floor keeps subnormal numbers, which are slow, out of the products. */
INLINE Floats power_of_two(Floats x) {
    x = larger(splat(-80.f), x);
    Floats whole = rounded(x), f = x - whole, p = splat(1.5403530e-4f);
    p = ((((p * f + 1.3333558e-3f) * f + 9.6181291e-3f) * f + 5.5504109e-2f) * f + 0.24022651f) * f + 0.69314718f;
    return scaled(p * f + 1.f, whole);
}
