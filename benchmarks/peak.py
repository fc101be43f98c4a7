"""Measure what one core reaches in a loop of nothing but float32 multiply-adds."""

from __future__ import annotations

import ctypes
import time

from measuring import processor

from fluidrl.backends.native.toolchain import Recipe, build

SUMS, TURNS, ROUNDS = 12, 100_000, 2_000
SOURCE = f"""#include <stdint.h>
#include "vectors.h"
int spin(float *values) {{
  Vector sums[{SUMS}], *stored = (Vector *)values;
  const Vector factor = stored[{SUMS}], term = stored[{SUMS} + 1];
  UNROLLED for (int i = 0; i < {SUMS}; i++) sums[i] = stored[i];
  for (int turn = 0; turn < {TURNS}; turn++)
    UNROLLED for (int i = 0; i < {SUMS}; i++) sums[i] = sums[i] * factor + term;
  UNROLLED for (int i = 0; i < {SUMS}; i++) stored[i] = sums[i];
  return LANES;
}}"""


def main() -> None:
    spin = ctypes.CDLL(build(Recipe(SOURCE, lambda: SOURCE, ["-O2", "-ffp-contract=fast"]))).spin
    values, rates = (ctypes.c_float * 256)(*[0.7] * 256), []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        lanes = spin(values)
        rates.append(2 * lanes * SUMS * TURNS / (time.perf_counter() - began))
    print(f"One core of {processor()}: {max(rates) / 1e9:.0f} GFLOP/s at best.")


if __name__ == "__main__":
    main()
