/* The kernels that all compiled programs share. Built once for each compiler and processor. */

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kernels.h"

#include "float_mode.h"
#include "vector_math.h"
#include "vectors.h"

#include "finishes.h"
#include "tiles.h"

#include "dots.h"
#include "matmul.h"
#include "small_matmul.h"
#include "threads.h"

#include "bands.h"

#define LEAST_ROWS (8 * TILE_ROWS)

typedef struct {
  const Product *product;
  int64_t size;
  int by_columns;
} Cuts;

/* Each element is summed in the same order however the product is cut. */
static void multiply_part(const void *job, int64_t part, int thread) {
  const Cuts *cuts = job;
  Product p = *cuts->product;
  const int64_t first = part * cuts->size;
  if (cuts->by_columns) {
    p.n = smaller(cuts->size, p.n - first);
    skip_columns(&p, first);
  } else {
    p.m = smaller(cuts->size, p.m - first);
    skip_rows(&p, first);
  }
  by_panels(&p);
}

static void by_shared_panels(const Product *p) {
  const int64_t work = p->m * p->n * p->k;
  if (!is_worth_sharing(work)) {
    by_panels(p);
    return;
  }
  const int by_columns = p->n / PANEL >= p->m / (2 * LEAST_ROWS) && p->n > PANEL;
  const int64_t length = by_columns ? p->n : p->m, unit = by_columns ? PANEL : LEAST_ROWS;
  const int64_t size = (length / (4 * thread_limit) / unit + 1) * unit;
  share(multiply_part, &(Cuts){p, size, by_columns}, (length + size - 1) / size, work, MOST_THREADS);
}

static void in_float(const Product *p) {
  const int narrow = 2 * p->n <= LANES && !p->a_rows;
  if (narrow && p->a_column == 1 && p->k >= LANES && p->k <= LONGEST_DOT && !p->adds)
    by_dots(p);
  else if (narrow && p->a_row == 1 && p->m > p->n && !p->bias)
    /* The transposed product fills its vectors. */
    by_panels(&(Product){.m = p->n, .n = p->m, .k = p->k, .a = p->b, .b = p->a, .c = p->c,
                         .a_row = p->b_column, .a_column = p->b_row, .b_row = p->a_column,
                         .b_column = 1, .c_row = p->c_column, .c_column = p->c_row,
                         .relu = p->relu, .adds = p->adds});
  else
    by_shared_panels(p);
}

/* Past this many terms, the sum of the passes would itself drift. */
#define LONGEST_IN_FLOAT (64 * DEPTH)
#define MOST_TOTALS (1 << 14)

/* Multiplies in float32 a block of terms at a time, and adds the blocks in float64. */
__attribute__((noinline)) static void in_blocks(const Product *p, int64_t row, int64_t column,
                                                int64_t m, int64_t n) {
  double totals[MOST_TOTALS];
  float *c = (float *)p->c + row * p->c_row + column * p->c_column;
  const float *bias = p->bias;
  for (int64_t at = 0; at < m * n; at++) totals[at] = bias ? bias[column + at % n] : 0;
  for (int64_t start = 0; start < p->k; start += LONGEST_IN_FLOAT) {
    Product block = *p;
    block.m = m, block.n = n, block.k = smaller(LONGEST_IN_FLOAT, p->k - start);
    block.bias = NULL, block.relu = 0;
    skip_rows(&block, row), skip_columns(&block, column), skip_terms(&block, start);
    in_float(&block);
    for (int64_t i = 0; i < m; i++)
      for (int64_t j = 0; j < n; j++) totals[i * n + j] += c[i * p->c_row + j * p->c_column];
  }
  for (int64_t i = 0; i < m; i++)
    for (int64_t j = 0; j < n; j++) {
      const float y = (float)totals[i * n + j];
      c[i * p->c_row + j * p->c_column] = p->relu && y <= 0 ? 0 : y;
    }
}

static void matmul(const Product *p) {
  if (p->b_sums && is_small(p) && has_whole_tiles(p)) {
    by_small_tiles_summing_b(p);
    return;
  }
  if (p->b_sums)
    matmul(&(Product){.m = 1, .n = p->n, .k = p->k, .a = &(float){1}, .b = p->b, .c = p->b_sums,
                      .b_row = p->b_row, .b_column = p->b_column, .c_column = 1, .adds = p->adds});
  if (is_small(p)) {
    by_small_tiles(p);
    return;
  }
  if (p->k <= LONGEST_IN_FLOAT || !p->n) {
    in_float(p);
    if (p->finish) finish_stored(p->finish, p->c, p->kept, p->m * p->n);
    return;
  }
  const int64_t n = smaller(p->n, 128), m = MOST_TOTALS / n;
  for (int64_t row = 0; row < p->m; row += m)
    for (int64_t column = 0; column < p->n; column += n)
      in_blocks(p, row, column, smaller(m, p->m - row), smaller(n, p->n - column));
}

static void matmul_double(const Product *p) {
  const double *a = p->a, *b = p->b;
  double *c = p->c;
  for (int64_t i = 0; i < p->m; i++)
    for (int64_t j = 0; j < p->n; j++) {
      double sum = 0;
      for (int64_t k = 0; k < p->k; k++)
        sum += a[p->a_rows ? p->a_rows[i] + p->a_columns[k] : i * p->a_row + k * p->a_column] *
               b[k * p->b_row + j * p->b_column];
      c[i * p->c_row + j * p->c_column] = sum;
    }
}

/* One block serves all the programs of a thread, which keeps it warm in the cache.
   Its first cache line holds its size. */
static pthread_key_t scratch_key;

__attribute__((constructor)) static void make_scratch_key(void) {
  pthread_key_create(&scratch_key, free);
}

static char *scratch(int64_t bytes) {
  void *block = pthread_getspecific(scratch_key);
  if (!block || *(int64_t *)block < bytes) {
    free(block);
    if (posix_memalign(&block, 64, 64 + bytes)) block = NULL;
    pthread_setspecific(scratch_key, block);
    if (!block) return NULL;
    *(int64_t *)block = bytes;
  }
  return (char *)block + 64;
}

static void to_rows(const Product *p) { pack(p, p->n, p->c); }

const Kernels fl_kernels = {
    matmul, matmul_double, to_rows, run_band, scratch, flush_denormals, set_float_mode};
