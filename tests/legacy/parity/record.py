"""Runs the cases, and writes their results to a file: `record.py OUT.npz [CASE...]`.

The fixture beside it comes from PARL 1.4.3 on Paddle 1.8.5: `python record.py original.npz`.
The tests run the same script under `fluidrl legacy`.
"""

import json
import sys
import traceback

import algorithm_cases
import layer_cases
import numpy as np
import paddle.fluid as fluid
import sequence_cases


def main(path, *chosen):
    index, numbers, failed = {}, [], False
    for case in algorithm_cases.CASES + layer_cases.CASES + sequence_cases.CASES:
        if chosen and case.__name__ not in chosen:
            continue
        programs = fluid.program_guard(fluid.Program(), fluid.Program())
        try:
            with programs, fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
                results = case()
        except Exception:
            traceback.print_exc()
            failed = True
            continue
        index[case.__name__] = [(key, a.dtype.name, a.shape) for key, a in results.items()]
        numbers += [array.astype("float32").ravel() for array in results.values()]
    np.savez_compressed(path, index=json.dumps(index).encode(), numbers=np.concatenate(numbers))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
