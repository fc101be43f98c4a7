/* A policy exported by fluidrl. Compile policy.c and link with -lm. */

#ifndef POLICY_FLUIDRL_H
#define POLICY_FLUIDRL_H

#include <stddef.h>
#include <stdint.h>

#define POLICY_OK 0 /* The outputs are written. */
#define POLICY_BAD_LENGTH 1 /* A length is below 1, or the program cannot take it. */
#define POLICY_SMALL_WORKSPACE 2 /* The workspace is NULL or too small. */
#define POLICY_NOT_FINITE 3 /* An input holds NaN or infinity. */
#define POLICY_BAD_INDEX 4 /* An index, given or computed, is out of range. */

/* The working memory of one call. It is a constant if its arguments are. */
#define POLICY_WORKSPACE_BYTES(batch) (145 + (28 * (int64_t)(batch)))

#ifdef __cplusplus
extern "C" {
#endif

/* The arrays are dense and row-major, and must not overlap:

     in_obs[batch][4]
     out_action[batch]

   The workspace needs no alignment, and keeps nothing between calls. Calls
   that run at the same time need one each. Unless the result is 0, discard
   the outputs. */
int policy_predict(
    int64_t batch,
    const float *in_obs,
    int64_t *out_action,
    void *workspace,
    size_t workspace_bytes);

#ifdef __cplusplus
}
#endif

#endif
