/* Support code for C exports. Each paragraph is copied into the exports that use what it defines. */

/* Inside a macro, comparing a whole number with itself draws no warning. */
#define FL_SELF(x, comparison) ((x) comparison (x))

#define FL_INLINE static inline

#if defined(FP_FAST_FMAF)
#define FL_FMA(a, b, c) fmaf(a, b, c)
#else
#define FL_FMA(a, b, c) ((a) * (b) + (c))
#endif

/* c = a b (+ bias for each column) (then relu), with a of m by k and b of k by n.
   Strides count elements. With the tables, a[i, p] is at a_rows[i] + a_columns[p]. */
typedef struct {
  int64_t m, n, k;
  const void *a, *b, *bias;
  void *c;
  int64_t a_row, a_column, b_row, b_column, c_row, c_column;
  const int64_t *a_rows, *a_columns;
  int relu;
} Product;

/* Row i of the result, `width` columns at a time. With a constant width, compilers keep the sums
   in vector registers. */
#define FL_TILES(type, width) \
  for (; j + width <= p->n && (width == 1 || p->b_column == 1); j += width) { \
    const type *a = (const type *)p->a + (p->a_rows ? p->a_rows[i] : i * p->a_row); \
    const type *b = (const type *)p->b + j * p->b_column, *bias = p->bias; \
    type *c = (type *)p->c + i * p->c_row + j * p->c_column, sums[width] = {0}; \
    for (int64_t k = 0; k < p->k; k++) { \
      const type x = a[p->a_columns ? p->a_columns[k] : k * p->a_column]; \
      const type *row = b + k * p->b_row; \
      for (int t = 0; t < width; t++) sums[t] += x * row[t]; \
    } \
    for (int t = 0; t < width; t++) { \
      const type sum = bias ? sums[t] + bias[j + t] : sums[t]; \
      c[t * p->c_column] = p->relu && sum <= 0 ? 0 : sum; \
    } \
  }

static void fl_matmul(const Product *p) {
  for (int64_t i = 0; i < p->m; i++) {
    int64_t j = 0;
    FL_TILES(float, 32)
    FL_TILES(float, 16)
    FL_TILES(float, 4)
    FL_TILES(float, 1)
  }
}

static void fl_matmul_double(const Product *p) {
  for (int64_t i = 0; i < p->m; i++) {
    int64_t j = 0;
    FL_TILES(double, 1)
  }
}

/* By its bits, which -ffast-math cannot assume away. */
static int fl_finite_float(const float *x, int64_t count) {
  int bad = 0;
  for (int64_t i = 0; i < count; i++) {
    uint32_t bits;
    memcpy(&bits, x + i, sizeof bits);
    bad |= (bits >> 23 & 0xff) == 0xff;
  }
  return !bad;
}

static int fl_finite_double(const double *x, int64_t count) {
  int bad = 0;
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits;
    memcpy(&bits, x + i, sizeof bits);
    bad |= (bits >> 52 & 0x7ff) == 0x7ff;
  }
  return !bad;
}

static void *fl_aligned(void *address) {
  return (char *)address + (32 - (uintptr_t)address % 32) % 32;
}
