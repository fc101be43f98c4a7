/* What a product does last: relu, or in a band tanh or the gradient of either. */

/* NaN stays NaN. */
INLINE Vector rectified(Vector x) {
#if FILLS_A_REGISTER
  __asm__("vmaxps %2, %1, %0" : "=v"(x) : "v"((Vector){0}), "v"(x));
  return x;
#else
  return (Vector)((Mask)x & ~(x < 0));
#endif
}

/* x within ±bound, or NaN. Compilers would take four instructions for each side. */
INLINE Vector within(Vector x, Vector bound, const int may_be_negative) {
#if FILLS_A_REGISTER
  __asm__("vminps %2, %1, %0" : "=v"(x) : "v"(bound), "v"(x));
  if (may_be_negative) __asm__("vmaxps %2, %1, %0" : "=v"(x) : "v"(-bound), "v"(x));
  return x;
#else
  const Mask above = x > bound, below = x < -bound;
  return (Vector)(((Mask)x & ~(above | below)) | ((Mask)bound & above) | ((Mask)-bound & below));
#endif
}

/* The same sums as `fl_tanhf`. Only a gradient reads `kept`. */
INLINE Vector finished(const int finish, Vector x, const float *kept, int64_t at) {
  const Vector one = (Vector){0} + 1;
  if (finish == PLAIN) return x;
  if (finish == TANH) {
    const Vector z = within(x * x, one * 81, 0);
    Vector p = one * fl_tanh_p[0], q = z + fl_tanh_q[0];
    UNROLLED for (int i = 1; i < 4; i++) p = p * z + fl_tanh_p[i], q = q * z + fl_tanh_q[i];
    return within(x * (p / q + fl_tanh_c[0]), one, 1);
  }
  const Vector out = *(const Vector *)(kept + at);
  if (finish == RELU_GRADIENT) return (Vector)((Mask)x & (out > 0));
  return (Vector)((Mask)(x * (one - out * out)) & (x != 0));
}

INLINE void finish_vectors(const int finish, float *c, const float *kept, int64_t count) {
  for (int64_t i = 0; i < count; i += LANES) *(Vector *)(c + i) = finished(finish, *(Vector *)(c + i), kept, i);
}

/* For a result whose tiles could not do it themselves. */
static void finish_stored(int finish, float *c, const float *kept, int64_t count) {
  const int64_t whole = count / LANES * LANES, rest = (count - whole) * sizeof(float);
  if (finish == TANH) finish_vectors(TANH, c, kept, whole);
  if (finish == RELU_GRADIENT) finish_vectors(RELU_GRADIENT, c, kept, whole);
  if (finish == TANH_GRADIENT) finish_vectors(TANH_GRADIENT, c, kept, whole);
  if (!rest) return;
  float last[LANES] = {0}, last_kept[LANES] = {0};
  memcpy(last, c + whole, rest);
  if (kept) memcpy(last_kept, kept + whole, rest);
  finish_stored(finish, last, last_kept, LANES);
  memcpy(c + whole, last, rest);
}
