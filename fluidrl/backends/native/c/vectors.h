/* Vectors in the compiler's portable types, as wide as the processor's. */

#if defined(__AVX512F__)
#define LANES 16
#define BY_QUADS(f) f(0), f(4), f(8), f(12)
#define TILE_VECTORS 4
#define QUAD_LOW 0, 16, 1, 17, 4, 20, 5, 21, 8, 24, 9, 25, 12, 28, 13, 29
#define QUAD_HIGH 2, 18, 3, 19, 6, 22, 7, 23, 10, 26, 11, 27, 14, 30, 15, 31
#define EVEN_QUADS 0, 1, 2, 3, 8, 9, 10, 11, 16, 17, 18, 19, 24, 25, 26, 27
#define ODD_QUADS 4, 5, 6, 7, 12, 13, 14, 15, 20, 21, 22, 23, 28, 29, 30, 31
#elif defined(__AVX__)
#define LANES 8
#define BY_QUADS(f) f(0), f(4)
#define TILE_VECTORS 2
#define QUAD_LOW 0, 8, 1, 9, 4, 12, 5, 13
#define QUAD_HIGH 2, 10, 3, 11, 6, 14, 7, 15
#define EVEN_QUADS 0, 1, 2, 3, 8, 9, 10, 11
#define ODD_QUADS 4, 5, 6, 7, 12, 13, 14, 15
#else
#define LANES 4
#define BY_QUADS(f) f(0)
#define TILE_VECTORS 2
#define QUAD_LOW 0, 4, 1, 5
#define QUAD_HIGH 2, 6, 3, 7
#endif

/* Of x86. Tests also build 16 lanes from narrower vectors. */
#define FILLS_A_REGISTER (LANES == 8 || __AVX512CD__)

typedef float Vector __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef int32_t Mask __attribute__((vector_size(LANES * 4)));

#if defined(__clang__)
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Mask){__VA_ARGS__})
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define INLINE static inline __attribute__((always_inline))
#define SIMD _Pragma("omp simd")

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
