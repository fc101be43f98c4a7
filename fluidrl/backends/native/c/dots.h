/* The product for a result of a few columns, such as a network's head: dot products along a's rows. */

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

static void by_dots(const Product *p) {
  int64_t first = 0;
  for (; first + MOST_DOTS <= p->n; first += MOST_DOTS) dots(MOST_DOTS, p, first);
  if (first + 2 <= p->n) dots(2, p, first), first += 2;
  if (first < p->n) dots(1, p, first);
}
