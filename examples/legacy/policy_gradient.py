"""REINFORCE on CartPole-v0, as it was written for PARL 1.3."""

import gym
import numpy as np
import paddle.fluid as fluid
import parl
from dqn import evaluate, parse_arguments
from parl import layers
from parl.algorithms import PolicyGradient
from parl.utils import calc_discount_sum_rewards, logger


class Policy(parl.Model):
    def __init__(self, act_dim):
        self.fc1 = layers.fc(size=32, act="tanh")
        self.fc2 = layers.fc(size=act_dim, act="softmax")

    def forward(self, obs):
        return self.fc2(self.fc1(obs))


class Agent(parl.Agent):
    def build_program(self):
        self.pred_program = fluid.Program()
        self.learn_program = fluid.Program()
        with fluid.program_guard(self.pred_program):
            self.prob = self.alg.predict(layers.data(name="obs", shape=[4], dtype="float32"))
        with fluid.program_guard(self.learn_program):
            obs = layers.data(name="obs", shape=[4], dtype="float32")
            act = layers.data(name="act", shape=[1], dtype="int64")
            reward = layers.data(name="reward", shape=[], dtype="float32")
            self.cost = self.alg.learn(obs, act, reward)

    def probabilities(self, obs):
        feed = {"obs": np.array([obs], "float32")}
        return self.fluid_executor.run(self.pred_program, feed=feed, fetch_list=[self.prob])[0][0]

    def sample(self, obs):
        return np.random.choice(2, p=self.probabilities(obs))

    def predict(self, obs):
        return np.argmax(self.probabilities(obs))

    def learn(self, obs, act, reward):
        feed = {
            "obs": np.array(obs, "float32"),
            "act": np.array(act, "int64").reshape(-1, 1),
            "reward": reward.astype("float32"),
        }
        return self.fluid_executor.run(self.learn_program, feed=feed, fetch_list=[self.cost])[0]


def main():
    args = parse_arguments(steps=60000)
    env = gym.make("CartPole-v0")
    env.seed(args.seed)
    agent = Agent(PolicyGradient(Policy(env.action_space.n), lr=0.005))
    steps, updates, best = 0, 0, 0.0
    while steps < args.steps:
        seen, actions, rewards = [], [], []
        obs, done = env.reset(), False
        while not done:
            seen.append(obs)
            actions.append(agent.sample(obs))
            obs, reward, done, _ = env.step(actions[-1])
            rewards.append(reward)
        returns = calc_discount_sum_rewards(rewards, 0.99)
        cost = agent.learn(seen, actions, (returns - returns.mean()) / returns.std())
        steps, updates = steps + len(rewards), updates + 1
        if updates % 50 == 0 or steps >= args.steps:
            score = evaluate(env, agent, args.episodes)
            logger.info(f"step {steps} cost {cost[0]:.4f} return {score:.1f}")
            best = max(best, score)
    print(f"updates {updates} best return {best:.1f}")


if __name__ == "__main__":
    main()
