"""Three updates of each built-in algorithm, from fixed weights, feeds and noise."""

import contextlib
import sys
import types
from unittest import mock

import numpy as np
import paddle.fluid as fluid
import parl
from common import fix_weights, indices, read_weights, values
from parl import layers

ROWS, OBS, ACTS = 12, 5, 3
RATES = {"gamma": 0.9, "tau": 0.2, "actor_lr": 0.01, "critic_lr": 0.02}


class Net(parl.Model):
    def __init__(self, size, act=None):
        self.hidden = layers.fc(size=7, act="tanh")
        self.head = layers.fc(size=size, act=act)

    def forward(self, *inputs):
        return self.head(self.hidden(layers.concat(list(inputs), axis=1)))

    value = forward


class ImageNet(parl.Model):
    def __init__(self):
        self.conv = layers.conv2d(num_filters=3, filter_size=3, stride=2, padding=1, act="relu")
        self.norm = layers.batch_norm()
        self.head = layers.fc(size=ACTS)

    def value(self, obs):
        return self.head(layers.flatten(self.norm(self.conv(obs / 255.0)), axis=1))


class ActorCritic(parl.Model):
    def __init__(self, critics=1, act="tanh"):
        self.actor = Net(ACTS, act)
        self.critics = [Net(1) for _ in range(critics)]

    def policy(self, obs):
        return self.actor(obs)

    def value(self, *inputs):
        flat = [x for item in inputs for x in (item if isinstance(item, list) else [item])]
        results = [layers.squeeze(critic(*flat), axes=[1]) for critic in self.critics]
        return results if len(results) > 1 else results[0]

    def Q1(self, obs, action):
        return layers.squeeze(self.critics[0](obs, action), axes=[1])

    def get_actor_params(self):
        return self.actor.parameters()

    def get_critic_params(self):
        return self.critics[0].parameters()


class SharedTrunk(ActorCritic):
    """The critic's loss moves the trunk too, after the actor's has."""

    def __init__(self):
        super().__init__()
        self.trunk = layers.fc(size=4, act="tanh")

    def policy(self, obs):
        return self.actor(self.trunk(obs))

    def value(self, obs, action):
        return super().value(self.trunk(obs), action)

    def get_actor_params(self):
        return [*self.actor.parameters(), self.trunk.param_name, self.trunk.bias_name]


class GaussianActor(parl.Model):
    def __init__(self):
        self.mean, self.log_std = Net(ACTS), Net(ACTS)

    def policy(self, obs):
        return self.mean(obs), layers.clip(self.log_std(obs), min=-1.0, max=0.3)


class TwinCritic(parl.Model):
    def __init__(self):
        self.first, self.second = Net(1), Net(1)

    def value(self, obs, action):
        return [layers.squeeze(net(obs, action), axes=[1]) for net in (self.first, self.second)]


class PPOPolicy(parl.Model):
    def __init__(self):
        self.mean = Net(ACTS, "tanh")
        self.logvars = layers.create_parameter(shape=[ACTS], dtype="float32")

    def policy(self, obs):
        return self.mean(obs), self.logvars()


class PPOModel(parl.Model):
    def __init__(self):
        self.policy_model, self.value_model = PPOPolicy(), Net(1)

    def policy(self, obs):
        return self.policy_model.policy(obs)

    def value(self, obs):
        return layers.squeeze(self.value_model(obs), axes=[1])


def real(shape, low=-1.0, high=1.0):
    return shape, "float32", lambda label: values(label, [ROWS, *shape], low, high)


def choice(shape, dtype):
    return shape, dtype, lambda label: indices(label, [ROWS, *shape], ACTS, dtype)


def flags(dtype):
    return [], dtype, lambda label: (values(label, [ROWS]) > 0.5).astype("float32")


def scalar(number):
    return None, "float32", lambda label: np.array([number], "float32")


FEEDS = {
    "obs": real([OBS]),
    "next_obs": real([OBS]),
    "image": real([2, 6, 6], 0, 255),
    "next_image": real([2, 6, 6], 0, 255),
    "action": real([ACTS]),
    "other_action": real([ACTS]),
    "column": choice([1], "int32"),
    "label": choice([1], "int64"),
    "choice": choice([], "int64"),
    "reward": real([]),
    "returns": real([], -6, 6),
    "terminal": flags("bool"),
    "dones": flags("float32"),
    "noise": real([ACTS], -2, 2),
    "uniform": real([ACTS], 0.01, 0.99),
    "rate": scalar(0.01),
    "coeff": scalar(-0.05),
    "beta": scalar(0.7),
}


class Agent(parl.Agent):
    """Has one program for each (function, names of its data layers)."""

    def __init__(self, algorithm, *steps):
        self.steps, self.programs = steps, []
        super().__init__(algorithm)

    def build_program(self):
        for function, names in self.steps:
            program = fluid.Program()
            with fluid.program_guard(program):
                inputs = []
                for name in names.split():
                    shape, dtype, _ = FEEDS[name]
                    batched = shape is not None
                    inputs.append(layers.data(name, shape if batched else [1], batched, dtype))
                fetches = function(*inputs)
            listed = list(fetches) if isinstance(fetches, (list, tuple)) else [fetches]
            self.programs.append((program, names.split(), listed))

    def three_updates(self, after=None):
        programs, results = [program for program, _, _ in self.programs], {}
        fix_weights(programs)
        for update in range(3):
            for number, (program, names, fetches) in enumerate(self.programs):
                feed = {name: FEEDS[name][2](name + str(update)) for name in names}
                fetched = self.fluid_executor.run(program, feed=feed, fetch_list=fetches)
                for index, value in enumerate(fetched):
                    results[f"update {update} program {number} fetch {index}"] = value
            if after:
                after()
        results.update(read_weights(programs))
        for key, weights in self.get_weights().items():
            results["order of " + key] = np.array([weight.ravel()[0] for weight in weights])
        return results


@contextlib.contextmanager
def replaced(name, function, *modules):
    """Fix a source of noise, in whichever of these modules the stack takes it from."""
    with contextlib.ExitStack() as stack:
        for module in filter(None, map(sys.modules.get, modules)):
            stack.enter_context(mock.patch.object(module, name, function))
        yield


def dqn():
    alg = parl.algorithms.DQN(Net(ACTS), act_dim=ACTS, gamma=0.9, lr=0.01)
    agent = Agent(alg, (alg.learn, "obs column reward next_obs terminal"))
    return agent.three_updates(alg.sync_target)


def dqn_on_images():
    alg = parl.algorithms.DQN(ImageNet(), act_dim=ACTS, gamma=0.9)
    return Agent(alg, (alg.learn, "image column reward next_image terminal rate")).three_updates()


def ddqn():
    alg = parl.algorithms.DDQN(Net(ACTS), act_dim=ACTS, gamma=0.9, lr=0.01)
    return Agent(alg, (alg.learn, "obs column reward next_obs terminal")).three_updates()


def policy_gradient():
    alg = parl.algorithms.PolicyGradient(Net(ACTS, "softmax"), lr=0.01)
    return Agent(alg, (alg.learn, "obs label reward")).three_updates()


def ddpg(model=None):
    alg = parl.algorithms.DDPG(model or ActorCritic(), **RATES)
    agent = Agent(alg, (alg.learn, "obs action reward next_obs terminal"))
    return agent.three_updates(alg.sync_target)


def ddpg_with_a_shared_trunk():
    return ddpg(SharedTrunk())


def td3():
    alg = parl.algorithms.TD3(ActorCritic(critics=2), 0.8, policy_noise=0.4, **RATES)

    def critic_learn(noise, *transition):
        def fixed(*args, **kwargs):
            return noise

        old = replaced("gaussian_random_batch_size_like", fixed, layers.__name__)
        with old, replaced("normal_like", fixed, "fluidrl.layers"):
            return alg.critic_learn(*transition)

    critic = (critic_learn, "noise obs action reward next_obs terminal")
    return Agent(alg, critic, (alg.actor_learn, "obs")).three_updates(alg.sync_target)


def sac():
    alg = parl.algorithms.SAC(GaussianActor(), TwinCritic(), max_action=2.0, alpha=0.3, **RATES)

    def learn(noise, *transition):
        def sample(normal, shape):
            return layers.unsqueeze(normal.loc + normal.scale * noise, [0])

        with mock.patch.object(layers.Normal, "sample", sample):
            return [*alg.learn(*transition), *alg.sample(transition[0])]

    agent = Agent(alg, (learn, "noise obs action reward next_obs terminal"), (alg.predict, "obs"))
    return agent.three_updates(alg.sync_target)


def ppo(names="obs action reward"):
    alg = parl.algorithms.PPO(PPOModel(), act_dim=ACTS, policy_lr=0.05, value_lr=0.01)
    agent = Agent(alg, (alg.policy_learn, names), (alg.value_learn, "obs reward"))
    return agent.three_updates(alg.sync_old_policy if "beta" in names else None)


def ppo_with_a_penalty():
    return ppo("obs action reward beta")


def a3c():
    alg = parl.algorithms.A3C(ActorCritic(act=None), vf_loss_coeff=0.5)
    learn = (alg.learn, "obs choice reward returns rate coeff")
    return Agent(alg, learn, (alg.predict, "obs")).three_updates()


def impala():
    clips = {"clip_rho_threshold": 1.2, "clip_pg_rho_threshold": 0.9}
    alg = parl.algorithms.IMPALA(ActorCritic(act=None), 4, 0.9, 0.5, **clips)

    def learn(*batch):
        loss, kl = alg.learn(*batch)
        return [loss.total_loss, loss.pi_loss, loss.vf_loss, loss.entropy, kl, *loss.vtrace_returns]

    return Agent(alg, (learn, "obs choice action returns dones rate coeff")).three_updates()


def maddpg():
    spaces = [types.SimpleNamespace(n=ACTS)] * 2
    alg = parl.algorithms.MADDPG(ActorCritic(act=None), 1, spaces, gamma=0.9, tau=0.2, lr=0.01)

    def learn(uniform, obs, other_obs, action, other_action, returns):
        modules = (layers.__name__, fluid.layers.__name__)
        with replaced("uniform_random", lambda *args, **kwargs: uniform, *modules):
            team = [obs, other_obs], [action, other_action]
            return alg.predict_next(obs), alg.Q_next(*team), alg.learn(*team, returns)

    agent = Agent(alg, (learn, "uniform obs next_obs action other_action returns"))
    return agent.three_updates(alg.sync_target)


CASES = [dqn, dqn_on_images, ddqn, policy_gradient, ddpg, ddpg_with_a_shared_trunk, td3, sac]
CASES += [ppo, ppo_with_a_penalty, a3c, impala, maddpg]
