"""Batch-1 latency of one 64-64 tanh policy in each export format, called from Python.

python benchmarks/deploy_latency.py [--sb3-python PATH]

PATH is an interpreter that has Stable-Baselines3. Times are CPU time on one thread: the median of
the rounds, in which the contenders take turns.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import gymnasium as gym
import numpy as np

ENV, ROUNDS = "CartPole-v1", 15
OBSERVATION = np.array([[0.01, 0.1, 0.05, -0.2]], np.float32)
REFERENCE = "ONNX Runtime, `session.run` on the `onnx` export"


def microseconds(calls):
    timers = {name: timeit.Timer(call, timer=time.process_time) for name, call in calls.items()}
    counts = {name: timer.autorange()[0] // 4 for name, timer in timers.items()}
    rounds = [
        {name: timer.timeit(counts[name]) / counts[name] * 1e6 for name, timer in timers.items()}
        for _ in range(ROUNDS)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def measure_sb3():
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    model = PPO("MlpPolicy", ENV, policy_kwargs={"net_arch": [64, 64]}, device="cpu", seed=0)
    return microseconds({"": lambda: model.predict(OBSERVATION, deterministic=True)})[""]


def measure_fluidrl(folder):
    import onnxruntime

    import fluidrl as fl

    env, settings = gym.make(ENV), {"hidden_sizes": [64, 64], "activation": "tanh"}
    agent = fl.agents.agent_type("ppo")(env.observation_space, env.action_space, settings, seed=0)
    calls = {}
    for format in ("c", "onnx", "paddle"):
        predict = fl.load_policy(fl.export(agent, folder / format, format)).predict
        calls[f"`{format}` export, `policy.predict`"] = lambda predict=predict: predict(OBSERVATION)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        folder / "onnx" / "model.onnx", options, ["CPUExecutionProvider"]
    )
    outputs, feed = [session.get_outputs()[0].name], {"obs": OBSERVATION}
    calls[REFERENCE] = lambda: session.run(outputs, feed)[0]
    for name, call in calls.items():
        assert call() == agent.predict(OBSERVATION), name
    return microseconds(calls)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sb3-python", metavar="PATH", help="without it, that row is left out")
    parser.add_argument("--only-sb3", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only_sb3:
        print(measure_sb3())
        return
    with tempfile.TemporaryDirectory() as folder:
        times = measure_fluidrl(Path(folder))
    if args.sb3_python:
        printed = subprocess.check_output([args.sb3_python, __file__, "--only-sb3"], text=True)
        times["Stable-Baselines3 PPO, `model.predict`"] = float(printed.split()[-1])
    print("| Policy | µs per call | Speed against ONNX Runtime |\n|---|---|---|")
    for name, value in sorted(times.items(), key=lambda item: item[1]):
        print(f"| {name} | {value:.1f} | {times[REFERENCE] / value:.2f}× |")


if __name__ == "__main__":
    main()
