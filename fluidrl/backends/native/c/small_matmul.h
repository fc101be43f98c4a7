/* The product for a small b that is in rows already, as in a band. It gives the bits of matmul.h,
   without the cost of planning, and finishes each tile while that is still in registers. */

#define SMALL_ROWS 4

/* GCC would otherwise load the vector again for each row that uses it. */
INLINE Vector in_register(Vector x) {
#if FILLS_A_REGISTER
  __asm__("" : "+v"(x));
#endif
  return x;
}

INLINE int is_small(const Product *p) {
  const int is_dense = p->b_column == 1 && p->c_column == 1 && !p->a_rows;
  const int fills_tiles = p->n % (2 * LANES) == 0 && (p->m % SMALL_ROWS == 0 || p->m == 1);
  return is_dense && fills_tiles && p->m <= DEPTH && p->k <= DEPTH && p->k * p->b_row <= 4096;
}

INLINE void small_tiles(const int rows, const int vectors, const int finish, const Product *given) {
  const Product p = *given;
#define EACH_VECTOR UNROLLED for (int j = 0; j < vectors; j++)
#define EACH_SUM UNROLLED for (int i = 0; i < rows; i++) EACH_VECTOR
#define AT ((row + i) * p.c_row + column + j * LANES)
  for (int64_t row = 0; row < p.m; row += rows)
    for (int64_t column = 0; column < p.n; column += vectors * LANES) {
      const float *a = (const float *)p.a + row * p.a_row, *b = (const float *)p.b + column;
      Vector sums[SMALL_ROWS][ROW_VECTORS], terms[ROW_VECTORS];
      EACH_SUM sums[i][j] = (Vector){0};
      for (int64_t k = p.k; k; k--, a += p.a_column, b += p.b_row) {
        EACH_VECTOR terms[j] = ((const Vector *)b)[j];
        if (rows > 1) EACH_VECTOR terms[j] = in_register(terms[j]);
        EACH_SUM sums[i][j] += a[i * p.a_row] * terms[j];
      }
      if (p.adds) EACH_SUM sums[i][j] += *(Vector *)((float *)p.c + AT);
      if (p.bias) EACH_SUM sums[i][j] += ((Vector *)((float *)p.bias + column))[j];
      if (finish == PLAIN && p.relu) EACH_SUM sums[i][j] = rectified(sums[i][j]);
      EACH_SUM *(Vector *)((float *)p.c + AT) = finished(finish, sums[i][j], p.kept, AT);
    }
#undef AT
#undef EACH_SUM
#undef EACH_VECTOR
}

static void by_small_tiles(const Product *p) {
  if (p->m > 1 && p->n % PANEL == 0) {
    if (p->finish == PLAIN) small_tiles(SMALL_ROWS, TILE_VECTORS, PLAIN, p);
    if (p->finish == TANH) small_tiles(SMALL_ROWS, TILE_VECTORS, TANH, p);
    if (p->finish == RELU_GRADIENT) small_tiles(SMALL_ROWS, TILE_VECTORS, RELU_GRADIENT, p);
    if (p->finish == TANH_GRADIENT) small_tiles(SMALL_ROWS, TILE_VECTORS, TANH_GRADIENT, p);
    return;
  }
  /* Each shape that finished its own tiles would lengthen the first compile. */
  if (TILE_VECTORS > 2 && p->m > 1) small_tiles(SMALL_ROWS, 2, PLAIN, p);
  else if (p->n % ROW_PANEL == 0) small_tiles(1, ROW_VECTORS, PLAIN, p);
  else if (p->n % PANEL == 0) small_tiles(1, TILE_VECTORS, PLAIN, p);
  else small_tiles(1, 2, PLAIN, p);
  if (p->finish) finish_stored(p->finish, p->c, p->kept, p->m * p->n);
}
