"""The meaning of a resumed run, as `version_1` defines it, and a switch for restoring each part.

This is the only file of the stored-run tests that knows the objects behind `fl.resume`. When they
change, rewrite it, and leave the samples, `version_1` and the tests as they are.
"""

from functools import partial
from unittest import mock

import numpy as np

import fluidrl as fl
from fluidrl.loop.buffers.nodes import Gather, Scale
from fluidrl.loop.environments import Tally
from fluidrl.loop.values import Value
from fluidrl.stepping.vectors import VectorStepper
from fluidrl.training.distributed.learner import Learner
from fluidrl.training.judge import Judge
from fluidrl.training.run import Run
from stored_runs.version_1 import MASK, agent_meaning, at

KEPT = {
    "state": "carried state",
    "latest_action": "latest action",
    "unfitted_rounds": "rounds without a fit",
}
UNSCALED = Scale(np.inf, Value.of("moments", np.zeros((3, 1))))


def _indices(ring, first_numbers):
    return [np.arange(x, ring.added[env]) * ring.envs + env for env, x in enumerate(first_numbers)]


def _transitions(ring, indices):
    """They come through `Gather`, as they do for learning."""
    if not len(indices):
        return []
    node = Gather(ring, Value.of("index", indices, has_rows=True), 1.0, 1, UNSCALED)
    node.run()
    rows = {name: value.array for name, value in node.rows.items()}
    return [
        {
            "observation": {name: row[name] for name in ring.frames},
            "fields": {name: row[name] for name in ring.fields},
            "successor": {name: row["next_" + name] for name in ring.frames},
            **{name: row[name] for name in ("reward", "terminated", "ended")},
        }
        for row in map(partial(at, rows), range(len(indices)))
    ]


def ring_meaning(ring):
    indices = _indices(ring, ring.added - ring.held)
    meaning = {"replay": [_transitions(ring, own) for own in indices]}
    if ring.priorities is not None:
        values = ring.priorities.values
        meaning["priorities"] = [list(values[own % ring.size]) for own in indices]
        meaning["priority of new steps"] = ring.priorities.highest[0]
        # Nothing else can be drawn.
        assert np.count_nonzero(values) <= ring.held.sum()
    return meaning


def _buffer_meaning(buffer):
    ring, taken = buffer.ring, buffer.get_state()["taken"].get("0")
    if buffer.kind == "rollout":
        return {"rollout": [_transitions(ring, own) for own in _indices(ring, taken)]}
    return ring_meaning(ring) | ({} if taken is None else {"unlearned steps": ring.added - taken})


def _statistics(loop, kept):
    # A learner saves no buffer.
    (name,) = loop.recording.buffers or ["rollout"]
    (count,), (mean,), (variance,) = kept.get(f"{name}.moments", np.zeros((3, 1)))
    meaning = {
        "reward statistics": np.array([count, mean, variance]),
        "discounted returns": kept.get(f"{name}.returns", np.zeros(loop.num_envs)),
    }
    for leaf in loop.agent.encoder.normalizers:
        if (moments := kept.get(f"encoder.normalizers.{leaf}")) is not None:
            found = {"count": moments[0, 0], "mean": moments[1], "variance": moments[2]}
            meaning.setdefault("observation statistics", {})[leaf] = found
    return meaning


def loop_meaning(loop):
    """All that a trainer held."""
    recording, state = loop.recording, loop.get_state()
    meaning = _statistics(loop, state["kept"]) | {
        "counters": {"env_steps": loop.env_steps, "updates": loop.updates},
        "noise of the trainer": recording.generator.bit_generator.state,
        "rounds of work owed": sum(
            int(x.now.array[0] != x.seen.array[0]) for x in recording.clocks
        ),
    }
    for buffer in recording.buffers.values():
        meaning |= _buffer_meaning(buffer)
    if "imagination" in recording.saved:
        meaning["imagination"] = loop_meaning(recording.saved["imagination"].loop)
    return meaning | {KEPT[key]: x for key, x in state["kept"].items() if key in KEPT}


def episodes_meaning(state):
    """Of what `Environments.get_state` gives."""
    returns, lengths = state["episodes"]["returns"], state["episodes"]["lengths"]
    return [
        {"observation": at(state["observations"], env), "return": total, "length": length}
        for env, (total, length) in enumerate(zip(returns, lengths, strict=True))
    ]


def _next_steps(envs):
    source = envs.source
    envs.step(np.zeros(source.action.shape))
    frames = {name: x.array for name, x in source.frames.items() if name != MASK}
    return [
        None if source.idle.array[env] else {"frame": at(frames, env), "reward": float(reward)}
        for env, reward in enumerate(source.reward.array)
    ]


def _actors(learner):
    """Set the actors to work, and ask each how it stood before its first rollout."""
    pool = learner.pool
    while len(pool.queue) < len(pool.slots):
        pool.request(0, learner._policy, learner._actor_seed)
        pool.receive(1.0)
    return [
        {
            "episodes": episodes_meaning(state["environments"]),
            "next seed": state["environments"]["source"]["next_seed"],
            "discounted returns": state["kept"]["rollout.returns"],
            "noise": state["noise"],
        }
        for state in pool.states()
    ]


def _meaning(run, *_arguments, **_options):
    loop = run.loop.loop if isinstance(run.loop, Learner) else run.loop
    envs = loop.recording.envs
    meaning = agent_meaning(run.agent.get_state()) | loop_meaning(loop)
    # The amount of exploration follows from the step count.
    scheduled = getattr(run.agent, "exploration_range", tuple)()[:1]
    # Version 1 did not log these.
    left_out = {*scheduled, "gradient_norm", "mean_q", "clip_fraction", "explained_variance"}
    meaning |= {
        "latest metrics": {n: x for n, x in loop.metrics().items() if n not in left_out},
        "ended episodes": dict(zip(Tally._fields, envs.tally.tolist(), strict=True)),
        "latest score": run.judge.latest_return,
        "best score": {"env_steps": run.judge._best_steps, "eval_return": run.judge._best_return},
    }
    if loop is not run.loop:
        return meaning | {"actors": _actors(run.loop)}
    state = envs.get_state()
    return meaning | {
        "episodes in progress": episodes_meaning(state),
        "next seed": state["source"]["next_seed"],
        "environments": _next_steps(envs),
    }


def restored_meaning(case, folder):
    """Resume the run in `folder`, and look at it where training would start."""
    with mock.patch.object(Run, "train", _meaning):
        return fl.resume(folder, backend="paddle", quiet=True, **case.objects())


def restored_state(case, folder):
    """The agent and the loop of a resumed run, as a checkpoint would hold them."""

    def state(run, *_arguments, **_options):
        return {"agent": run.agent.get_state(), "loop": run.loop.get_state()}

    with mock.patch.object(Run, "train", state):
        return fl.resume(folder, backend="paddle", quiet=True, **case.objects())


def _withhold(owner, fresh):
    """Restore `owner` with the entries of `fresh(self, state)` in place of the saved ones."""
    restore = owner.set_state
    return mock.patch.object(
        owner, "set_state", lambda self, state: restore(self, state | fresh(self, state))
    )


def _replaced(tree, other, path):
    key, *rest = path
    if key not in tree:
        return tree
    return tree | {key: _replaced(tree[key], other[key], rest) if rest else other[key]}


def _keep(*paths, owner=fl.Loop):
    """Restore `owner` but for the entries at these paths, which stay as it was built."""

    def fresh(self, state):
        for path in paths:
            state = _replaced(state, self.get_state(), path.split("/"))
        return state

    return _withhold(owner, fresh)


def _keep_arrays(part):
    def fresh(agent, state):
        return {"weights": state["weights"] | agent_meaning(agent.get_state())[part]}

    return _withhold(fl.Agent, fresh)


def _keep_attribute(owner, name):
    restore = owner.restore

    def restore_others(self, *arguments):
        fresh = getattr(self, name)
        restore(self, *arguments)
        setattr(self, name, fresh)

    return mock.patch.object(owner, "restore", restore_others)


def _level_priorities(_, state):
    replay = state["buffers"]["replay"]
    level = {"values": np.sign(replay["priorities"]["values"])}
    return {"buffers": {"replay": replay | {"priorities": level}}}


def _leave_environments():
    """The loop is told that the episodes repeated, but they stand at their start."""
    replay = VectorStepper.replay

    def replay_and_reset(stepper, actions):
        frames = replay(stepper, actions)
        stepper._reset(stepper.seeds[0])
        return frames

    return mock.patch.object(VectorStepper, "replay", replay_and_reset)


_EPISODES = "environments/episodes/"
# Each gives a context in which that part is not restored.
SWITCHES = {
    "weights": partial(_keep_arrays, "weights"),
    "optimizer": partial(_keep_arrays, "optimizer"),
    "noise of the programs": partial(_keep, "random", owner=fl.Agent),
    "noise of the trainer": partial(_keep, "random"),
    "counters": partial(_keep, "environments/steps", "updates"),
    "rounds of work owed": partial(_keep, "clocks"),
    "latest metrics": partial(_keep, "metrics"),
    "replay": partial(_keep, "buffers"),
    "unlearned steps": partial(_keep, "buffers/replay/taken"),
    "priorities": partial(_withhold, fl.Loop, _level_priorities),
    "priority of new steps": partial(_keep, "buffers/replay/counters/highest"),
    "rollout": partial(_keep, "buffers"),
    "imagination": partial(_keep, "saved"),
    **{part: partial(_keep, f"kept/{key}") for key, part in KEPT.items()},
    "reward statistics": partial(_keep, "kept/replay.moments"),
    "discounted returns": partial(_keep, "kept/replay.returns"),
    "observation statistics": partial(_keep, "kept/encoder.normalizers.obs"),
    "episodes in progress": partial(_keep, _EPISODES + "returns", _EPISODES + "lengths"),
    "next seed": partial(_keep, "environments/source/next_seed"),
    "environments": _leave_environments,
    "actors": partial(_withhold, Learner, lambda *_: {"actors": []}),
    "ended episodes": partial(_keep, _EPISODES + "tally"),
    "latest score": partial(_keep_attribute, Judge, "latest_return"),
    "best score": partial(_keep_attribute, Judge, "_best_return"),
}
