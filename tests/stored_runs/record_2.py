"""Stores the samples of checkpoint format 2 that are missing:

cd tests && python -m stored_runs.record_2
"""

import tempfile
from pathlib import Path

import fluidrl as fl
from stored_runs.cases import FORMAT_2, ON_LOGS, STORED_2, pack, unpack

QUIETLY = {"quiet": True, "backend": "paddle"}


def train(name, case, folder):
    if name.startswith("migrated-"):
        unpack(name.removeprefix("migrated-"), folder)
        return fl.resume(folder, steps=case.steps, **QUIETLY, **case.objects())
    if name in ON_LOGS:
        return fl.train(name, data=case, steps=5, hidden_sizes=[4], out=folder, **QUIETLY)
    options = {"steps": case.steps, "preset": False, "eval_every": 0, **QUIETLY}
    return fl.train(case.algorithm, case.env, out=folder, **options, **case.settings)


if __name__ == "__main__":
    for name, case in (FORMAT_2 | ON_LOGS).items():
        if not (target := STORED_2 / f"{name}.zip").exists():
            with tempfile.TemporaryDirectory() as folder:
                pack(train(name, case, Path(folder)), Path(folder), target)
