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
  /* Only in a band, where c is dense. `adds` keeps what c holds, and adds the product to it.
     `finish` comes last; `kept` has c's layout, and is the output of a gradient's activation. */
  int adds;
  enum { PLAIN, TANH, RELU_GRADIENT, TANH_GRADIENT } finish;
  const float *kept;
  /* Gets the sums of b's columns, as c gets the product: a bias's gradient beside its matrix's. */
  float *b_sums;
} Product;

/* Whole cache lines, and one more so that equal buffers do not compete for the same sets. */
static inline int64_t fl_padded(int64_t bytes) { return (bytes + 127) / 64 * 64; }

/* Some rows of a band. If it `continues` a part, it adds to the totals, and otherwise sets them. */
typedef struct {
  int64_t first, rows, continues;
  char *local, **totals;
} Tile;

#define MOST_PARTS 8
#define TOTAL_ROOM(count) ((MOST_PARTS + 1) * fl_padded(8 * (count)))

typedef struct {
  void *result;
  char *room;
  int64_t count, is_double;
} Total;

/* `local` has `local_bytes` for each of MOST_PARTS threads. `row_work` counts multiply-adds. */
typedef struct {
  void (*run)(const void *call, const Tile *);
  const void *call;
  int64_t rows, tile_rows, row_work;
  char *local;
  int64_t local_bytes, count;
  const Total *totals;
} Band;

typedef struct {
  void (*matmul)(const Product *);
  void (*matmul_double)(const Product *);
  /* Copies b to dense rows at c. n is a multiple of 16. */
  void (*to_rows)(const Product *);
  void (*run_band)(const Band *);
  /* This thread's working memory, aligned to a cache line; NULL if there is not enough. */
  char *(*scratch)(int64_t bytes);
  uint64_t (*flush_denormals)(void);
  void (*restore_float_mode)(uint64_t);
} Kernels;
