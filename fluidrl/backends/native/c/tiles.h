/* The inner loops of the float32 product. A tile of the result stays in registers while a panel of b
   streams past. Elements of a are broadcast one at a time, so a may have any layout.

   A tile kernel takes a Product whose b and c are in rows, and whose m is a multiple of its rows. It
   ignores n. Every kernel gives an element the same bits. Each one lengthens the first compile. */

#define TILE_ROWS 6
#define SMALL_ROWS 4
#define PANEL (TILE_VECTORS * LANES)
/* A single row needs more independent sums than a panel has to keep the processor busy. */
#define ROW_VECTORS 8
#define ROW_PANEL (ROW_VECTORS * LANES)

/* What a kernel does, if not one of the finishes. */
enum { WINDOWS = -1, SUMS_B = -2 };

static const float no_bias[ROW_PANEL] __attribute__((aligned(64)));

/* Hides how a value was made. GCC would otherwise load a vector again for each row that uses it, and
   keep more pointers than there are registers. */
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))
#if FILLS_A_REGISTER
#define IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define IN_REGISTER(vector)
#endif

INLINE void tiles(const int rows, const int vectors, const int kind, const Product *p) {
#define EACH_ROW UNROLLED for (int i = 0; i < rows; i++)
#define EACH_VECTOR UNROLLED for (int j = 0; j < vectors; j++)
  const int64_t a_row = p->a_row, a_column = p->a_column, b_row = p->b_row, c_row = p->c_row;
  const Vector *bias = p->bias ? p->bias : no_bias;
  int64_t first = 0;
  do {
    Vector sums[TILE_ROWS][ROW_VECTORS], terms[ROW_VECTORS], b_sums[ROW_VECTORS];
    const float *a = (const float *)p->a + (kind == WINDOWS ? 0 : first * a_row), *b = p->b;
    const float *windows[TILE_ROWS];
    const int64_t *columns = p->a_columns;
    if (kind == WINDOWS) EACH_ROW windows[i] = a + p->a_rows[first + i];
    EACH_ROW EACH_VECTOR sums[i][j] = bias[j];
    if (kind == SUMS_B) EACH_VECTOR b_sums[j] = (Vector){0};
    int64_t left = p->k;
    do {
      EACH_VECTOR {
        terms[j] = ((const Vector *)b)[j];
        if (rows > 1) IN_REGISTER(terms[j]);
        if (kind == SUMS_B) b_sums[j] += terms[j];
      }
      EACH_ROW {
        const float factor = kind == WINDOWS ? windows[i][*columns] : a[i * a_row];
        EACH_VECTOR sums[i][j] += factor * terms[j];
      }
      a += a_column, b += b_row, columns++;
    } while (--left);
    float *c = (float *)p->c + first * c_row;
    const float *kept = p->kept + first * c_row, *before = c;
    /* Added last, since small terms added to a large total lose their digits. */
    if (kind <= PLAIN && p->adds) {
      EACH_ROW {
        EACH_VECTOR sums[i][j] += ((const Vector *)before)[j];
        before += c_row;
        OPAQUE(before);
      }
      if (kind == SUMS_B) EACH_VECTOR b_sums[j] += ((Vector *)p->b_sums)[j];
    }
    if (kind == SUMS_B) EACH_VECTOR((Vector *)p->b_sums)[j] = b_sums[j];
    if ((kind == PLAIN || kind == WINDOWS) && p->relu) EACH_ROW EACH_VECTOR sums[i][j] = rectified(sums[i][j]);
    EACH_ROW {
      EACH_VECTOR((Vector *)c)[j] = kind > PLAIN ? finished(kind, sums[i][j], kept, j * LANES) : sums[i][j];
      c += c_row, kept += c_row;
      OPAQUE(c);
      if (kind > TANH) OPAQUE(kept);
    }
  } while ((first += rows) < p->m);
#undef EACH_VECTOR
#undef EACH_ROW
}

typedef void TileKernel(const Product *);
#define TILE(name, rows, vectors, kind) \
  __attribute__((noinline)) static void name(const Product *p) { tiles(rows, vectors, kind, p); }

TILE(one_long_row, 1, ROW_VECTORS, PLAIN)
TILE(summing_b, SMALL_ROWS, TILE_VECTORS, SUMS_B)
TILE(with_tanh, SMALL_ROWS, TILE_VECTORS, TANH)
TILE(with_relu_gradient, SMALL_ROWS, TILE_VECTORS, RELU_GRADIENT)
TILE(with_tanh_gradient, SMALL_ROWS, TILE_VECTORS, TANH_GRADIENT)

/* By the count of vectors, and then of rows. At 0 rows is the kernel that reads windows. */
#define TILES(v)                                                                                \
  TILE(windows_##v, TILE_ROWS, v, WINDOWS) TILE(tile_1_##v, 1, v, PLAIN) TILE(tile_2_##v, 2, v, PLAIN) \
  TILE(tile_4_##v, 4, v, PLAIN) TILE(tile_6_##v, 6, v, PLAIN)
#define TILE_NAMES(v) [v] = {windows_##v, tile_1_##v, tile_2_##v, NULL, tile_4_##v, NULL, tile_6_##v}
TILES(1) TILES(2)
#if TILE_VECTORS == 4
TILES(4)
static TileKernel *const tile_kernels[][TILE_ROWS + 1] = {TILE_NAMES(1), TILE_NAMES(2), TILE_NAMES(4)};
#else
static TileKernel *const tile_kernels[][TILE_ROWS + 1] = {TILE_NAMES(1), TILE_NAMES(2)};
#endif
