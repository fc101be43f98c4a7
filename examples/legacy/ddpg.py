"""DDPG on Pendulum-v0, as it was written for PARL 1.3."""

import gym
import numpy as np
import paddle.fluid as fluid
import parl
from dqn import WARM_UP, evaluate, parse_arguments
from parl import layers
from parl.utils import ReplayMemory, action_mapping, logger


class Actor(parl.Model):
    def __init__(self, act_dim):
        self.fc1 = layers.fc(size=64, act="relu")
        self.fc2 = layers.fc(size=64, act="relu")
        self.fc3 = layers.fc(size=act_dim, act="tanh")

    def policy(self, obs):
        return self.fc3(self.fc2(self.fc1(obs)))


class Critic(parl.Model):
    def __init__(self):
        self.fc1 = layers.fc(size=64, act="relu")
        self.fc2 = layers.fc(size=64, act="relu")
        self.fc3 = layers.fc(size=1)

    def value(self, obs, act):
        hidden = self.fc2(self.fc1(layers.concat([obs, act], axis=1)))
        return layers.squeeze(self.fc3(hidden), axes=[1])


class ActorCritic(parl.Model):
    def __init__(self, act_dim):
        self.actor_model = Actor(act_dim)
        self.critic_model = Critic()

    def policy(self, obs):
        return self.actor_model.policy(obs)

    def value(self, obs, act):
        return self.critic_model.value(obs, act)

    def get_actor_params(self):
        return self.actor_model.parameters()


class Agent(parl.Agent):
    def __init__(self, algorithm, obs_dim, act_dim):
        self.obs_dim, self.act_dim = obs_dim, act_dim
        super().__init__(algorithm)
        self.alg.sync_target(decay=0)

    def build_program(self):
        self.pred_program = fluid.Program()
        self.learn_program = fluid.Program()
        with fluid.program_guard(self.pred_program):
            obs = layers.data(name="obs", shape=[self.obs_dim], dtype="float32")
            self.act = self.alg.predict(obs)
        with fluid.program_guard(self.learn_program):
            obs = layers.data(name="obs", shape=[self.obs_dim], dtype="float32")
            act = layers.data(name="act", shape=[self.act_dim], dtype="float32")
            reward = layers.data(name="reward", shape=[], dtype="float32")
            next_obs = layers.data(name="next_obs", shape=[self.obs_dim], dtype="float32")
            terminal = layers.data(name="terminal", shape=[], dtype="bool")
            _, self.cost = self.alg.learn(obs, act, reward, next_obs, terminal)

    def predict(self, obs):
        feed = {"obs": np.array([obs], "float32")}
        return self.fluid_executor.run(self.pred_program, feed=feed, fetch_list=[self.act])[0][0]

    def learn(self, obs, act, reward, next_obs, terminal):
        feed = {"obs": obs, "act": act, "reward": reward, "next_obs": next_obs}
        feed["terminal"] = terminal
        cost = self.fluid_executor.run(self.learn_program, feed=feed, fetch_list=[self.cost])[0]
        self.alg.sync_target()
        return cost[0]


class UnitActions(gym.ActionWrapper):
    def action(self, action):
        return action_mapping(action, self.action_space.low[0], self.action_space.high[0])


def main():
    args = parse_arguments(steps=15000)
    env, test_env = UnitActions(gym.make("Pendulum-v0")), UnitActions(gym.make("Pendulum-v0"))
    env.seed(args.seed)
    test_env.seed(args.seed + 1000)
    obs_dim, act_dim = env.observation_space.shape[0], env.action_space.shape[0]
    algorithm = parl.algorithms.DDPG(
        ActorCritic(act_dim), gamma=0.98, tau=0.01, actor_lr=0.001, critic_lr=0.002
    )
    agent = Agent(algorithm, obs_dim, act_dim)
    memory = ReplayMemory(50000, obs_dim, act_dim)
    obs, updates, best = env.reset(), 0, -np.inf
    for step in range(1, args.steps + 1):
        action = np.clip(np.random.normal(agent.predict(obs), 0.3), -1, 1)
        next_obs, reward, done, _ = env.step(action)
        memory.append(obs, action, 0.1 * reward, next_obs, False)
        obs = env.reset() if done else next_obs
        if step > 2 * WARM_UP:
            cost = agent.learn(*memory.sample_batch(64))
            updates += 1
            if step % 1000 == 0 or step == args.steps:
                score = evaluate(test_env, agent, args.episodes)
                logger.info(f"step {step} cost {cost:.4f} return {score:.1f}")
                best = max(best, score)
    print(f"updates {updates} best return {best:.1f}")


if __name__ == "__main__":
    main()
