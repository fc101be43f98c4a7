/* The float32 matrix product, for any sizes: cuts it into the panels and tiles of tiles.h, and repacks b
   unless that is already in rows. */

#define DEPTH 256
#define FEW_TERMS 4

INLINE void skip_rows(Product *p, int64_t count) {
  p->c = (float *)p->c + count * p->c_row;
  if (p->a_rows) p->a_rows += count;
  else p->a = (const float *)p->a + count * p->a_row;
}

INLINE void skip_columns(Product *p, int64_t count) {
  p->b = (const float *)p->b + count * p->b_column;
  p->c = (float *)p->c + count * p->c_column;
  if (p->bias) p->bias = (const float *)p->bias + count;
  if (p->kept) p->kept += count;
  if (p->b_sums) p->b_sums += count;
}

INLINE void skip_terms(Product *p, int64_t count) {
  p->b = (const float *)p->b + count * p->b_row;
  if (p->a_rows) p->a_columns += count;
  else p->a = (const float *)p->a + count * p->a_column;
}

/* Moves within four lanes are the cheap ones, and moves of four lanes as a whole. */
INLINE void transpose_block(const float *from, int64_t from_row, float *to, int64_t to_row) {
  Vector rows[LANES], moved[LANES];
  UNROLLED for (int i = 0; i < LANES; i += 4) {
    Vector v[4];
    UNROLLED for (int j = 0; j < 4; j++) v[j] = *(Vector *)(from + (i + j) * from_row);
    const Vector even_low = SHUFFLE(v[0], v[2], QUAD_LOW), even_high = SHUFFLE(v[0], v[2], QUAD_HIGH);
    const Vector odd_low = SHUFFLE(v[1], v[3], QUAD_LOW), odd_high = SHUFFLE(v[1], v[3], QUAD_HIGH);
    rows[i] = SHUFFLE(even_low, odd_low, QUAD_LOW), rows[i + 1] = SHUFFLE(even_low, odd_low, QUAD_HIGH);
    rows[i + 2] = SHUFFLE(even_high, odd_high, QUAD_LOW), rows[i + 3] = SHUFFLE(even_high, odd_high, QUAD_HIGH);
  }
#if LANES > 4
  UNROLLED for (int quads = LANES / 4; quads > 1; quads /= 2) {
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
      const Vector one = rows[i / 4 * 8 + i % 4], other = rows[i / 4 * 8 + i % 4 + 4];
      moved[i] = SHUFFLE(one, other, EVEN_QUADS), moved[i + LANES / 2] = SHUFFLE(one, other, ODD_QUADS);
    }
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = moved[i];
  }
#endif
  UNROLLED for (int i = 0; i < LANES; i++) *(Vector *)(to + i * to_row) = rows[i];
}

/* Copies b into rows of `padded` elements, filled up with zeros. */
static void pack(const Product *p, int64_t padded, float *to) {
  const float *b = p->b;
  const int64_t depth = p->k, width = p->n;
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

/* One tile whose rows or columns c lacks, or has apart. */
static void staged_tile(TileKernel *kernel, const Product *p, int64_t rows) {
  float staged[TILE_ROWS * PANEL] __attribute__((aligned(64))), *c = p->c;
  const int64_t width = p->n, c_row = p->c_row, c_column = p->c_column;
  const int adds = p->adds;
  int64_t a_rows[TILE_ROWS];
  Product tile = *p;
  tile.m = 1, tile.c = staged, tile.c_row = PANEL, tile.adds = 0, tile.relu &= !adds;
  /* Past the end, the last window is read again. */
  if (p->a_rows) tile.a_rows = a_rows;
  for (int64_t r = 0; p->a_rows && r < TILE_ROWS; r++) a_rows[r] = p->a_rows[smaller(r, rows - 1)];
  kernel(&tile);
  for (int64_t r = 0; r < rows; r++, c += c_row) {
    const float *row = staged + r * PANEL;
    if (adds) for (int64_t j = 0; j < width; j++) c[j * c_column] += row[j];
    else if (c_column == 1) memcpy(c, row, width * sizeof(float));
    else for (int64_t j = 0; j < width; j++) c[j * c_column] = row[j];
    if (adds && p->relu) for (int64_t j = 0; j < width; j++) if (c[j * c_column] < 0) c[j * c_column] = 0;
  }
}

/* Uses up `panel`, whose b is in rows of at least `padded` elements. */
static void all_rows(Product *panel, int64_t padded) {
  for (int64_t left = panel->m; left; left -= panel->m, skip_rows(panel, panel->m)) {
    /* Two tiles of four keep the multipliers busier than six and two. */
    const int64_t sixes = left / 6 - (left % 6 == 2 && left > 2 && !panel->a_rows);
    const int64_t rows = sixes ? 6 : panel->a_rows ? left : left >= 4 ? 4 : left >= 2 ? 2 : 1;
    TileKernel *kernel = tile_kernels[padded / LANES][panel->a_rows ? 0 : rows];
    if (panel->n == padded && panel->c_column == 1 && (sixes || !panel->a_rows)) {
      panel->m = sixes ? 6 * sixes : rows;
      kernel(panel);
    } else {
      panel->m = rows;
      staged_tile(kernel, panel, rows);
    }
  }
}

/* Packing gains nothing for a b that fits the first-level cache, nor for a panel of the widest
   vectors, which comes from the second level even when packed. */
INLINE int streams_well(const Product *p) {
  const int aligned = ((uintptr_t)p->b | (uintptr_t)p->b_row * sizeof(float)) % 64 == 0;
  const int is_small = p->b_row * p->k <= 4096;
  return p->b_row == p->n || (aligned && (is_small || (LANES == 16 && p->b_row <= 256)));
}

/* `depth` terms from `start`, for `width` columns from `first`. */
static void one_pass(const Product *p, int64_t start, int64_t depth, int64_t first, int64_t width) {
  float packed[DEPTH * PANEL] __attribute__((aligned(64))), bias[PANEL];
  const int64_t padded = (width + LANES - 1) / LANES * LANES;
  Product panel = *p;
  skip_terms(&panel, start), skip_columns(&panel, first);
  panel.n = width, panel.k = smaller(depth, p->k - start);
  panel.adds |= start > 0, panel.relu &= start + depth >= p->k;
  if (start) panel.bias = NULL;
  if (panel.bias && width != padded) {
    memset(bias, 0, sizeof bias);
    panel.bias = memcpy(bias, panel.bias, width * sizeof(float));
  }
  const int is_reused = p->m > 4 * TILE_ROWS && width <= PANEL;
  if (p->b_column != 1 || width != padded || (is_reused && !streams_well(&panel))) {
    pack(&panel, padded, packed);
    panel.b = packed, panel.b_row = padded;
  }
  if (width > PANEL) one_long_row(&panel);
  else all_rows(&panel, padded);
}

static void by_panels(const Product *p) {
  if (!p->m) return;
  /* Equal passes, so that none is too short to pay for loading and storing its tiles. */
  const int64_t passes = (p->k + DEPTH - 1) / DEPTH;
  const int64_t depth = passes <= 1 ? p->k : ((p->k + passes - 1) / passes + 15) / 16 * 16;
  int64_t first = 0;
  /* With one row or few terms there is little to share among rows, so each is made in one go. */
  if (p->c_column == 1 && !p->a_rows && (p->k <= FEW_TERMS || (p->m == 1 && p->b_column == 1)))
    for (; first + ROW_PANEL <= p->n; first += ROW_PANEL)
      for (int64_t start = 0; start < p->k; start += depth) one_pass(p, start, depth, first, ROW_PANEL);
  for (int64_t start = 0; start < p->k; start += depth)
    for (int64_t j = first, width; j < p->n; j += width) {
      width = smaller(PANEL, p->n - j);
      /* No tile is three vectors wide. */
      if ((width + LANES - 1) / LANES == 3) width = 2 * LANES;
      one_pass(p, start, depth, j, width);
    }
}
