/* The twins of the nodes in buffers/nodes.py, and of what they use of ring.py and priorities.py. */

enum { FAN = 16 };
#define LEAST_ERROR 1e-6

typedef double *Level;

typedef struct {
  LIST(Level) levels;
  double *highest, alpha;
} Priorities;

typedef struct {
  int64_t envs, kept, rows, stack, *added;
  int32_t *ages;
  float *reward;
  uint8_t *terminated;
  int32_t *final, *age, *free;
  int64_t *counts;
  Priorities priorities;
} Ring;

/* `before` and `after` are stacks: a step's when storing, and a batch's when gathering. */
typedef struct {
  void *frames, *finals;
  int64_t bytes, depth;
  void *before, *after;
} Frames;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t held(const Ring *r, int64_t env) { return least(r->added[env], r->kept); }

/* The place that many rows on, for fewer rows than the ring has. */
static inline int64_t moved(const Ring *r, int64_t place, int64_t rows) {
  const int64_t size = r->rows * r->envs, to = place + rows * r->envs;
  return to < 0 ? to + size : to >= size ? to - size : to;
}

static double sum_of(const double *children) {
  double sum = children[0];
  for (int i = 1; i < FAN; i++) sum += children[i];
  return sum;
}

static void set_priority(const Priorities *p, int64_t place, double priority) {
  p->levels.items[0][place] = priority;
  for (int64_t level = 1; level < p->levels.count; level++) {
    place /= FAN;
    p->levels.items[level][place] = sum_of(p->levels.items[level - 1] + place * FAN);
  }
}

static int64_t find_place(const Priorities *p, double fraction) {
  double remaining = fraction * sum_of(p->levels.items[p->levels.count - 1]);
  int64_t node = 0;
  for (int64_t level = p->levels.count - 1; level >= 0; level--) {
    const double *children = p->levels.items[level] + node * FAN;
    remaining = fmin(fmax(remaining, 0), sum_of(children) * (1 - 1e-15));
    double sum = children[0];
    int child = 0;
    while (child < FAN - 1 && sum <= remaining) sum += children[++child];
    if (sum <= remaining) return -1;
    remaining -= sum - children[child];
    node = node * FAN + child;
  }
  return node;
}

typedef struct {
  Ring ring;
  LIST(Frames) frames;
  LIST(Column) fields;
  const float *reward;
  const uint8_t *terminated, *ended, *idle;
} Store;

int fl_store(const Store *s) {
  const Ring *r = &s->ring;
  for (int64_t env = 0; env < r->envs; env++) {
    if (s->idle[env]) continue;
    const int64_t here = r->added[env]++ % r->rows * r->envs + env;
    if (r->final[here]) r->free[r->counts[0]++] = r->final[here] - 1;
    const int64_t slot = !s->ended[env] ? -1 : r->counts[0] ? r->free[--r->counts[0]] : r->counts[1]++;
    EACH(f, s->frames) {
      const int64_t newest = (env + 1) * f->depth - 1;
      copy_row(f->frames, here, f->before, newest, f->bytes);
      copy_row(f->frames, moved(r, here, 1), f->after, newest, f->bytes);
      if (slot >= 0) copy_row(f->finals, slot, f->after, newest, f->bytes);
    }
    EACH(field, s->fields) copy_row(field->large, here, field->small, env, field->bytes);
    r->reward[here] = s->reward[env], r->terminated[here] = s->terminated[env];
    r->final[here] = (int32_t)slot + 1, r->age[here] = r->ages[env];
    r->ages[env] = slot >= 0 ? 0 : (int32_t)least(r->ages[env] + 1LL, r->stack);
    if (r->priorities.highest) {
      set_priority(&r->priorities, moved(r, here, r->stack), 0);
      set_priority(&r->priorities, here, *r->priorities.highest);
    }
  }
  return 0;
}

typedef struct {
  double (*uniform)(void *generator);
  void *generator;
} Random;

static int64_t most_held(const Ring *r) {
  int64_t most = 0;
  for (int64_t env = 0; env < r->envs; env++)
    if (held(r, env) > most) most = held(r, env);
  return most;
}

typedef struct {
  Ring ring;
  Random random;
  int64_t *index, count, length;
} Draw;

int fl_draw(const Draw *d) {
  const Ring *r = &d->ring;
  const int64_t starts = most_held(r) - (d->length - 1);
  if (starts < 1) return 1;
  for (int64_t i = 0; i < d->count;) {
    const int64_t drawn = (int64_t)(d->random.uniform(d->random.generator) * (starts * r->envs));
    const int64_t row = drawn / r->envs, env = drawn % r->envs;
    if (row + d->length > held(r, env)) continue;
    const int64_t first = r->added[env] - held(r, env) + row;
    for (int64_t t = 0; t < d->length; t++) d->index[t * d->count + i] = (first + t) * r->envs + env;
    i++;
  }
  return 0;
}

typedef struct {
  Ring ring;
  Random random;
  int64_t *index, count;
  float *weight;
  const double *beta;
} DrawByPriority;

int fl_draw_by_priority(const DrawByPriority *d) {
  const Ring *r = &d->ring;
  const double *priorities = r->priorities.levels.items[0];
  if (!most_held(r)) return 1;
  double lowest = INFINITY;
  for (int64_t i = 0; i < d->count; i++) {
    d->index[i] = find_place(&r->priorities, d->random.uniform(d->random.generator));
    if (d->index[i] < 0) return 1;
    lowest = fmin(lowest, priorities[d->index[i]]);
  }
  for (int64_t i = 0; i < d->count; i++) {
    const int64_t place = d->index[i], env = place % r->envs, newest = r->added[env] - 1;
    const int64_t back = ((newest - place / r->envs) % r->rows + r->rows) % r->rows;
    d->weight[i] = (float)pow(lowest / priorities[place], *d->beta);
    d->index[i] = (newest - back) * r->envs + env;
  }
  return 0;
}

typedef struct {
  Ring ring;
  const int64_t *index;
  int64_t count;
  Typed errors;
  int64_t stride;
  double largest;
} Prioritize;

int fl_prioritize(const Prioritize *p) {
  const Ring *r = &p->ring;
  for (int64_t i = 0; i < p->count; i++) {
    if (!(fabs(real_at(p->errors, i * p->stride)) <= p->largest)) return 1;
    if (p->index[i] < 0 || p->index[i] / r->envs >= r->added[p->index[i] % r->envs]) return 1;
  }
  for (int64_t i = 0; i < p->count; i++) {
    if (p->index[i] / r->envs < r->added[p->index[i] % r->envs] - r->kept) continue;
    const double error = fabs(real_at(p->errors, i * p->stride));
    const double priority = pow(error + LEAST_ERROR, r->priorities.alpha);
    *r->priorities.highest = fmax(*r->priorities.highest, priority);
    set_priority(&r->priorities, p->index[i] % (r->rows * r->envs), priority);
  }
  return 0;
}

typedef struct {
  Ring ring;
  int64_t length, *taken, *ready, *index;
} Latest;

int fl_latest(const Latest *l) {
  const Ring *r = &l->ring;
  *l->ready = 0;
  for (int64_t env = 0; env < r->envs; env++)
    if (r->added[env] - l->taken[env] < l->length) return 0;
  *l->ready = 1;
  for (int64_t t = 0; t < l->length; t++)
    for (int64_t env = 0; env < r->envs; env++)
      l->index[t * r->envs + env] = (r->added[env] - l->length + t) * r->envs + env;
  memcpy(l->taken, r->added, r->envs * sizeof *r->added);
  return 0;
}

typedef struct {
  Ring ring;
  const int64_t *index;
  int64_t count, *first, *last, n_step;
  const double *powers, *spans;
  double clip, largest_mean;
  const double *moments;
  LIST(Frames) frames;
  LIST(Column) fields;
  float *reward, *discount, *span;
  uint8_t *terminated, *ended, *cut;
} Gather;

static inline double scaled(double reward, double clip, double spread) {
  return (reward > clip ? clip : reward < -clip ? -clip : reward) / spread;
}

/* `places` are the newest frames'. With `ahead`, each is one row past its step's. */
static void observe(const Gather *g, const Frames f, void *out, const int64_t *places, int ahead) {
  const Ring r = g->ring;
  if (!out) return;
  if (f.depth == 1) take_rows(out, f.frames, places, g->count, f.bytes);
  for (int64_t i = 0; (ahead || f.depth > 1) && i < g->count; i++) {
    const int64_t place = moved(&r, places[i], -ahead), newest = (i + 1) * f.depth - 1;
    if (ahead && r.final[place]) copy_row(out, newest, f.finals, r.final[place] - 1, f.bytes);
    else if (f.depth > 1) copy_row(out, newest, f.frames, places[i], f.bytes);
    for (int64_t back = 1; back < f.depth; back++) {
      const int64_t from = moved(&r, place, ahead - least(back, (int64_t)r.age[place] + ahead));
      copy_row(out, newest - back, f.frames, from, f.bytes);
    }
  }
}

int fl_gather(const Gather *g) {
  const Ring *r = &g->ring;
  const int64_t size = r->rows * r->envs;
  const double least_spread = g->moments[1] / g->largest_mean, clip = g->clip;
  const double square = fmax(g->moments[2], least_spread * least_spread);
  const double spread = square > 0 ? sqrt(square + 1e-8) : 1;
  for (int64_t i = 0; i < g->count; i++) {
    /* Divisions are most of the cost of a small batch. */
    const int64_t index = g->index[i], rest = index >= 0 && index < size ? index : index % size;
    const int64_t later =
        g->n_step > 1 || g->cut ? r->added[index % r->envs] - 1 - index / r->envs : 0;
    int64_t place = g->first[i] = rest < 0 ? rest + size : rest, taken = 1;
    double total = scaled(r->reward[place], clip, spread);
    for (; taken < g->n_step && taken <= later && !r->final[place]; taken++) {
      place = moved(r, place, 1);
      total += scaled(r->reward[place], clip, spread) * g->powers[taken];
    }
    g->last[i] = moved(r, place, 1);
    if (g->reward) g->reward[i] = (float)total;
    if (g->discount) g->discount[i] = r->terminated[place] ? 0 : (float)g->powers[taken];
    if (g->span) g->span[i] = (float)g->spans[taken];
    if (g->terminated) g->terminated[i] = r->terminated[place];
    if (g->ended) g->ended[i] = r->final[place] > 0;
    if (g->cut) g->cut[i] = (r->final[place] || taken > later) && !r->terminated[place];
  }
  EACH(f, g->frames) observe(g, *f, f->before, g->first, 0), observe(g, *f, f->after, g->last, 1);
  EACH(c, g->fields) take_rows(c->small, c->large, g->first, g->count, c->bytes);
  return 0;
}
