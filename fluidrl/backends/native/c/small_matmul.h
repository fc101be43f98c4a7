/* The product for a small b that is in rows already, as in a band. It is spared the planning of
   matmul.h, and finishes each tile while that is still in registers. */

INLINE int is_small(const Product *p) {
  const int is_dense = p->b_column == 1 && p->c_column == 1 && !p->a_rows;
  const int fills_tiles = p->n % (2 * LANES) == 0 && (p->m % SMALL_ROWS == 0 || p->m == 1);
  const int fits = p->m <= DEPTH && p->k <= DEPTH && p->k * p->b_row <= 4096;
  return is_dense && fills_tiles && fits && p->m && p->n && p->k;
}

INLINE int has_whole_tiles(const Product *p) { return p->m > 1 && p->n % PANEL == 0; }

INLINE void each_panel(TileKernel *kernel, int64_t width, const Product *p) {
  kernel(p);
  if (p->n == width) return;
  Product rest = *p;
  while (rest.n -= width) {
    skip_columns(&rest, width);
    kernel(&rest);
  }
}

static void by_small_tiles(const Product *p) {
  static TileKernel *const finishing[] = {
      [TANH] = with_tanh, [RELU_GRADIENT] = with_relu_gradient, [TANH_GRADIENT] = with_tanh_gradient};
  const int vectors = p->n % PANEL ? 2 : TILE_VECTORS;
  if (p->finish && has_whole_tiles(p) && !p->adds) {
    each_panel(finishing[p->finish], PANEL, p);
    return;
  }
  if (p->m == 1 && p->n % ROW_PANEL == 0) each_panel(one_long_row, ROW_PANEL, p);
  else each_panel(tile_kernels[vectors][p->m == 1 ? 1 : SMALL_ROWS], vectors * LANES, p);
  if (p->finish) finish_stored(p->finish, p->c, p->kept, p->m * p->n);
}

/* The first tiles add up b as it streams past, on units that a product leaves idle. */
static void by_small_tiles_summing_b(const Product *p) {
  Product part = *p;
  part.m = SMALL_ROWS;
  each_panel(summing_b, PANEL, &part);
  if (!(part.m = p->m - SMALL_ROWS)) return;
  skip_rows(&part, SMALL_ROWS);
  each_panel(tile_kernels[TILE_VECTORS][SMALL_ROWS], PANEL, &part);
}
