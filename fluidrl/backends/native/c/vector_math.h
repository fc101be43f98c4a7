/* exp, log and tanh without branches or calls, so that loops over them vectorise.
   They are within a few units in the last place, and keep NaN and infinity. */

#define FL_INLINE static inline __attribute__((always_inline))

#if defined(__FMA__) || defined(__aarch64__)
#define FL_FMA(a, b, c) __builtin_fmaf(a, b, c)
#else
#define FL_FMA(a, b, c) ((a) * (b) + (c))
#endif

#define fl_exp exp
#define fl_log log
#define fl_log1p log1p
#define fl_tanh tanh

typedef union {
  float value;
  int32_t bits;
} FloatBits;

FL_INLINE float fl_from_bits(int32_t bits) { return (FloatBits){.bits = bits}.value; }
FL_INLINE int32_t fl_bits(float value) { return (FloatBits){.value = value}.bits; }

/* With `?:`, GCC splits the code into a path for each case, and then cannot vectorise it. */
FL_INLINE float fl_choose(int condition, float a, float b) {
  return fl_from_bits((fl_bits(a) & -condition) | (fl_bits(b) & ~-condition));
}

FL_INLINE float fl_expf(float x) {
  x = fl_choose(x < -104.0f, -104.0f, x);
  x = fl_choose(x > 89.0f, 89.0f, x);
  /* x = k ln 2 + r. Adding 1.5 · 2²³ rounds to a whole number, which is left in the low bits. */
  const float shifted = FL_FMA(x, 1.44269504f, 12582912.0f), k = shifted - 12582912.0f;
  const float r = FL_FMA(k, 2.12194440e-4f, FL_FMA(k, -0.693359375f, x));
  float p = 1.0f / 5040;
  p = FL_FMA(p, r, 1.0f / 720);
  p = FL_FMA(p, r, 1.0f / 120);
  p = FL_FMA(p, r, 1.0f / 24);
  p = FL_FMA(p, r, 1.0f / 6);
  p = FL_FMA(p, r, 0.5f);
  p = FL_FMA(p, r, 1.0f);
  p = FL_FMA(p, r, 1.0f);
  /* 2^k in two factors, since it may not fit in one. */
  const int32_t whole = fl_bits(shifted) - 0x4b400000, half = whole >> 1;
  return p * fl_from_bits((half + 127) * 0x800000) * fl_from_bits((whole - half + 127) * 0x800000);
}

FL_INLINE float fl_logf(float x) {
  /* x = 2^k · m with m in [√½, √2), and log m = 2 atanh((m − 1) / (m + 1)). */
  const int32_t k = (fl_bits(x) - 0x3f3504f3) >> 23;
  const float m = fl_from_bits(fl_bits(x) - k * 0x800000);
  const float s = (m - 1.0f) / (m + 1.0f), z = s * s;
  float p = 2.0f / 9;
  p = FL_FMA(p, z, 2.0f / 7);
  p = FL_FMA(p, z, 2.0f / 5);
  p = FL_FMA(p, z, 2.0f / 3);
  p = FL_FMA(p, z, 2.0f);
  float y = FL_FMA((float)k, 0.693147181f, p * s);
  y = fl_choose(x < INFINITY, y, x);
  y = fl_choose(x == 0.0f, -INFINITY, y);
  return fl_choose(x < 0.0f, NAN, y);
}

FL_INLINE float fl_log1pf(float x) {
  /* The quotient makes up for the digits of x that the sum lost. */
  const float sum = 1.0f + x, y = fl_logf(sum) * (x / (sum - 1.0f));
  return fl_choose((sum == 1.0f) | (x == INFINITY), x, y);
}

/* tanh x is x (c + p(x²) / q(x²)): the quotient of this degree with the least relative error up to
   |x| = 9, which is 2.2e-8. The first coefficient of q is 1, and the last digits of the others are
   those with which float32 errs least. */
static const float fl_tanh_c[] = {0.0171944816f};
static const float fl_tanh_p[] = {19.2223091f, 3912.79126f, 161193.297f, 1259243.38f};
static const float fl_tanh_q[] = {421.672363f, 33172.4609f, 598576.75f, 1281274.25f};
FL_INLINE float fl_tanhf(float x) {
  const float z = fl_choose(x * x > 81.0f, 81.0f, x * x), *a = fl_tanh_p, *b = fl_tanh_q;
  const float p = FL_FMA(FL_FMA(FL_FMA(a[0], z, a[1]), z, a[2]), z, a[3]);
  const float q = FL_FMA(FL_FMA(FL_FMA(z + b[0], z, b[1]), z, b[2]), z, b[3]);
  const float y = x * (p / q + fl_tanh_c[0]);
  return fl_choose(fabsf(y) > 1.0f, copysignf(1.0f, x), y);
}
