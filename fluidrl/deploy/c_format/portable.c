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

#define FL_A(a, p, row, column) \
  (a)[((p)->a_rows ? (p)->a_rows[row] : (row) * (p)->a_row) + \
      ((p)->a_columns ? (p)->a_columns[column] : (column) * (p)->a_column)]

/* Adds four weighted rows of b to c. A count in eights lets compilers vectorise this at -O2. */
static void fl_add_rows(float *restrict c, const float *restrict b, int64_t b_row, int64_t eights,
                        float w, float x, float y, float z) {
  for (int64_t j = 0; j < eights * 8; j++)
    c[j] += (w * b[j] + x * b[b_row + j]) + (y * b[2 * b_row + j] + z * b[3 * b_row + j]);
}

/* A float32 sum of very many terms would drift. */
static void fl_long_matmul(const Product *p) {
  const float *a = p->a, *b = p->b, *bias = p->bias;
  for (int64_t i = 0; i < p->m; i++)
    for (int64_t first = 0; first < p->n; first += 32) {
      const int64_t width = p->n - first < 32 ? p->n - first : 32;
      float *c = (float *)p->c + i * p->c_row + first;
      double sums[32];
      for (int64_t j = 0; j < width; j++) sums[j] = bias ? bias[first + j] : 0;
      for (int64_t k = 0; k < p->k; k++) {
        const double x = FL_A(a, p, i, k);
        for (int64_t j = 0; j < width; j++) sums[j] += x * b[k * p->b_row + (first + j) * p->b_column];
      }
      for (int64_t j = 0; j < width; j++) c[j] = p->relu && sums[j] <= 0 ? 0 : (float)sums[j];
    }
}

/* The rows of c are dense. */
static void fl_matmul(const Product *p) {
  const float *a = p->a, *b = p->b, *bias = p->bias;
  const int64_t eights = p->b_column == 1 ? p->n / 8 : 0, wide = eights * 8;
  if (p->k > 4096) {
    fl_long_matmul(p);
    return;
  }
  for (int64_t i = 0; i < p->m; i++) {
    float *c = (float *)p->c + i * p->c_row;
    int64_t k;
    for (int64_t j = 0; j < p->n; j++) c[j] = bias ? bias[j] : 0;
    for (k = 0; wide && k + 4 <= p->k; k += 4)
      fl_add_rows(c, b + k * p->b_row, p->b_row, eights, FL_A(a, p, i, k), FL_A(a, p, i, k + 1),
                  FL_A(a, p, i, k + 2), FL_A(a, p, i, k + 3));
    for (k = p->k / 4 * 4; wide && k < p->k; k++) {
      const float x = FL_A(a, p, i, k);
      for (int64_t j = 0; j < wide; j++) c[j] += x * b[k * p->b_row + j];
    }
    for (int64_t j = wide; j < p->n; j++) {
      float sum = c[j];
      for (k = 0; k < p->k; k++) sum += FL_A(a, p, i, k) * b[k * p->b_row + j * p->b_column];
      c[j] = sum;
    }
    if (p->relu)
      for (int64_t j = 0; j < p->n; j++) c[j] = c[j] <= 0 ? 0 : c[j];
  }
}

static void fl_matmul_double(const Product *p) {
  const double *a = p->a, *b = p->b;
  for (int64_t i = 0; i < p->m; i++)
    for (int64_t j = 0; j < p->n; j++) {
      double sum = 0;
      for (int64_t k = 0; k < p->k; k++) sum += FL_A(a, p, i, k) * b[k * p->b_row + j * p->b_column];
      ((double *)p->c)[i * p->c_row + j] = sum;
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
