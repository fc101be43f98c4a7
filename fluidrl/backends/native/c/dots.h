/* The product for a result of a few columns, such as a network's head: dot products along a's rows,
   which have at least LANES terms. */

#define LONGEST_DOT 2048
#define MOST_DOTS 4

/* Four dot products: 4 / width rows from `row`, by `width` columns. Each four lanes of the result hold
   a part of all four. `fresh` marks the terms of the last vector that no whole one has. */
INLINE Vector four_dots(const int width, const Product *p, int64_t row, const float **columns,
                        Mask fresh) {
#define EACH_DOT UNROLLED for (int at = 0; at < 4; at++)
#define ZIPPED_SUM(x, y) (SHUFFLE(x, y, QUAD_LOW) + SHUFFLE(x, y, QUAD_HIGH))
#define LAST(terms) (Vector)((Mask)*(const Vector *)(terms + p->k - LANES) & fresh)
  const float *a[4];
  Vector sums[4];
  /* Past the end, the last row is read again. */
  EACH_DOT a[at] = (const float *)p->a + smaller(row + at / width, p->m - 1) * p->a_row;
  EACH_DOT sums[at] = (Vector){0};
  int64_t k = 0;
  do EACH_DOT sums[at] += *(Vector *)(a[at] + k) * *(Vector *)(columns[at % width] + k);
  while ((k += LANES) + LANES <= p->k);
  if (k < p->k) EACH_DOT sums[at] += LAST(a[at]) * LAST(columns[at % width]);
  const Vector even = ZIPPED_SUM(sums[0], sums[2]), odd = ZIPPED_SUM(sums[1], sums[3]);
  return ZIPPED_SUM(even, odd);
#undef LAST
#undef ZIPPED_SUM
#undef EACH_DOT
}

/* Columns `first` onwards, `width` of them. One vector holds the results of LANES / width rows. */
INLINE void dots(const int width, const Product *given, int64_t first) {
  const Product p = *given;
  const int rows = LANES / width;
  float copies[MOST_DOTS][LONGEST_DOT + LANES] __attribute__((aligned(64)));
  const float *columns[MOST_DOTS], *biases = p.bias ? (const float *)p.bias + first : no_bias;
  UNROLLED for (int j = 0; j < width; j++) {
    const float *b = (const float *)p.b + (first + j) * p.b_column;
    columns[j] = p.b_row == 1 ? b : copies[j];
    if (p.b_row != 1) for (int64_t k = 0; k < p.k; k++) copies[j][k] = b[k * p.b_row];
  }
#define FOUR(lane) biases[0], biases[1 % width], biases[2 % width], biases[3 % width]
  const Vector bias = {BY_QUADS(FOUR)};
#undef FOUR
#define FOUR(lane) lane, lane + 1, lane + 2, lane + 3
  const Mask fresh = (Mask){BY_QUADS(FOUR)} >= (int32_t)(LANES - p.k % LANES);
#undef FOUR
  const int is_dense = p.c_row == width && p.c_column == 1;
  for (int64_t i = 0; i < p.m; i += rows) {
    Vector v[LANES / 4];
    UNROLLED for (int quad = 0; quad < LANES / 4; quad++) v[quad] = (Vector){0};
    for (int64_t quad = 0, row = i; row < smaller(i + rows, p.m); row += 4 / width)
      v[quad++] = four_dots(width, &p, row, columns, fresh);
#if LANES > 4
    UNROLLED for (int count = LANES / 4; count > 1; count /= 2)
      UNROLLED for (int j = 0; j < count; j += 2)
        v[j / 2] = SHUFFLE(v[j], v[j + 1], EVEN_QUADS) + SHUFFLE(v[j], v[j + 1], ODD_QUADS);
#endif
    Vector y = v[0] + bias;
    if (p.relu) y = rectified(y);
    float *c = (float *)p.c + i * p.c_row + first * p.c_column;
    if (is_dense && i + rows <= p.m) *(Vector *)c = y;
    else
      for (unsigned at = 0; at < width * smaller(rows, p.m - i); at++)
        c[at / width * p.c_row + at % width * p.c_column] = y[at];
  }
}

static void by_dots(const Product *p) {
  int64_t first = 0;
  for (; first + MOST_DOTS <= p->n; first += MOST_DOTS) dots(MOST_DOTS, p, first);
  if (first + 2 <= p->n) dots(2, p, first), first += 2;
  if (first < p->n) dots(1, p, first);
}
