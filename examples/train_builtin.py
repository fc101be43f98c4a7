"""Train the built-in DQN, score its best checkpoint and draw its learning curve.

python examples/train_builtin.py [STEPS]
"""

import sys

import fluidrl as fl

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
run = fl.train("dqn", "CartPole-v1", steps=steps, seed=1, dueling=True)

print("run folder:", run.path)
print("mean return:", fl.evaluate(run, episodes=20).mean_return)
print("learning curve:", fl.plot(run))
