"""The agents of the channel network, and the example that runs them."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from channel_support import distances, recount, tables
from program_support import assert_close

from fluidrl.envs.channels import ChannelAllocation, Event, simulate
from fluidrl.envs.channels.afterstates import AfterstateAgent
from fluidrl.envs.channels.summary import Summary
from fluidrl.errors import SettingsError, TrainingError

EXAMPLE = Path(__file__).parents[2] / "examples" / "channel_allocation.py"
SMALL = {"rows": 4, "columns": 5, "channels": 9, "calls_per_hour": 30, "handoff": 0.5}


def toggled(busy, cell, channel):
    after = busy.copy()
    after[cell, channel] ^= 1
    return after


def worth_by_enumeration(observation, channel, theta, apart, lookahead):
    """The value of a channel's afterstate, or of the best one after the hand-off that follows."""
    states = [toggled(tables(observation)[0], observation["cell"], channel)]
    if lookahead and (there := observation["destination"]) < len(apart):
        eligible = np.flatnonzero(recount(states[0], apart)[0][there] == 0)
        states = [toggled(states[0], there, other) for other in eligible] or states
    return max(recount(state, apart)[1].ravel() @ theta for state in states)


@pytest.mark.parametrize("lookahead", [True, False])
def test_afterstate_choices_equal_an_enumeration(backend, lookahead):
    env = ChannelAllocation(**SMALL)
    agent, apart = AfterstateAgent(env.grid, lookahead=lookahead), distances(env.settings)
    generator, (observation, info), moves = np.random.default_rng(0), env.reset(seed=0), 0
    for _ in range(300):
        agent.alg.weights.array[:] = generator.normal(size=200)
        action = agent.act(observation, info["action_mask"], 0.0)
        theta, allowed = agent.alg.weights.array, np.flatnonzero(info["action_mask"][:-1])
        worth = {c: worth_by_enumeration(observation, c, theta, apart, lookahead) for c in allowed}
        assert worth[action] > max(worth.values()) - 1e-3 if worth else action == 9
        moves += observation["destination"] < 20 and len(allowed) > 1
        observation, _, _, _, info = env.step(env.action_space.sample())
    assert moves > 10


def test_afterstate_learning_equals_the_rule_in_numpy(backend):
    env = ChannelAllocation(**SMALL)
    agent, (observation, info), reward = AfterstateAgent(env.grid), env.reset(seed=0), 0.0
    theta, w, rho, x = np.zeros(200), np.zeros(200), 0.0, np.zeros(200)
    for t in range(300):
        action = agent.act(observation, info["action_mask"], reward)
        later = observation["features"].ravel().astype(float)
        delta = reward - rho + theta @ later - theta @ x
        theta = theta + 2 * 1.2e-6 * 0.85 ** (t / 10_000) * (delta * x + rho - (w @ x) * later)
        w = w + 5e-6 * (1 - 9e-4) ** t * (delta - w @ x) * x
        rho, x = rho + 0.06 * (1 - 4.75e-5) ** t * delta, later
        observation, reward, _, _, info = env.step(action)
    np.testing.assert_allclose(agent.alg.weights.array, theta, rtol=1e-3)
    assert_close(agent.alg.average_reward.estimate.array, [rho], 1e-4)


def test_the_afterstate_agent_resumes_and_reports_divergence(tmp_path):
    env = ChannelAllocation(**SMALL)
    agent, twin = AfterstateAgent(env.grid), AfterstateAgent(env.grid)
    (observation, info), reward = env.reset(seed=0), 0.0
    for event in range(60):
        if event == 30:
            agent.save(tmp_path / "agent")
            twin.restore(tmp_path / "agent")
        if event >= 30:
            twin.act(observation, info["action_mask"], reward)
        observation, reward, _, _, info = env.step(
            agent.act(observation, info["action_mask"], reward)
        )
    np.testing.assert_equal(twin.get_state(), agent.get_state())
    agent.alg.weights.array[:] = np.nan
    with pytest.raises(TrainingError, match="diverged at event 61"):
        agent.act(observation, info["action_mask"], reward)


def test_the_summary_holds_what_each_channel_would_change():
    env = ChannelAllocation(**SMALL)
    view, apart, bases = Summary(env, seed=0), distances(env.settings), np.array([0.25, 0.6, 0.85])
    (summary, info), cost = view.reset(), 0.0
    for _ in range(200):
        busy, cell = env.occupancy.busy.copy(), summary[50:70].argmax()
        _, features = recount(busy, apart)
        sign = -1 if summary[70 + Event.DEPARTURE] else 1
        for channel in np.flatnonzero(info["action_mask"][:-1]):
            before, after = features[:, -1], recount(toggled(busy, cell, channel), apart)[1][:, -1]
            scarcity = (bases ** after[:, None] - bases ** before[:, None]).sum(axis=0)
            counts = (before - after).sum(), sign * features[cell, channel]
            assert_close(summary[:50].reshape(10, 5)[channel], [*scarcity, *np.divide(counts, 4)])
        summary, reward, _, _, info = view.step(env.action_space.sample())
        cost -= reward
    assert cost == env.blocking.blocked_new_calls + env.blocking.blocked_handoffs > 0


def last_reading(agent, **options):
    return list(simulate(agent, **options))[-1]


def test_tdc_soon_beats_random_assignment():
    tdc, random = (last_reading(a, events=20_000, handoff=0.15) for a in ("tdc", "random"))
    assert tdc.new_blocking < random.new_blocking - 0.04
    assert tdc.handoff_blocking < random.handoff_blocking - 0.04


@pytest.mark.parametrize(
    ("agent", "switches"),
    [
        ("qnet", {}),
        ("ppo", {}),
        pytest.param("actor-critic", {}, marks=pytest.mark.slow),
        pytest.param("qnet", {"sarsa": True, "dueling": False}, marks=pytest.mark.slow),
        pytest.param("qnet", {"recurrent": True, "double": False}, marks=pytest.mark.slow),
    ],
)
def test_a_seed_fixes_a_neural_agents_run(agent, switches):
    runs = [
        last_reading(agent, events=1_500, seed=s, switches=switches, **SMALL) for s in (1, 1, 2)
    ]
    assert runs[0] == runs[1] != runs[2] and runs[0].events == 1_500


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "handoff", "new", "moved"),
    [("tdc", 0.0, 0.128, 0.0), ("tdc", 0.15, 0.153, 0.080), ("qnet", 0.15, 0.185, 0.173)],
)
def test_whole_runs_reach_the_published_level(agent, handoff, new, moved):
    counts = last_reading(agent, seed=7, handoff=handoff)
    assert counts.new_blocking <= new and counts.handoff_blocking <= moved


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        ("tcd", {}, "Did you mean 'tdc'"),
        ("tdc", {"switches": {"double": True}}, "no switch 'double'"),
        ("qnet", {"switches": {"double": "no"}}, "'double' must be true or false"),
        ("tdc", {"events": 0}, "'events'"),
        ("random", {"seed": -1}, "'seed'"),
        ("fixed", {"channels": 6}, "each of its 7 groups"),
    ],
)
def test_mistakes_are_named_before_the_run(agent, options, message):
    with pytest.raises(SettingsError, match=message):
        simulate(agent, **options)


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    def run(line):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *line.split()])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return capsys.readouterr()

    return run


def test_the_example_prints_json_and_plots(example, tmp_path):
    line = "--agent random --calls-per-hour 350 --handoff 0.15 --events 3001 --seed 4 --json"
    output = example(line)
    result = json.loads(output.out)
    counts = last_reading("random", events=3001, seed=4, calls_per_hour=350, handoff=0.15)
    assert result["new_blocking"] == counts.blocked_new_calls / counts.new_calls > 0
    assert result["handoff_blocking"] == counts.blocked_handoffs / counts.handoffs > 0
    assert "3001/3001" in output.err
    assert (tmp_path / "runs/channel-allocation/random.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "message"),
    [("--handoff 15", "'handoff'"), ("--no-lookahead", "'lookahead'"), ("--plot a.txt", "a.txt")],
)
def test_the_example_names_a_mistake(example, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        example("--agent fixed " + line)
    assert message in capsys.readouterr().err
