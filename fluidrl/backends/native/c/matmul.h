/* The float32 matrix product, for any sizes.

   A tile of the result stays in registers while a panel of b streams past. Elements of a are
   broadcast one at a time, so a may have any layout; b is repacked unless it is already in rows. */

#define TILE_ROWS 6
#define PANEL (TILE_VECTORS * LANES)
#define DEPTH 256
/* A single row needs more independent sums than a panel has to keep the processor busy. */
#define ROW_VECTORS 8
#define ROW_PANEL (ROW_VECTORS * LANES)
#define FEW_TERMS 4

INLINE int64_t row_offset(const Product *p, int64_t row) {
  return p->a_rows ? p->a_rows[row] : row * p->a_row;
}

/* One pass over `depth` rows of a panel of b, from row `start`. */
typedef struct {
  const float *b, *bias;
  int64_t b_row, start, depth;
  int add_to_result, relu;
} Pass;

/* `count` tiles, one below the other. */
INLINE void tile(const int rows, const int vectors, const Product *p, const Pass *given,
                 int64_t first_row, int64_t count, float *c, int64_t c_row) {
  /* Copies, since a store to c could change the originals for all that the compiler knows. */
  const Pass pass = *given;
  const int64_t *const a_rows = p->a_rows, *const columns = p->a_columns;
  const int64_t a_row = p->a_row, a_column = p->a_column;
  const float *const matrix = (const float *)p->a + (columns ? 0 : pass.start * a_column);
  for (; count; count--, first_row += rows, c += rows * c_row) {
    Vector sums[TILE_ROWS][ROW_VECTORS];
    const float *a[TILE_ROWS], *b = pass.b;
    if (a_rows) UNROLLED for (int i = 0; i < rows; i++) a[i] = matrix + a_rows[first_row + i];
    else UNROLLED for (int i = 0; i < rows; i++) a[i] = matrix + (first_row + i) * a_row;
#define EACH_SUM UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++)
#define STEP(column) EACH_SUM sums[i][j] += a[i][column] * ((Vector *)b)[j]
    EACH_SUM sums[i][j] = (Vector){0};
    if (columns)
      for (int64_t k = 0; k < pass.depth; k++, b += pass.b_row) STEP(columns[pass.start + k]);
    else
      for (int64_t k = pass.depth, at = 0; k; k--, at += a_column, b += pass.b_row) STEP(at);
    /* Each pass is summed apart, since small terms added to a large total lose their digits. */
    if (pass.add_to_result) EACH_SUM sums[i][j] += ((Vector *)(c + i * c_row))[j];
    if (pass.bias) EACH_SUM sums[i][j] += ((Vector *)pass.bias)[j];
    if (pass.relu) EACH_SUM sums[i][j] = rectified(sums[i][j]);
    EACH_SUM((Vector *)(c + i * c_row))[j] = sums[i][j];
#undef STEP
#undef EACH_SUM
  }
}

typedef void TileKernel(const Product *, const Pass *, int64_t, int64_t, float *, int64_t);
#define TILE(rows, vectors)                                                                  \
  static void tile_##rows##_##vectors(const Product *p, const Pass *pass, int64_t first_row, \
                                      int64_t count, float *c, int64_t c_row) {              \
    tile(rows, vectors, p, pass, first_row, count, c, c_row);                                \
  }
#define TILES(vectors) TILE(1, vectors) TILE(2, vectors) TILE(4, vectors) TILE(5, vectors) TILE(6, vectors)
#define TILE_NAMES(v) {NULL, tile_1_##v, tile_2_##v, NULL, tile_4_##v, tile_5_##v, tile_6_##v}
TILE(1, 8) TILES(1) TILES(2)
#if TILE_VECTORS == 4
TILES(3) TILES(4)
static TileKernel *const tiles[][7] = {TILE_NAMES(1), TILE_NAMES(2), TILE_NAMES(3), TILE_NAMES(4)};
#else
static TileKernel *const tiles[][7] = {TILE_NAMES(1), TILE_NAMES(2)};
#endif

INLINE void transpose_block(const float *from, int64_t from_row, float *to, int64_t to_row) {
  Vector rows[LANES], zipped[LANES];
  UNROLLED for (int i = 0; i < LANES; i++) rows[i] = *(Vector *)(from + i * from_row);
  UNROLLED for (int width = 1; width < LANES; width *= 2) {
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
      zipped[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_LOW);
      zipped[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_HIGH);
    }
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
  }
  UNROLLED for (int i = 0; i < LANES; i++) *(Vector *)(to + i * to_row) = rows[i];
}

/* Copies `depth` × `width` of b into rows of `padded` elements, filled up with zeros. */
static void pack(const Product *p, const float *b, int64_t depth, int64_t width, int64_t padded,
                 float *to) {
  const int64_t b_row = p->b_row, b_column = p->b_column, whole = width / LANES * LANES;
  int64_t done = 0;
  if (b_column == 1) {
    for (; done < depth; done++)
      for (int64_t j = 0; j < whole; j += LANES)
        *(Vector *)(to + done * padded + j) = *(Vector *)(b + done * b_row + j);
  } else if (b_row == 1) {
    done = depth / LANES * LANES;
    for (int64_t j = 0; j < whole; j += LANES)
      for (int64_t k = 0; k < done; k += LANES)
        transpose_block(b + j * b_column + k, b_column, to + k * padded + j, padded);
  }
  for (int64_t k = whole == width ? done : 0; k < depth; k++) {
    if (whole < width) *(Vector *)(to + k * padded + whole) = (Vector){0};
    for (int64_t j = k < done ? whole : 0; j < width; j++)
      to[k * padded + j] = b[k * b_row + j * b_column];
  }
}

static void all_rows(const Product *p, const Pass *pass, float *c, int64_t width, int64_t padded) {
  TileKernel *const *by_rows = tiles[padded / LANES - 1];
  const int64_t c_row = p->c_row, c_column = p->c_column;
  for (int64_t i = 0, rows; i < p->m; i += rows, c += rows * c_row) {
    /* Fewer than five rows cannot keep the multipliers busy, so tiles of five make up the count. */
    const int64_t left = p->m - i, fives = (6 - left % 6) % 6, sixes = (left - 5 * fives) / 6;
    const int is_even = 5 * fives <= left;
    rows = is_even ? 5 + (sixes > 0) : left >= 4 ? 4 : left >= 2 ? 2 : 1;
    if (width == padded && c_column == 1) {
      const int64_t count = !is_even ? 1 : sixes ? sixes : fives;
      by_rows[rows](p, pass, i, count, c, c_row);
      rows *= count;
      continue;
    }
    float staged[TILE_ROWS * PANEL] __attribute__((aligned(64)));
    if (pass->add_to_result) {
      memset(staged, 0, sizeof staged);
      for (int64_t r = 0; r < rows; r++)
        for (int64_t j = 0; j < width; j++) staged[r * PANEL + j] = c[r * c_row + j * c_column];
    }
    by_rows[rows](p, pass, i, 1, staged, PANEL);
    for (int64_t r = 0; r < rows; r++)
      if (c_column == 1)
        memcpy(c + r * c_row, staged + r * PANEL, width * sizeof(float));
      else
        for (int64_t j = 0; j < width; j++) c[r * c_row + j * c_column] = staged[r * PANEL + j];
  }
}

/* Packing gains nothing for a b that fits the first-level cache, nor for a panel of the widest
   vectors, which comes from the second level even when packed. */
INLINE int streams_well(const Pass *pass, int64_t width) {
  const int aligned = ((uintptr_t)pass->b | (uintptr_t)pass->b_row * sizeof(float)) % 64 == 0;
  const int is_small = pass->b_row * pass->depth <= 4096;
  return pass->b_row == width || (aligned && (is_small || (LANES == 16 && pass->b_row <= 256)));
}

static void by_panels(const Product *p) {
  float packed[DEPTH * PANEL] __attribute__((aligned(64))), bias[PANEL];
  const float *b = p->b, *biases = p->bias;
  const int in_rows = p->b_column == 1;
  /* Equal passes, so that none is too short to pay for loading and storing its tiles. */
  const int64_t passes = (p->k + DEPTH - 1) / DEPTH;
  const int64_t depth = passes == 1 ? p->k : ((p->k + passes - 1) / passes + 15) / 16 * 16;
  int64_t first = 0;
  /* With one row or few terms there is little to share among rows, so each is made in one go. */
  if (p->c_column == 1 && (p->k <= FEW_TERMS || (p->m == 1 && in_rows)))
    for (; first + ROW_PANEL <= p->n; first += ROW_PANEL)
      for (int64_t start = 0; start < p->k; start += depth) {
        const int last = start + depth >= p->k;
        Pass pass = {b + start * p->b_row + first * p->b_column,
                     last && biases ? biases + first : NULL, p->b_row, start,
                     smaller(depth, p->k - start), start > 0 || p->adds, last && p->relu};
        if (!in_rows) {
          pack(p, pass.b, pass.depth, ROW_PANEL, ROW_PANEL, packed);
          pass.b = packed, pass.b_row = ROW_PANEL;
        }
        tile_1_8(p, &pass, 0, p->m, (float *)p->c + first, p->c_row);
      }
  for (int64_t start = 0; start < p->k; start += depth)
    for (int64_t j = first; j < p->n; j += PANEL) {
      const int64_t width = smaller(PANEL, p->n - j), padded = (width + LANES - 1) / LANES * LANES;
      const int last = start + depth >= p->k;
      Pass pass = {b + start * p->b_row + j * p->b_column, NULL, p->b_row, start,
                   smaller(depth, p->k - start), start > 0 || p->adds, last && p->relu};
      if (!in_rows || width != padded || (p->m > 4 * TILE_ROWS && !streams_well(&pass, padded))) {
        pack(p, pass.b, pass.depth, width, padded, packed);
        pass.b = packed, pass.b_row = padded;
      }
      if (last && biases) {
        pass.bias = biases + j;
        if (width != padded) {
          memset(bias, 0, sizeof bias);
          pass.bias = memcpy(bias, biases + j, width * sizeof(float));
        }
      }
      all_rows(p, &pass, (float *)p->c + j * p->c_column, width, padded);
    }
}

/* Lane i of the result is the sum of the lanes of v[i]. Moves within four lanes are the cheap ones. */
INLINE Vector lane_sums(Vector v[LANES]) {
#define ZIPPED_SUM(x, y) (SHUFFLE(x, y, QUAD_LOW) + SHUFFLE(x, y, QUAD_HIGH))
  UNROLLED for (int i = 0; i < LANES; i += 4) {
    const Vector even = ZIPPED_SUM(v[i], v[i + 2]), odd = ZIPPED_SUM(v[i + 1], v[i + 3]);
    v[i / 4] = ZIPPED_SUM(even, odd);
  }
#undef ZIPPED_SUM
#if LANES > 4
  UNROLLED for (int count = LANES / 4; count > 1; count /= 2)
    UNROLLED for (int i = 0; i < count; i += 2)
      v[i / 2] = SHUFFLE(v[i], v[i + 1], EVEN_QUADS) + SHUFFLE(v[i], v[i + 1], ODD_QUADS);
#endif
  return v[0];
}

#define LONGEST_DOT 2048
#define MOST_DOTS 4

/* Columns `first` onwards, `width` of them. One vector holds the results of LANES / width rows. */
INLINE void dots(const int width, const Product *given, int64_t first) {
  const Product p = *given;
  const int rows = LANES / width;
  const int64_t whole = p.k / LANES * LANES;
  float copies[MOST_DOTS][LONGEST_DOT + LANES] __attribute__((aligned(64)));
  const float *columns[MOST_DOTS];
  Vector bias = {0};
  UNROLLED for (int j = 0; j < width; j++) {
    const float *b = (const float *)p.b + (first + j) * p.b_column;
    columns[j] = p.b_row == 1 ? b : copies[j];
    if (p.b_row != 1) for (int64_t k = 0; k < p.k; k++) copies[j][k] = b[k * p.b_row];
  }
  if (p.bias) UNROLLED for (int i = 0; i < LANES; i++) bias[i] = ((float *)p.bias)[first + i % width];
  const int is_dense = p.c_row == width && p.c_column == 1;
  for (int64_t i = 0; i < p.m; i += rows) {
    const float *a[LANES];
    Vector sums[LANES] = {0};
    /* Past the end, the last row is read again. */
    UNROLLED for (int r = 0; r < rows; r++)
      a[r] = (const float *)p.a + smaller(i + r, p.m - 1) * p.a_row;
    for (int64_t k = 0; k < whole; k += LANES) UNROLLED for (int at = 0; at < LANES; at++)
      sums[at] += *(Vector *)(a[at / width] + k) * *(Vector *)(columns[at % width] + k);
    Vector y = lane_sums(sums);
    for (int64_t k = whole; k < p.k; k++) UNROLLED for (int at = 0; at < LANES; at++)
      y[at] += a[at / width][k] * columns[at % width][k];
    y += bias;
    if (p.relu) y = rectified(y);
    float *c = (float *)p.c + i * p.c_row + first * p.c_column;
    if (is_dense && i + rows <= p.m) *(Vector *)c = y;
    else
      for (int at = 0; at < width * smaller(rows, p.m - i); at++)
        c[at / width * p.c_row + at % width * p.c_column] = y[at];
  }
}

/* A result of a few columns, such as a network's head, as dot products along the rows of a. */
static void by_dots(const Product *p) {
  int64_t first = 0;
  for (; first + MOST_DOTS <= p->n; first += MOST_DOTS) dots(MOST_DOTS, p, first);
  if (first + 2 <= p->n) dots(2, p, first), first += 2;
  if (first < p->n) dots(1, p, first);
}
