/* What a compiled program may call. */

#include <stdint.h>

/* c = a · b (+ bias for each column) (then relu), with a of m × k and b of k × n.
   Strides count elements. With the tables, a[i, p] is at a_rows[i] + a_columns[p]. */
typedef struct {
  int64_t m, n, k;
  const void *a, *b, *bias;
  void *c;
  int64_t a_row, a_column, b_row, b_column, c_row, c_column;
  const int64_t *a_rows, *a_columns;
  int relu;
} Product;

typedef struct {
  void (*matmul)(const Product *);
  void (*matmul_double)(const Product *);
  /* This thread's working memory, aligned to a cache line; NULL if there is not enough. */
  char *(*scratch)(int64_t bytes);
  uint64_t (*flush_denormals)(void);
  void (*restore_float_mode)(uint64_t);
} Kernels;
