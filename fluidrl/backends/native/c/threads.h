/* Shares the parts of a job among the cores.

   The caller takes parts too, so a helper that is slow to wake costs nothing. A thread that must wait
   does so awake for a moment, in which it offers its core to any other work, and then sleeps. */

/* Waking a thread takes tens of microseconds; this many multiply-adds take about 150. */
#define WORK_WORTH_SHARING (1 << 23)
#define MOST_THREADS 16
#define NANOSECONDS_AWAKE 150000

/* `thread` is 0 for the caller. */
typedef void RunPart(const void *job, int64_t part, int thread);

typedef struct {
  pthread_mutex_t lock;
  pthread_cond_t has_parts, finished;
  RunPart *run;
  const void *job;
  uint64_t float_mode;
  _Atomic int64_t next, parts, done;
  int helpers, most_threads;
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

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int has_parts(void) { return pool.next < pool.parts; }
static int is_finished(void) { return pool.done == pool.parts; }

/* Takes the lock once `is_due` holds, or once the moment has passed. */
static void lock_when(int (*is_due)(void)) {
  for (const int64_t end = now() + NANOSECONDS_AWAKE; now() < end; sched_yield())
    if ((!is_due || is_due()) && !pthread_mutex_trylock(&pool.lock)) return;
  pthread_mutex_lock(&pool.lock);
}

/* This and the next are called, and return, with the lock held. */
static void await(int (*is_due)(void), pthread_cond_t *signal) {
  if (is_due()) return;
  pthread_mutex_unlock(&pool.lock);
  lock_when(is_due);
  while (!is_due()) pthread_cond_wait(signal, &pool.lock);
}

static void take_parts(int thread) {
  while (has_parts() && thread < pool.most_threads) {
    const int64_t part = pool.next++;
    set_float_mode(pool.float_mode);
    pthread_mutex_unlock(&pool.lock);
    pool.run(pool.job, part, thread);
    lock_when(NULL);
    if (++pool.done == pool.parts) pthread_cond_signal(&pool.finished);
  }
}

static void *help(void *thread) {
  pthread_mutex_lock(&pool.lock);
  for (;;) {
    take_parts((int)(intptr_t)thread);
    /* Parts are left only if the job has no room for this thread. */
    if (has_parts()) pthread_cond_wait(&pool.has_parts, &pool.lock);
    else await(has_parts, &pool.has_parts);
  }
}

static void start_helpers(void) {
  /* Signals are for Python's main thread. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t thread; pool.helpers < thread_limit - 1; pool.helpers++)
    if (!pthread_create(&thread, NULL, help, (void *)(intptr_t)(pool.helpers + 1)))
      pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

INLINE int is_worth_sharing(int64_t work) { return thread_limit > 1 && work >= WORK_WORTH_SHARING; }

static void share(RunPart *run, const void *job, int64_t parts, int64_t work, int most_threads) {
  int shared = parts > 1 && is_worth_sharing(work);
  if (shared) {
    lock_when(NULL);
    /* Another thread of the program may have the pool. */
    if ((shared = !pool.job)) {
      if (pool.helpers < thread_limit - 1) start_helpers();
      pool.run = run, pool.job = job, pool.parts = parts, pool.most_threads = most_threads;
      pool.next = pool.done = 0, pool.float_mode = float_mode();
      pthread_cond_broadcast(&pool.has_parts);
      take_parts(0);
      await(is_finished, &pool.finished);
      pool.job = NULL;
    }
    pthread_mutex_unlock(&pool.lock);
  }
  for (int64_t part = 0; !shared && part < parts; part++) run(job, part, 0);
}
