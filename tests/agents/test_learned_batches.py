"""What each family's loop feeds to its programs, against NumPy over the recorded steps."""

from collections import namedtuple

import gymnasium as gym
import numpy as np
import pytest
from agent_support import VECTOR, start, state_values, watch
from gymnasium import spaces
from tiny_envs import AnySpaces, assert_same

Step = namedtuple("Step", "obs action reward next_obs terminated ended")
ENVS, TOTAL, GAMMA, CLIP, RATE = 3, 120, 0.9, 1.5, 0.01
PICK, PUSH = spaces.Discrete(3), spaces.Box(-1, 1, (2,))
COMMON = {"num_envs": ENVS, "gamma": GAMMA, "reward_clip": CLIP, "learning_rate": RATE}
COMMON |= {"anneal_learning_rate": True, "normalize_rewards": True, "normalize_observations": True}
BURSTS = {"learning_starts": 14, "train_every": 2, "updates_per_train": 2, "batch_size": 4}
BURSTS |= {"buffer_size": 10 * ENVS, "n_step": 3}


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setenv("FLUIDRL_BACKEND", "paddle")


def close(found, expected):
    np.testing.assert_allclose(np.ravel(found), np.ravel(expected), rtol=1e-4, atol=1e-5)


class Recorded(gym.Wrapper):
    def __init__(self, env, tapes):
        super().__init__(env)
        self.tape = []
        tapes.append(self.tape)

    def reset(self, **options):
        self.latest, info = self.env.reset(**options)
        return self.latest, info

    def step(self, action):
        result = obs, reward, terminated, truncated, _ = self.env.step(action)
        ends = terminated, terminated or truncated
        self.tape.append(Step(self.latest, np.copy(action), reward, obs, *ends))
        self.latest = obs
        return result


class Run:
    """A loop and its environments' steps. `twin` is the agent as it was before the last step."""

    def __init__(self, name, actions, **settings):
        def begin(tapes):
            def make():
                return Recorded(AnySpaces(VECTOR, actions), tapes)

            return start(name, make, TOTAL, **COMMON | settings)

        self.tapes = []
        self.loop, self.twin = begin(self.tapes), begin([]).agent
        self.agent = self.loop.agent
        self.updates = watch(self.loop)

    def __iter__(self):
        for now in range(ENVS, TOTAL + 1, ENVS):
            self.twin.set_state(self.agent.get_state())
            self.updates.clear()
            self.loop.advance(now)
            yield now
        ends = {step.terminated for tape in self.tapes for step in tape if step.ended}
        assert ends == {False, True}

    def grid(self, field):
        """[steps, environments, ...]"""
        return np.stack([[getattr(step, field) for step in tape] for tape in self.tapes], axis=1)

    def places(self, observations):
        """The step and the environment of each. No two observations are alike."""
        matches = (self.grid("obs") == observations[:, None, None]).all(axis=-1)
        rows, times, envs = np.nonzero(matches)
        assert rows.tolist() == list(range(len(observations)))
        return times, envs

    def rewards(self):
        """Clipped, and divided by the spread of every discounted return so far."""
        rewards, running, returns = self.grid("reward").clip(-CLIP, CLIP), 0.0, []
        for reward, ended in zip(rewards, self.grid("ended"), strict=True):
            returns.append(GAMMA * running + reward)
            running = returns[-1] * ~ended
        return (rewards / np.std(returns)).clip(-10, 10)

    def check_statistics(self):
        normalizer, seen = self.agent.encoder.normalizers["obs"], self.grid("obs").reshape(-1, 3)
        close([normalizer.mean.array, normalizer.variance.array], [seen.mean(0), seen.var(0)])

    def check_actions(self, feed):
        # The environment gets a Gaussian draw clipped.
        drawn = feed["action"] if feed["action"].ndim == 1 else feed["action"].clip(-1, 1)
        close(drawn, self.grid("action")[self.places(feed["obs"])])

    def check_n_steps(self, feed):
        rewards, ended, terminated = self.rewards(), self.grid("ended"), self.grid("terminated")
        for row, (first, env) in enumerate(zip(*self.places(feed["obs"]), strict=True)):
            assert first >= len(rewards) - 10
            last = first
            while last < min(first + 2, len(rewards) - 1) and not ended[last, env]:
                last += 1
            path = rewards[first : last + 1, env]
            close(feed["reward"][row], path @ GAMMA ** np.arange(len(path)))
            close(feed["discount"][row], 0 if terminated[last, env] else GAMMA ** len(path))
            close(feed["next_obs"][row], self.tapes[env][last].next_obs)
        self.check_actions(feed)

    def check_twin(self):
        """The twin has learned from the same feeds, by the agent's own methods."""
        assert_same(self.twin.alg.get_weights(), self.agent.alg.get_weights())


def updates_due(now):
    return 2 * (now // 2 - (now - ENVS) // 2) if now >= 14 else 0


def test_dqn_gets_n_step_returns_priorities_and_schedules():
    settings = {"prioritized": True, "sarsa": True, "exploration_fraction": 0.5}
    run, priorities, highest = Run("dqn", PICK, **BURSTS, **settings), np.zeros((0, ENVS)), 1.0
    acted = watch(run.loop, run.agent.sample_program)

    def epsilon(step):
        return 1.0 if step < 14 else max(1 - 0.95 * step / 60, 0.05)

    for now in run:
        close(acted[-1][0]["epsilon"], epsilon(now - ENVS))
        close(run.loop.metrics()["epsilon"], epsilon(now))
        run.check_statistics()
        priorities = np.vstack([priorities, np.full(ENVS, highest)])
        assert len(run.updates) == updates_due(now)
        for feed, results in run.updates:
            run.check_n_steps(feed)
            close(feed["learning_rate"], RATE * (1 - (now - ENVS) / TOTAL))
            close(feed["epsilon"], epsilon(now))
            places = run.places(feed["obs"])
            weights = priorities[places] ** -(0.4 + 0.6 * now / TOTAL)
            close(feed["weight"], weights / weights.max())
            errors = (abs(results["td_error"]) + 1e-6) ** 0.6
            priorities[places], highest = errors, max(highest, errors.max())


@pytest.mark.parametrize("every", [1, 7])
def test_dqn_syncs_at_most_once_a_step_and_before_it_learns(every):
    settings = {"target_every": every, "target_decay": 0.75, "normalize_observations": False}
    run = Run("dqn", PICK, **BURSTS, **settings)
    for now in run:
        if now // every > (now - ENVS) // every:
            run.twin.alg.sync_target(0.75)
        for feed, _ in run.updates:
            run.twin.learn(feed)
        for pair in zip(run.twin.get_weights(), run.agent.get_weights(), strict=True):
            close(*pair)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ddpg", {}),
        ("td3", {"policy_delay": 3}),
        ("sac", {}),
        pytest.param("ensemble-ddpg", {"members": 2}, marks=pytest.mark.slow),
    ],
)
def test_ddpgs_family_gets_n_step_returns_and_both_rates(name, settings):
    settings = settings | {"actor_learning_rate": 0.002, "normalize_observations": False}
    run, count = Run(name, PUSH, **BURSTS, **settings), 0
    acted = watch(run.loop, run.agent.sample_program)
    for now in run:
        assert acted[-1][0]["at_random"] == (now - ENVS < 14)
        assert len(run.updates) == updates_due(now)
        left = 1 - (now - ENVS) / TOTAL
        for feed, _ in run.updates:
            run.check_n_steps(feed)
            close(feed["learning_rate"], RATE * left)
            count += 1
            run.twin.learn_inputs["actor_learning_rate"][0] = 0.002 * left
            feed.pop("actor_learning_rate", None)
            run.twin.learn(feed)
            if name == "td3" and count % 3 == 0:
                run.twin.learn_actor({"obs": feed["obs"]})
        run.check_twin()
    assert run.loop.updates == count


def gae(run, steps, decay):
    """Values and advantages of the latest steps."""
    before, after = (
        state_values(run.twin, run.grid(name)[-steps:].reshape(-1, 3)).reshape(steps, ENVS)
        for name in ("obs", "next_obs")
    )
    errors = run.rewards()[-steps:] + GAMMA * after * ~run.grid("terminated")[-steps:] - before
    for time in reversed(range(steps - 1)):
        errors[time] += GAMMA * decay * errors[time + 1] * ~run.grid("ended")[time - steps]
    return before, errors


@pytest.mark.parametrize(
    ("name", "actions", "settings", "passes"),
    [
        ("pg", PICK, {}, 1),
        ("a2c", PUSH, {"normalize_advantages": False}, 1),
        ("a3c", PICK, {"normalize_advantages": True}, 1),
        ("ppo", PICK, {"epochs": 2, "batch_size": 4, "value_clip": 0.5, "anneal_clip": True}, 2),
    ],
)
def test_rollouts_get_generalised_advantages(name, actions, settings, passes):
    run = Run(name, actions, rollout_steps=5, gae_lambda=0.8, **settings)
    for now in run:
        assert bool(run.updates) == (now % 15 == 0)
        if not run.updates:
            continue
        values, advantages = gae(run, 5, 0.8)
        returns, uses, left = values + advantages, np.zeros((5, ENVS)), 1 - (now - 15) / TOTAL
        if run.agent.settings.normalize_advantages:
            advantages = (advantages - advantages.mean()) / advantages.std()
        for feed, _ in run.updates:
            times, envs = run.places(feed["obs"])
            places = times - (now // ENVS - 5), envs
            assert places[0].min() >= 0
            np.add.at(uses, places, 1)
            close([feed["advantage"], feed["return"]], [advantages[places], returns[places]])
            run.check_actions(feed)
            if name == "ppo":
                close(feed["value"], values[places])
                close([feed["clip"], feed["learning_rate"]], [0.2 * left, RATE * left])
            run.twin.learn_inputs["learning_rate"][0] = RATE * left
            run.twin.learn(feed)
        assert (uses == passes).all()
        # The twin has learned with the statistics that the policy acted with.
        run.check_twin()
        run.check_statistics()


def test_ppo_adapts_its_penalty_to_the_last_pass():
    settings = {"rollout_steps": 5, "epochs": 3, "batch_size": 8, "learning_rate": 0.02}
    run, weights = Run("ppo", PICK, loss="kl", kl_target=0.002, **settings), [1.0]
    for _ in run:
        if run.updates:
            kl = np.mean([results["kl"] for _, results in run.updates[-2:]])
            weights.append(weights[-1] * (2 if kl > 0.003 else 0.5 if kl < 0.002 / 1.5 else 1))
            metrics = run.loop.metrics()
            assert (metrics["kl"], metrics["kl_weight"]) == pytest.approx((kl, weights[-1]))
    assert {0.5, 2} <= set(np.divide(weights[1:], weights[:-1]))


def test_impala_bootstraps_afresh_in_each_pass():
    run = Run("impala", PICK, rollout_steps=5, epochs=2)
    for now in run:
        assert len(run.updates) == 2 * (now % 15 == 0)
        for feed, _ in run.updates:
            stops, terminated = run.grid("ended")[-5:], run.grid("terminated")[-5:]
            stops[-1] = True
            after = state_values(run.twin, run.grid("next_obs")[-5:].reshape(-1, 3))
            future = GAMMA * after.reshape(5, ENVS) * (stops & ~terminated)
            close(feed["obs"], run.grid("obs")[-5:])
            close(feed["reward"], run.rewards()[-5:] + future)
            close([feed["discount"], feed["weight"]], [GAMMA * ~stops, np.ones((5, ENVS))])
            run.check_actions(feed)
            run.twin.learn(feed)
        run.check_twin()
    run.check_statistics()


@pytest.mark.parametrize(
    ("name", "actions", "settings"), [("acer", PICK, {}), ("pcl", PUSH, {"path_length": 2})]
)
def test_trajectories_are_fresh_and_then_replayed(name, actions, settings):
    replaying = {"buffer_size": 10 * ENVS, "learning_starts": 30, "replay_trajectories": 50}
    run = Run(name, actions, rollout_steps=4, replay_updates=2, **replaying, **settings)
    starts = set()
    for now in run:
        assert len(run.updates) == (0 if now % 12 else 1 if now < 30 else 3)
        for number, (feed, _) in enumerate(run.updates):
            places = run.places(feed["obs"])
            times, envs = (x.reshape(4, -1) for x in places)
            assert (np.diff(times, axis=0) == 1).all() and (envs == envs[0]).all()
            firsts = list(zip(now // ENVS - times[0], envs[0], strict=True))
            if number:
                assert len(firsts) == 50
                starts.update(firsts)
            else:
                assert firsts == [(4, env) for env in range(ENVS)]
            close(feed["reward"], run.rewards()[places])
            close(feed["next_obs"], run.grid("next_obs")[places])
            close(feed["discount"], GAMMA * ~run.grid("terminated")[places])
            close(feed["continues"], ~run.grid("ended")[places])
            assert (feed["weight"] == 1).all()
            close(feed["learning_rate"], RATE * (1 - (now - 12) / TOTAL))
            run.check_actions(feed)
            run.twin.learn(feed)
        run.check_twin()
    run.check_statistics()
    assert starts == {(age, env) for age in range(4, 11) for env in range(ENVS)}
