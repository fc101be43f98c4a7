"""Train briefly, export the predict program to ./policy, and act with the export alone.

python examples/deploy_policy.py [STEPS]
"""

import sys

import gymnasium as gym

import fluidrl as fl

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
fl.export(fl.train("dqn", "CartPole-v1", steps=steps, seed=1), "policy")

# From here on only the folder is needed, so this part can run in another process.
policy = fl.load_policy("policy")
env = gym.make("CartPole-v1")
(obs, _), done, total = env.reset(seed=0), False, 0.0
while not done:
    (action,) = policy.predict(obs[None])
    obs, reward, terminated, truncated, _ = env.step(action)
    total, done = total + reward, terminated or truncated
print("return:", total)
