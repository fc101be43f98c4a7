/* Shares a large matrix product among the cores.

   The caller takes parts too, so a helper that is slow to wake costs nothing, and helpers sleep
   between products. Each element is summed in the same order however the work is cut, so results
   do not depend on the number of threads. */

/* Waking a thread takes tens of microseconds; this many multiply-adds take about 150. */
#define WORK_WORTH_SHARING (1 << 23)
#define MOST_THREADS 16
#define LEAST_ROWS (8 * TILE_ROWS)

typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t has_parts, finished;
  const Product *product;
  uint64_t float_mode;
  int64_t next, parts, done, part_size;
  int by_columns, helpers;
} Pool;

#define EMPTY_POOL {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER}
static Pool pool = EMPTY_POOL;
static int thread_limit = 1;

void fl_set_threads(int count) { thread_limit = (int)smaller(count, MOST_THREADS); }

/* A forked child has none of the helpers. */
static void forget_pool(void) { pool = (Pool)EMPTY_POOL; }
__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, forget_pool);
}

/* Called, and returns, with the lock held. */
static void take_parts(void) {
  while (pool.next < pool.parts) {
    Product p = *pool.product;
    const int64_t first = pool.next++ * pool.part_size;
    if (pool.by_columns) {
      p.n = smaller(pool.part_size, p.n - first);
      p.b = (const float *)p.b + first * p.b_column;
      p.c = (float *)p.c + first * p.c_column;
      if (p.bias) p.bias = (const float *)p.bias + first;
    } else {
      p.m = smaller(pool.part_size, p.m - first);
      p.c = (float *)p.c + first * p.c_row;
      if (p.a_rows) p.a_rows += first;
      else p.a = (const float *)p.a + first * p.a_row;
    }
    set_float_mode(pool.float_mode);
    pthread_mutex_unlock(&pool.lock);
    by_panels(&p);
    pthread_mutex_lock(&pool.lock);
    if (++pool.done == pool.parts) pthread_cond_signal(&pool.finished);
  }
}

static void *help(void *unused) {
  pthread_mutex_lock(&pool.lock);
  for (;;) {
    take_parts();
    pthread_cond_wait(&pool.has_parts, &pool.lock);
  }
}

static void start_helpers(void) {
  /* Signals are for Python's main thread. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t thread; pool.helpers < thread_limit - 1; pool.helpers++)
    if (pthread_create(&thread, NULL, help, NULL) == 0) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void by_shared_panels(const Product *p) {
  int shared = thread_limit > 1 && p->m * p->n * p->k >= WORK_WORTH_SHARING;
  if (shared) {
    pthread_mutex_lock(&pool.lock);
    /* Another thread of the program may have the pool. */
    if ((shared = !pool.product)) {
      if (pool.helpers < thread_limit - 1) start_helpers();
      pool.by_columns = p->n / PANEL >= p->m / (2 * LEAST_ROWS) && p->n > PANEL;
      const int64_t length = pool.by_columns ? p->n : p->m;
      const int64_t unit = pool.by_columns ? PANEL : LEAST_ROWS;
      pool.part_size = (length / (4 * thread_limit) / unit + 1) * unit;
      pool.parts = (length + pool.part_size - 1) / pool.part_size;
      pool.product = p, pool.next = pool.done = 0, pool.float_mode = float_mode();
      pthread_cond_broadcast(&pool.has_parts);
      take_parts();
      while (pool.done < pool.parts) pthread_cond_wait(&pool.finished, &pool.lock);
      pool.product = NULL;
    }
    pthread_mutex_unlock(&pool.lock);
  }
  if (!shared) by_panels(p);
}
