"""Prioritised double DQN in the style of PARL 1.1: `hyperparas`, `define_learn` and `gpu_id`."""

import copy

import gym
import numpy as np
import paddle.fluid as fluid
import parl.layers as layers
from dqn import BATCH_SIZE, SYNC_EVERY, WARM_UP, evaluate, parse_arguments
from parl.framework.agent_base import Agent
from parl.framework.algorithm_base import Algorithm
from parl.framework.model_base import Model
from parl.utils import logger


class QModel(Model):
    def __init__(self, act_dim):
        self.fc1 = layers.fc(size=64, act="relu")
        self.fc2 = layers.fc(size=64, act="relu")
        self.fc3 = layers.fc(size=act_dim)

    def value(self, obs):
        return self.fc3(self.fc2(self.fc1(obs)))


class PrioritizedDQN(Algorithm):
    def __init__(self, model, hyperparas):
        Algorithm.__init__(self, model, hyperparas)
        self.model = model
        self.target_model = copy.deepcopy(model)
        self.action_dim = hyperparas["action_dim"]
        self.gamma = hyperparas["gamma"]
        self.lr = hyperparas["lr"]

    def define_predict(self, obs):
        return self.model.value(obs)

    def value_of(self, values, action):
        chosen = layers.cast(layers.one_hot(action, self.action_dim), "float32")
        return layers.reduce_sum(layers.elementwise_mul(values, chosen), dim=1)

    def define_learn(self, obs, action, reward, next_obs, terminal, weight):
        greedy = layers.unsqueeze(layers.argmax(self.model.value(next_obs), axis=-1), axes=[1])
        future = self.value_of(self.target_model.value(next_obs), greedy)
        target = reward + (1.0 - layers.cast(terminal, "float32")) * self.gamma * future
        target.stop_gradient = True
        value = self.value_of(self.model.value(obs), action)
        cost = layers.reduce_mean(weight * layers.square_error_cost(value, target))
        fluid.optimizer.Adam(self.lr, epsilon=1e-3).minimize(cost)
        return cost, layers.abs(target - value)

    def sync_target(self, gpu_id):
        self.model.sync_params_to(self.target_model, gpu_id=gpu_id)


class QAgent(Agent):
    def build_program(self):
        self.pred_program = fluid.Program()
        self.learn_program = fluid.Program()
        with fluid.program_guard(self.pred_program):
            self.value = self.alg.define_predict(layers.data("obs", [4], dtype="float32"))
        with fluid.program_guard(self.learn_program):
            self.cost, self.error = self.alg.define_learn(
                layers.data("obs", [4], dtype="float32"),
                layers.data("act", [1], dtype="int32"),
                layers.data("reward", [], dtype="float32"),
                layers.data("next_obs", [4], dtype="float32"),
                layers.data("terminal", [], dtype="bool"),
                layers.data("weight", [], dtype="float32"),
            )

    def predict(self, obs):
        feed = {"obs": np.array([obs], "float32")}
        return np.argmax(self.fluid_executor.run(self.pred_program, feed, [self.value])[0])

    def learn(self, feed):
        return self.fluid_executor.run(self.learn_program, feed, [self.cost, self.error])


def main():
    args = parse_arguments(steps=20000)
    env, test_env = gym.make("CartPole-v0"), gym.make("CartPole-v0")
    env.seed(args.seed)
    test_env.seed(args.seed + 1000)
    agent = QAgent(PrioritizedDQN(QModel(2), {"action_dim": 2, "gamma": 0.99, "lr": 0.001}))
    memory = {
        "obs": np.zeros((args.steps, 4), "float32"),
        "act": np.zeros((args.steps, 1), "int32"),
        "reward": np.zeros(args.steps, "float32"),
        "next_obs": np.zeros((args.steps, 4), "float32"),
        "terminal": np.zeros(args.steps, np.bool),
    }
    priority = np.ones(args.steps, np.float)
    obs, updates, best = env.reset(), 0, 0.0
    for step in range(1, args.steps + 1):
        explore = np.random.rand() < max(0.05, 1 - step / 3000)
        action = np.random.randint(2) if explore else agent.predict(obs)
        next_obs, reward, done, info = env.step(action)
        ended = done and not info.get("TimeLimit.truncated", False)
        row = {"obs": obs, "act": action, "reward": reward, "next_obs": next_obs, "terminal": ended}
        for name in memory:
            memory[name][step - 1] = row[name]
        priority[step - 1] = priority[:step].max()
        obs = env.reset() if done else next_obs
        if step <= WARM_UP:
            continue
        if updates % SYNC_EVERY == 0:
            agent.alg.sync_target(agent.gpu_id)
        chance = priority[:step] / priority[:step].sum()
        rows = np.random.choice(step, BATCH_SIZE, p=chance)
        feed = {name: column[rows] for name, column in memory.items()}
        feed["weight"] = ((chance[rows] / chance[rows].min()) ** -0.5).astype("float32")
        cost, error = agent.learn(feed)
        priority[rows] = (error + 0.01) ** 0.6
        updates += 1
        if step % 1000 == 0 or step == args.steps:
            score = evaluate(test_env, agent, args.episodes)
            logger.info(f"step {step} cost {cost[0]:.4f} return {score:.1f}")
            best = max(best, score)
    print(f"updates {updates} best return {best:.1f}")


if __name__ == "__main__":
    main()
