/* A policy exported by fluidrl. Its header says how to call it. */

#include "policy.h"

#include <math.h>
#include <string.h>

/* Inside a macro, comparing a whole number with itself draws no warning. */
#define FL_SELF(x, comparison) ((x) comparison (x))

/* c = a b (+ bias for each column) (then relu), with a of m by k and b of k by n.
   Strides count elements. With the tables, a[i, p] is at a_rows[i] + a_columns[p]. */
typedef struct {
  int64_t m, n, k;
  const void *a, *b, *bias;
  void *c;
  int64_t a_row, a_column, b_row, b_column, c_row, c_column;
  const int64_t *a_rows, *a_columns;
  int relu;
} Product;

#define FL_A(a, p, row, column) \
  (a)[((p)->a_rows ? (p)->a_rows[row] : (row) * (p)->a_row) + \
      ((p)->a_columns ? (p)->a_columns[column] : (column) * (p)->a_column)]

/* Adds four weighted rows of b to c. A count in eights lets compilers vectorise this at -O2. */
static void fl_add_rows(float *restrict c, const float *restrict b, int64_t b_row, int64_t eights,
                        float w, float x, float y, float z) {
  for (int64_t j = 0; j < eights * 8; j++)
    c[j] += (w * b[j] + x * b[b_row + j]) + (y * b[2 * b_row + j] + z * b[3 * b_row + j]);
}

/* The rows of c are dense. */
static void fl_matmul(const Product *p) {
  const float *a = p->a, *b = p->b, *bias = p->bias;
  const int64_t eights = p->b_column == 1 ? p->n / 8 : 0, wide = eights * 8;
  for (int64_t i = 0; i < p->m; i++) {
    float *c = (float *)p->c + i * p->c_row;
    int64_t k = 0;
    for (int64_t j = 0; j < p->n; j++) c[j] = bias ? bias[j] : 0;
    for (; wide && k + 4 <= p->k; k += 4)
      fl_add_rows(c, b + k * p->b_row, p->b_row, eights, FL_A(a, p, i, k), FL_A(a, p, i, k + 1),
                  FL_A(a, p, i, k + 2), FL_A(a, p, i, k + 3));
    for (; wide && k < p->k; k++) {
      const float x = FL_A(a, p, i, k);
      for (int64_t j = 0; j < wide; j++) c[j] += x * b[k * p->b_row + j];
    }
    for (int64_t j = wide; j < p->n; j++) {
      float sum = c[j];
      for (k = 0; k < p->k; k++) sum += FL_A(a, p, i, k) * b[k * p->b_row + j * p->b_column];
      c[j] = sum;
    }
    if (p->relu)
      for (int64_t j = 0; j < p->n; j++) c[j] = c[j] <= 0 ? 0 : c[j];
  }
}

/* By its bits, which -ffast-math cannot assume away. */
static int fl_finite_float(const float *x, int64_t count) {
  int bad = 0;
  for (int64_t i = 0; i < count; i++) {
    uint32_t bits;
    memcpy(&bits, x + i, sizeof bits);
    bad |= (bits >> 23 & 0xff) == 0xff;
  }
  return !bad;
}

static void *fl_aligned(void *address) {
  return (char *)address + (32 - (uintptr_t)address % 32) % 32;
}

static const float fl_weight0[16] = {
  9.52238403e-03f, 7.97743946e-02f, -2.58592397e-01f, -3.03572148e-01f, 1.50121838e-01f, -3.08319002e-01f,
  4.94664133e-01f, -1.68571800e-01f, -1.97763368e-01f, 3.28925341e-01f, 1.44592789e-03f, -2.42991075e-01f,
  2.62165397e-01f, -1.39829189e-01f, -1.81030259e-01f, 3.28288108e-01f,
};

static const float fl_weight1[4] = {
  -3.71661372e-02f, -1.56418257e-03f, 2.77409554e-02f, 2.12367382e-02f,
};

static const float fl_weight2[8] = {
  -3.46128196e-01f, 3.74653280e-01f, 9.22432616e-02f, -2.29451314e-01f, 4.35522169e-01f, 1.96114272e-01f,
  2.18416199e-01f, -3.62317234e-01f,
};

static const float fl_weight3[2] = {
  3.95311415e-02f, 2.26242896e-02f,
};

static void fl_step0(int64_t batch, const float *restrict p0, const float *restrict p1, const float *restrict p2, float *restrict p3) {
  fl_matmul(&(Product){.m = batch, .n = 4, .k = 4, .c_row = 4, .c_column = 1, .b_row = 4, .b_column = 1, .a_row = 4, .a_column = 1, .a = p0, .b = p1, .bias = p2, .c = p3, .relu = 1});
}

static void fl_step1(int64_t batch, const float *restrict p0, const float *restrict p1, const float *restrict p2, float *restrict p3) {
  fl_matmul(&(Product){.m = batch, .n = 2, .k = 4, .c_row = 2, .c_column = 1, .b_row = 2, .b_column = 1, .a_row = 4, .a_column = 1, .a = p0, .b = p1, .bias = p2, .c = p3, .relu = 0});
}

static void fl_step2(int64_t *restrict p0) {
  for (int64_t i = 0; i < 2; i++) p0[i] = i;
}

static void fl_step3(int64_t batch, const float *restrict p0, float *restrict p1) {
  for (int64_t i = 0; i < batch; i++) p1[i] = -INFINITY;
  for (int64_t i0 = 0; i0 < batch; i0++) {
    float r0 = -INFINITY;
    for (int64_t i1 = 0; i1 < 2; i1++) {
      const float v0 = p0[i0 * 2 + i1];
      r0 = ((r0 > v0) | (FL_SELF(r0, !=))) ? r0 : v0;
    }
    p1[i0] = ((p1[i0] > r0) | (FL_SELF(p1[i0], !=))) ? p1[i0] : r0;
  }
}

static void fl_step4(int64_t batch, const float *restrict p0, const float *restrict p1, const int64_t *restrict p2, int64_t *restrict p3) {
  for (int64_t i = 0; i < batch; i++) p3[i] = INT64_MAX;
  for (int64_t i0 = 0; i0 < batch; i0++) {
    int64_t r0 = INT64_MAX;
    for (int64_t i1 = 0; i1 < 2; i1++) {
      const float v0 = p0[i0 * 2 + i1];
      const float v1 = p1[i0];
      const uint8_t v2 = v0 == v1;
      const uint8_t v3 = FL_SELF(v0, !=);
      const uint8_t v4 = v2 | v3;
      const int64_t v5 = p2[i1];
      const int64_t v6 = v4 ? v5 : (2147483647);
      r0 = ((r0 < v6) | (FL_SELF(r0, !=))) ? r0 : v6;
    }
    p3[i0] = ((p3[i0] < r0) | (FL_SELF(p3[i0], !=))) ? p3[i0] : r0;
  }
}

int policy_predict(
    int64_t batch,
    const float *in_obs,
    int64_t *out_action,
    void *workspace,
    size_t workspace_bytes) {
  if (batch < 1 || batch > 2147483647) return POLICY_BAD_LENGTH;
  if (!workspace || workspace_bytes < (uint64_t)POLICY_WORKSPACE_BYTES(batch)) return POLICY_SMALL_WORKSPACE;
  if (!fl_finite_float(in_obs, (4 * batch))) return POLICY_NOT_FINITE;
  float *const buffer0 = fl_aligned(workspace);
  float *const buffer1 = fl_aligned((char *)buffer0 + (16 * batch));
  int64_t *const buffer2 = fl_aligned((char *)buffer1 + (8 * batch));
  float *const buffer3 = fl_aligned((char *)buffer2 + 16);
  fl_step0(batch, in_obs, fl_weight0, fl_weight1, buffer0);
  fl_step1(batch, buffer0, fl_weight2, fl_weight3, buffer1);
  fl_step2(buffer2);
  fl_step3(batch, buffer1, buffer3);
  fl_step4(batch, buffer1, buffer3, buffer2, out_action);
  return POLICY_OK;
}
