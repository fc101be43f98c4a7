/* The start of every compiled program. */

#include <math.h>
#include <string.h>

#include "kernels.h"
#include "vector_math.h"
#include "choose.h"

/* Kept out of line: one huge function takes far longer to compile, and loses `restrict`. A part is a
   stretch of the calls of steps, in which there is little to optimize. */
#if defined(__clang__)
#define FL_STEP static __attribute__((noinline, nonnull))
#define FL_PART static __attribute__((noinline))
#else
#define FL_STEP static __attribute__((noinline, noclone, nonnull))
#define FL_PART static __attribute__((noinline, optimize(1)))
#endif

static inline int64_t fl_smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t fl_larger(int64_t a, int64_t b) { return a > b ? a : b; }

/* What a program is given with every call: the shared kernels, and its real constants. */
typedef struct {
  const Kernels *kernels;
  double numbers[];
} Context;

typedef struct {
  const Context *context;
  const int64_t *at;
  void *const *arrays;
  char *scratch;
} Call;

#define FL_OPEN(call)                                \
  const Kernels *kernels = (call)->context->kernels; \
  const double *numbers = (call)->context->numbers;  \
  const int64_t *at = (call)->at;                    \
  void *const *arrays = (call)->arrays;              \
  char *scratch = (call)->scratch
