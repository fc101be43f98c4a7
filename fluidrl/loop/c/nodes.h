/* The twins of nodes.py, ordering.py, schedules.py and programs.py. To give up, a kernel gives 1. */

#define LIST(Item)     \
  struct {             \
    int64_t count;     \
    const Item *items; \
  }
#define EACH(item, list) \
  for (__auto_type item = (list).items; item < (list).items + (list).count; item++)

enum { BOOL, UINT8, INT32, INT64, FLOAT32, FLOAT64 };
static const int64_t WIDTHS[] = {1, 1, 4, 8, 4, 8};

typedef struct {
  void *data;
  int64_t type;
} Typed;

static inline int64_t whole_at(Typed array, int64_t at) {
  switch (array.type) {
    case BOOL: return ((const uint8_t *)array.data)[at] != 0;
    case UINT8: return ((const uint8_t *)array.data)[at];
    case INT32: return ((const int32_t *)array.data)[at];
    default: return ((const int64_t *)array.data)[at];
  }
}

static inline double real_at(Typed array, int64_t at) {
  if (array.type == FLOAT32) return ((const float *)array.data)[at];
  if (array.type == FLOAT64) return ((const double *)array.data)[at];
  return (double)whole_at(array, at);
}

static inline void put_real(Typed array, int64_t at, double number) {
  if (array.type == FLOAT32) ((float *)array.data)[at] = (float)number;
  else ((double *)array.data)[at] = number;
}

static inline void put_whole(Typed array, int64_t at, int64_t number) {
  if (array.type == INT64) ((int64_t *)array.data)[at] = number;
  else if (array.type == INT32) ((int32_t *)array.data)[at] = (int32_t)number;
  else ((uint8_t *)array.data)[at] = (uint8_t)number;
}

/* Most rows are one or a few numbers, for which a call costs more than the copy. */
static inline void copy_row(void *to, int64_t row, const void *from, int64_t source, int64_t bytes) {
  char *target = (char *)to + row * bytes;
  const char *origin = (const char *)from + source * bytes;
  switch (bytes) {
    case 4: memcpy(target, origin, 4); break;
    case 8: memcpy(target, origin, 8); break;
    case 12: memcpy(target, origin, 12); break;
    case 16: memcpy(target, origin, 16); break;
    default: memcpy(target, origin, bytes);
  }
}

/* Row i of `to` becomes `rows[i]` of `from`. */
__attribute__((noinline)) static void take_rows(char *to, const char *from, const int64_t *rows,
                                                int64_t count, int64_t bytes) {
#define TAKE(size) for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + rows[i] * size, size)
  if (bytes == 4) TAKE(4);
  else if (bytes == 8) TAKE(8);
  else if (bytes == 12) TAKE(12);
  else if (bytes == 16) TAKE(16);
  else TAKE(bytes);
#undef TAKE
}

typedef struct {
  Typed target, source;
  int64_t size, stride;
} Copy;

int fl_copy(const Copy *c) {
  if (c->stride && c->target.type == c->source.type)
    memmove(c->target.data, c->source.data, c->size * WIDTHS[c->source.type]);
  else if (c->target.type >= FLOAT32)
    for (int64_t i = 0; i < c->size; i++) put_real(c->target, i, real_at(c->source, i * c->stride));
  else
    for (int64_t i = 0; i < c->size; i++)
      put_whole(c->target, i, whole_at(c->source, i * c->stride));
  return 0;
}

int fl_increment(int64_t *const *count) {
  ++**count;
  return 0;
}

typedef struct {
  int64_t *now, *seen, *due, every, after;
} Clock;

int fl_clock(const Clock *c) {
  *c->due = *c->now >= c->after ? *c->now / c->every - *c->seen / c->every : 0;
  *c->seen = *c->now;
  return 0;
}

typedef struct {
  int64_t *now, *due, least;
} Reached;

int fl_reached(const Reached *r) {
  *r->due = *r->now >= r->least;
  return 0;
}

typedef struct {
  Typed value;
  int64_t size, width;
  const double *low, *high;
  double *latest;
} Watch;

int fl_watch(const Watch *w) {
  double sum = -0.0;
  for (int64_t start = 0; start < w->size; start += w->width)
    for (int64_t i = 0; i < w->width; i++) {
      const double number = real_at(w->value, start + i);
      if (!(number >= w->low[i] && number <= w->high[i])) return 1;
      sum += number;
    }
  if (w->latest) *w->latest = sum / w->size;
  return 0;
}

typedef struct {
  void *rows, *initial;
  int64_t bytes;
  const uint8_t *flags;
  int64_t count;
} Restore;

int fl_restore(const Restore *r) {
  for (int64_t i = 0; i < r->count; i++)
    if (r->flags[i]) copy_row(r->rows, i, r->initial, 0, r->bytes);
  return 0;
}

/* The start of NumPy's `bitgen_t`. */
typedef struct {
  void *state;
  uint64_t (*next_64)(void *state);
  uint32_t (*next_32)(void *state);
} Bits;

typedef struct {
  const Bits *bits;
  int64_t *order, count;
} Shuffle;

/* As NumPy's `permutation`, which draws again when a number is too large. Here such a number swaps a
   row with itself, since the processor could not foresee a branch. */
int fl_shuffle(const Shuffle *s) {
  const Bits bits = *s->bits;
  int64_t *const order = s->order;
  for (int64_t i = 0; i < s->count; i++) order[i] = i;
  for (int64_t i = s->count - 1; i > 0;) {
    const uint64_t mask = UINT64_MAX >> __builtin_clzll(i);
    for (const int64_t last = mask >> 1; i > last;) {
      const int64_t drawn = mask & (i >> 32 ? bits.next_64(bits.state) : bits.next_32(bits.state));
      const int64_t other = drawn < i ? drawn : i, row = order[i];
      order[i] = order[other], order[other] = row;
      i -= drawn <= i;
    }
  }
  return 0;
}

typedef struct {
  const uint8_t *flags;
  int64_t count, size, *order, *parts;
} Select;

int fl_select(const Select *s) {
  int64_t found = 0;
  for (int64_t i = 0; i < s->count; i++)
    if (s->flags[i]) s->order[found++] = i;
  for (; found % s->size; found++) s->order[found] = s->order[found - 1];
  *s->parts = found / s->size;
  return 0;
}

typedef struct {
  void *small, *large;
  int64_t bytes;
} Column;

typedef struct {
  const int64_t *order, *turn;
  int64_t size, back;
  LIST(Column) columns;
} Take;

int fl_take(const Take *t) {
  const int64_t *rows = t->order + *t->turn * t->size, size = t->size;
  EACH(each, t->columns) {
    const Column c = *each;
    if (t->back)
      for (int64_t i = 0; i < size; i++) copy_row(c.large, rows[i], c.small, i, c.bytes);
    else
      take_rows(c.small, c.large, rows, size, c.bytes);
  }
  return 0;
}

typedef struct {
  double step, number;
} Point;

typedef struct {
  Typed value;
  int64_t size, *now, lag, eased;
  LIST(Point) points;
} Follow;

int fl_follow(const Follow *f) {
  const double now = *f->now > f->lag ? (double)(*f->now - f->lag) : 0;
  const Point *points = f->points.items;
  int64_t passed = 0;
  while (passed < f->points.count && points[passed].step <= now) passed++;
  const Point last = points[passed ? passed - 1 : 0];
  double number = last.number;
  if (passed && passed < f->points.count) {
    double gone = now - last.step, span = points[passed].step - last.step;
    if (f->eased) gone = 1 - cos(M_PI * gone / span), span = 2;
    number += (points[passed].number - number) * gone / span;
  }
  for (int64_t i = 0; i < f->size; i++) put_real(f->value, i, number);
  return 0;
}

typedef struct {
  Typed indices;
  int64_t size, bound;
} IndexCheck;

typedef struct {
  void (*fill)(void *generator, intptr_t count, float *out);
  void *generator;
  float *out;
  int64_t size;
} Noise;

typedef struct {
  void *weight, *before;
  int64_t bytes;
} Backup;

typedef void *Address;

typedef struct {
  int (*function)(const void *kernels, const int64_t *lengths, void *const *arrays);
  const void *kernels;
  const int64_t *lengths;
  LIST(Address) arrays;
  LIST(IndexCheck) fed;
  LIST(Noise) noise;
  LIST(Backup) backups;
  LIST(IndexCheck) computed;
} Program;

static int is_out_of_range(const IndexCheck *check) {
  int bad = 0;
  for (int64_t i = 0; i < check->size; i++)
    bad |= (uint64_t)whole_at(check->indices, i) >= (uint64_t)check->bound;
  return bad;
}

int fl_program(const Program *p) {
  EACH(check, p->fed) if (is_out_of_range(check)) return 1;
  EACH(noise, p->noise) noise->fill(noise->generator, noise->size, noise->out);
  EACH(backup, p->backups) memcpy(backup->before, backup->weight, backup->bytes);
  if (p->function(p->kernels, p->lengths, p->arrays.items)) return 1;
  EACH(check, p->computed) {
    if (!is_out_of_range(check)) continue;
    EACH(backup, p->backups) memcpy(backup->weight, backup->before, backup->bytes);
    return 1;
  }
  return 0;
}
