/* Runs a band: the same steps on one tile of rows after another.

   The rows are cut into parts by their number alone. Each part has partial totals of its own, which
   are added in order and in float64, so results do not depend on which thread takes which part. */

#define LEAST_PART 256
#define LONGEST_PART 16384

typedef struct {
  const Band *band;
  int64_t first, part_rows;
} Round;

static void run_tiles(const Band *band, int64_t first, int64_t end, char *local, char **totals) {
  for (int64_t row = first; row < end; row += band->tile_rows)
    band->run(band->call, &(Tile){row, smaller(band->tile_rows, end - row), row > first, local, totals});
}

/* A total's room holds its sum in float64, and then a partial for each part. */
static char *partial(const Total *total, int64_t part) {
  return total->room + (part + 1) * fl_padded(8 * total->count);
}

static void run_part(const void *job, int64_t part, int thread) {
  const Round *round = job;
  const Band *band = round->band;
  char *totals[band->count + 1];
  for (int64_t i = 0; i < band->count; i++) totals[i] = partial(band->totals + i, part);
  const int64_t first = round->first + part * round->part_rows;
  run_tiles(band, first, smaller(first + round->part_rows, band->rows),
            band->local + thread * band->local_bytes, totals);
}

typedef float Half __attribute__((vector_size(LANES * 2), aligned(4), may_alias));
typedef double Doubles __attribute__((vector_size(LANES * 4), aligned(8), may_alias));

static void add_partials(const Total *total, int64_t parts, int is_first, int is_last) {
  double *sums = (double *)total->room;
  const char *first = partial(total, 0);
  const int64_t count = total->count, apart = partial(total, 1) - first;
  int64_t i = 0;
  for (; !total->is_double && i + LANES / 2 <= count; i += LANES / 2) {
    Doubles sum = {0};
    if (!is_first) sum = *(Doubles *)(sums + i);
    for (int64_t part = 0; part < parts; part++)
      sum += __builtin_convertvector(*(Half *)((float *)(first + part * apart) + i), Doubles);
    if (is_last) *(Half *)((float *)total->result + i) = __builtin_convertvector(sum, Half);
    else *(Doubles *)(sums + i) = sum;
  }
  for (; i < count; i++) {
    if (is_first) sums[i] = 0;
    for (int64_t part = 0; part < parts; part++) {
      const void *terms = first + part * apart;
      sums[i] += total->is_double ? ((const double *)terms)[i] : ((const float *)terms)[i];
    }
    if (is_last && total->is_double) ((double *)total->result)[i] = sums[i];
    else if (is_last) ((float *)total->result)[i] = sums[i];
  }
}

static void run_band(const Band *band) {
  if (band->rows && band->rows <= LEAST_PART) {
    char *totals[band->count + 1];
    for (int64_t i = 0; i < band->count; i++) totals[i] = band->totals[i].result;
    run_tiles(band, 0, band->rows, band->local, totals);
    return;
  }
  const int64_t units = (band->rows + MOST_PARTS * LEAST_PART - 1) / (MOST_PARTS * LEAST_PART);
  Round round = {band, 0, smaller((units + !units) * LEAST_PART, LONGEST_PART)};
  do {
    const int64_t rows = smaller(band->rows - round.first, MOST_PARTS * round.part_rows);
    const int64_t parts = (rows + round.part_rows - 1) / round.part_rows;
    share(run_part, &round, parts, rows * band->row_work, MOST_PARTS);
    for (int64_t i = 0; i < band->count; i++)
      add_partials(band->totals + i, parts, !round.first, round.first + rows == band->rows);
    round.first += rows;
  } while (round.first < band->rows);
}
