"""QR-DQN, C51, PQN, TQC, discrete SAC, IQL and TD3+BC, against their formulas in NumPy."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from agent_support import start, watch
from gymnasium import spaces
from program_support import assert_close
from tiny_envs import AnySpaces

import fluidrl as fl
from fluidrl import layers
from fluidrl.algorithms import C51, IQL, QRDQN, TD3BC, TQC, DiscreteSAC
from fluidrl.errors import BuildError
from fluidrl.graph.plan import Plan
from fluidrl.spaces.encoder import batch_data

ROWS, OBS, ACTIONS, N, RATE = 7, 2, 3, 5, 0.1
RNG = np.random.default_rng(0)
FEED = {
    "obs": RNG.normal(size=(ROWS, OBS)).astype("f"),
    "action": RNG.integers(ACTIONS, size=ROWS),
    "reward": RNG.normal(size=ROWS).astype("f"),
    "next_obs": RNG.normal(size=(ROWS, OBS)).astype("f"),
    "discount": np.array([0.9, 0, 0.81, 0.9, 1, 0, 0.9], "f"),
    "weight": RNG.uniform(0.2, 1, ROWS).astype("f"),
}
MASKS = {name: 1 - np.eye(ACTIONS, dtype="f")[RNG.integers(3, size=ROWS)] for name in ("", "next_")}
EACH = np.arange(ROWS)


def sgd():
    return fl.optimizer.SGD(RATE)


def declared(feed):
    return {name: batch_data(name, x.shape[1:], x.dtype) for name, x in feed.items()}


def stirred(model, seed):
    rng = np.random.default_rng(seed)
    model.set_weights([rng.normal(size=w.shape) for w in model.get_weights()])
    return [w.astype(float) for w in model.get_weights()]


def descended(loss, weight):
    steps = 1e-6 * np.eye(weight.size).reshape(-1, *weight.shape)
    slopes = [(loss(weight + step) - loss(weight - step)) / 2e-6 for step in steps]
    return weight - RATE * np.reshape(slopes, weight.shape)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def rho(u, tau, kappa):
    """Dabney et al., equations 9 and 10."""
    huber = 0.5 * u * u if abs(u) <= kappa else kappa * (abs(u) - 0.5 * kappa)
    return abs(tau - (u < 0)) * (huber / kappa if kappa else abs(u))


def quantile_sum(quantiles, targets, kappa=1.0):
    return sum(
        np.mean([rho(y - theta, (2 * i - 1) / (2 * len(quantiles)), kappa) for y in targets])
        for i, theta in enumerate(quantiles, 1)
    )


class Rows(fl.Model):
    def __init__(self):
        self.layer = layers.fc(ACTIONS * N, bias_attr=False)

    def value(self, obs):
        return layers.reshape(self.layer(obs), [0, ACTIONS, N])


def rows(obs, weight):
    return (obs @ weight).reshape(ROWS, ACTIONS, N)


def check_distributional(algorithm, mean, row_loss):
    feed = FEED | {"next_mask": MASKS["next_"]}
    with fl.program_guard(fl.Program()) as program:
        fetches = algorithm.learn(**declared(feed))
    (online,), (target,) = stirred(algorithm.model, 1), stirred(algorithm.target_model, 2)
    chooser = rows(feed["next_obs"], online if algorithm.double else target)
    best = np.where(MASKS["next_"], mean(chooser), -np.inf).argmax(1)
    following = rows(feed["next_obs"], target)[EACH, best]

    def losses(weight):
        taken = rows(feed["obs"], weight)[EACH, feed["action"]]
        columns = taken, following, feed["reward"], feed["discount"]
        return np.array([row_loss(*row) for row in zip(*columns, strict=True)])

    loss, errors = fl.Executor().run(program, feed, fetches)
    assert_close(errors, losses(online))
    assert_close(loss, [np.mean(feed["weight"] * losses(online))])
    expected = descended(lambda w: np.mean(feed["weight"] * losses(w)), online)
    assert_close(algorithm.model.get_weights()[0], expected)


@pytest.mark.parametrize(("double", "kappa"), [(False, 1.0), (True, 0.4), (True, 0.0)])
def test_qrdqn(backend, double, kappa):
    check_distributional(
        QRDQN(Rows(), sgd(), double=double, kappa=kappa),
        lambda x: x.mean(-1),
        lambda own, later, reward, gamma: quantile_sum(own, reward + gamma * later, kappa),
    )


def test_c51(backend):
    atoms = np.linspace(-1, 2, N)

    def divergence(own, later, reward, gamma):
        """Bellemare et al., algorithm 1."""
        target = np.zeros(N)
        for atom, chance in zip(atoms, softmax(later), strict=True):
            place = (np.clip(reward + gamma * atom, -1, 2) + 1) / 0.75
            below = int(np.floor(place))
            target[below] += chance * (below + 1 - place)
            target[min(below + 1, N - 1)] += chance * (place - below)
        return sum(m * np.log(m / p) for m, p in zip(target, softmax(own), strict=True) if m > 0)

    algorithm = C51(Rows(), sgd(), low=-1, high=2, double=True)
    check_distributional(algorithm, lambda x: softmax(x) @ atoms, divergence)


class Pair(fl.Model):
    """An actor's matrix, and one for two critics of `width` outputs."""

    def __init__(self, outputs, width):
        self.actor = layers.fc(outputs, bias_attr=False)
        self.critic = layers.fc(2 * width, bias_attr=False)

    def get_actor_params(self):
        return [self.actor.weight]


class QuantilePair(Pair):
    def policy(self, obs):
        return layers.split(0.3 * self.actor(obs), 2, dim=1)

    def value(self, obs, action):
        return layers.split(self.critic(layers.concat([obs, action], 1)), 2, dim=1)


def test_tqc(backend):
    feed, alpha = FEED | {"action": RNG.uniform(-1, 1, (ROWS, 1)).astype("f")}, 0.3
    algorithm = TQC(QuantilePair(2, N), sgd(), sgd(), alpha=alpha, dropped=1)
    with fl.program_guard(fl.Program()) as program:
        fetches = list(algorithm.learn(**declared(feed)))
    (actor, critic), (_, target) = stirred(algorithm.model, 1), stirred(algorithm.target_model, 2)
    noises = Plan(program, fetches).noise
    actor_loss, critic_loss, _, *noises = fl.Executor().run(program, feed, fetches + noises)

    def act(obs, weight, noise):
        mean, log_std = np.split(0.3 * obs @ weight, 2, axis=1)
        action = np.tanh(mean + np.exp(log_std) * noise)
        density = -0.5 * noise**2 - log_std - 0.5 * np.log(2 * np.pi) - np.log(1 - action**2)
        return np.hstack([obs, action]), density

    inputs, density = act(feed["next_obs"], actor, noises[0])
    kept = np.sort(inputs @ target)[:, : 2 * N - 2] - alpha * density
    targets = feed["reward"][:, None] + feed["discount"][:, None] * kept

    def of_critics(weight):
        own = (np.hstack([feed["obs"], feed["action"]]) @ weight).reshape(ROWS, 2, N)
        pairs = itertools.product(EACH, range(2))
        total = sum(feed["weight"][i] * quantile_sum(own[i, k], targets[i]) for i, k in pairs)
        return total / (ROWS * 2 * N)

    def of_actor(weight):
        inputs, density = act(feed["obs"], weight, noises[1])
        return np.mean(alpha * density[:, 0] - (inputs @ new_critic).mean(1))

    new_critic = descended(of_critics, critic)
    assert_close([critic_loss[0], actor_loss[0]], [of_critics(critic), of_actor(actor)])
    for found, expected in zip(
        algorithm.model.get_weights(), (descended(of_actor, actor), new_critic), strict=True
    ):
        assert_close(found, expected)


class DiscretePair(Pair):
    def policy(self, obs):
        return self.actor(obs)

    def value(self, obs):
        return layers.split(self.critic(obs), 2, dim=1)


def test_discrete_sac(backend):
    feed, alpha = FEED | {f"{name}mask": mask for name, mask in MASKS.items()}, 0.3
    model = DiscretePair(ACTIONS, ACTIONS)
    algorithm = DiscreteSAC(
        model, sgd(), sgd(), alpha=alpha, alpha_optimizer=sgd(), entropy_share=0.7
    )
    with fl.program_guard(fl.Program()) as program:
        fetches = algorithm.learn(**declared(feed))
    (actor, critic), (_, target) = stirred(model, 1), stirred(algorithm.target_model, 2)
    actor_loss, critic_loss, _ = fl.Executor().run(program, feed, fetches)

    def soft(prefix, actor, critic):
        """Christodoulou, equation 10, and the entropy."""
        obs, mask = feed[f"{prefix}obs"], MASKS[prefix]
        chances = softmax(np.where(mask, obs @ actor, -np.inf))
        logs = np.log(np.where(mask, chances, 1))
        lowest = (obs @ critic).reshape(ROWS, 2, ACTIONS).min(1)
        return (chances * (lowest - alpha * logs)).sum(1), -(chances * logs).sum(1)

    targets = feed["reward"] + feed["discount"] * soft("next_", actor, target)[0]

    def of_critics(weight):
        taken = (feed["obs"] @ weight).reshape(ROWS, 2, ACTIONS)[EACH, :, feed["action"]]
        return np.mean(feed["weight"] * ((taken - targets[:, None]) ** 2).sum(1))

    def of_actor(weight):
        return -soft("", weight, new_critic)[0].mean()

    new_critic = descended(of_critics, critic)
    assert_close([critic_loss[0], actor_loss[0]], [of_critics(critic), of_actor(actor)])
    assert_close(model.actor.weight.array, descended(of_actor, actor))
    assert_close(model.critic.weight.array, new_critic)
    surplus = soft("", actor, critic)[1].mean() - 0.7 * np.log(2)
    assert_close(algorithm.log_alpha.array, [np.log(alpha) - RATE * surplus])


class Triple(DiscretePair):
    def __init__(self):
        super().__init__(ACTIONS, ACTIONS)
        self.state = layers.fc(1, bias_attr=False)

    def state_value(self, obs):
        return self.state(obs)


@pytest.mark.parametrize("standardize", [False, True])
def test_iql(backend, standardize):
    feed = {name: array for name, array in FEED.items() if name != "weight"}
    algorithm = IQL(Triple(), sgd(), expectile=0.8, beta=12.0, tau=0.25, standardize=standardize)
    with fl.program_guard(fl.Program()) as program:
        fetches = algorithm.learn(**declared(feed))
    weights, old = stirred(algorithm.model, 1), stirred(algorithm.target_model, 2)
    found, obs, action = fl.Executor().run(program, feed, fetches), feed["obs"], feed["action"]

    def critics(weight):
        return (obs @ weight).reshape(ROWS, 2, ACTIONS)[EACH, :, action]

    def gaps(weight):
        return critics(old[1]).min(1) - (obs @ weight)[:, 0]

    advantage = gaps(weights[2]) / (gaps(weights[2]).std() if standardize else 1)
    counts = np.minimum(np.exp(12 * advantage), 100)
    targets = feed["reward"] + feed["discount"] * (feed["next_obs"] @ weights[2])[:, 0]
    losses = [
        lambda w: -np.mean(counts * np.log(softmax(obs @ w)[EACH, action])),
        lambda w: np.mean(((critics(w) - targets[:, None]) ** 2).sum(1)),
        lambda w: np.mean(np.abs(0.8 - (gaps(w) < 0)) * gaps(w) ** 2),
    ]
    assert counts.max() == 100
    for index, (loss, weight) in enumerate(zip(losses, weights, strict=True)):
        assert_close(found[index], [loss(weight)])
        assert_close(algorithm.model.get_weights()[index], moved := descended(loss, weight), 1e-4)
        assert_close(
            algorithm.target_model.get_weights()[index], 0.75 * old[index] + moved / 4, 1e-4
        )


def test_td3_bc(backend):
    model = QuantilePair(1, 1)
    model.policy = lambda obs: layers.tanh(model.actor(obs))
    feed = {"obs": FEED["obs"], "action": RNG.uniform(-1, 1, (ROWS, 1)).astype("f")}
    with fl.program_guard(fl.Program()) as program:
        loss = TD3BC(model, sgd(), sgd(), alpha=2.0).actor_learn(**declared(feed))
    actor, critic = stirred(model, 1)

    def value(weight):
        return np.hstack([feed["obs"], np.tanh(feed["obs"] @ weight)]) @ critic[:, 0]

    def of_actor(weight):
        distance = np.mean((np.tanh(feed["obs"] @ weight) - feed["action"]) ** 2)
        return distance - 2 / np.abs(value(actor)).mean() * value(weight).mean()

    assert_close(fl.Executor().run(program, feed, [loss])[0], [of_actor(actor)])
    assert_close(model.actor.weight.array, descended(of_actor, actor))


def test_pqn_fits_the_q_lambda_returns_of_allowed_actions():
    steps, gamma, decay, results = 60, 0.9, 0.6, []

    class Noted(gym.Wrapper):
        def step(self, action):
            results.append(super().step(action))
            return results[-1]

    env = Noted(AnySpaces(spaces.Box(-1, 1, (3,)), spaces.Discrete(4), masked=True))
    settings = {"num_envs": 1, "rollout_steps": steps, "epochs": 1, "batch_size": steps}
    settings |= {"normalize_observations": False, "normalize_rewards": False}
    loop = start("pqn", env, in_c=False, gamma=gamma, q_lambda=decay, **settings)
    agent, updates = loop.agent, watch(loop)
    before = agent.get_state()
    loop.advance(steps)
    agent.set_state(before)

    # Gallici et al., algorithm 1, with a time limit bootstrapping as a rollout's end does.
    expected = [None]
    for obs, reward, terminated, truncated, info in reversed(results):
        best = agent.q_values([obs])[0][info["action_mask"] > 0].max()
        later = best if truncated or expected[0] is None else expected[0]
        expected.insert(0, reward + gamma * (not terminated) * (decay * later + (1 - decay) * best))
    ((feed, outputs),) = updates
    assert any(x[2] for x in results) and any(x[3] for x in results)
    assert_close(np.sort(feed["return"]), np.sort(expected[:-1]))
    taken = agent.q_values(feed["obs"])[np.arange(steps), feed["action"]]
    assert_close(outputs["loss"], [0.5 * np.mean((taken - feed["return"]) ** 2)])


class Lottery(gym.Env):
    """One step. Action 0 pays uniformly from 0 to 8, and action 1 exponentially with mean 2."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        reward = self.np_random.exponential(2) if action else self.np_random.uniform(0, 8)
        return 0, reward, True, False, {}


def test_the_quantiles_converge_to_those_of_the_rewards():
    settings = {"quantiles": 5, "kappa": 0, "epsilon_end": 1, "learning_rate": 0.02}
    loop = start("qrdqn", Lottery, 20_000, anneal_learning_rate=True, **settings)
    loop.advance()
    agent, levels = loop.agent, np.arange(0.1, 1, 0.2)
    with fl.program_guard(fl.Program()) as program:
        quantiles = agent.alg.model.value(agent.declare_observation())
    (found,) = fl.Executor().run(program, {"obs": [0]}, [quantiles])
    np.testing.assert_allclose(found[0], [8 * levels, -2 * np.log(1 - levels)], atol=0.15)


def test_a_model_of_the_wrong_shape_is_refused():
    flat = DiscretePair(ACTIONS, ACTIONS)
    flat.value = flat.policy
    with fl.program_guard(fl.Program()):
        batch = declared(FEED)
        with pytest.raises(BuildError, match=r"\[B, actions, N\]"):
            QRDQN(flat, sgd()).learn(**batch)
        with pytest.raises(BuildError, match="more quantiles than the 2"):
            TQC(QuantilePair(2, 2), sgd(), sgd()).actor_learn(batch["obs"])
