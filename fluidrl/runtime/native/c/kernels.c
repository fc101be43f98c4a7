/* The kernels that all compiled programs share. Built once for each compiler and processor. */

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"
#include "matmul.h"

static void matmul_double(const Product *p) {
  const double *a = p->a, *b = p->b;
  double *c = p->c;
  for (int64_t i = 0; i < p->m; i++)
    for (int64_t j = 0; j < p->n; j++) {
      double sum = 0;
      for (int64_t k = 0; k < p->k; k++)
        sum += a[row_offset(p, i) + (p->a_columns ? p->a_columns[k] : k * p->a_column)] *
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

/* Decayed optimizer moments become denormal, and those are many times slower on some processors. */
#if defined(__x86_64__)
#define FLUSH_BITS 0x8040
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#else
#define FLUSH_BITS 0
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) {}
#endif

static uint64_t flush_denormals(void) {
  const uint64_t mode = float_mode();
  set_float_mode(mode | FLUSH_BITS);
  return mode;
}

const Kernels fl_kernels = {matmul, matmul_double, scratch, flush_denormals, set_float_mode};
