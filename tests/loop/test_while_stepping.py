"""Work that is put off until the environments are stepping."""

import multiprocessing
from functools import partial

import pytest
from agent_support import start
from loop_support import plain_loop
from tiny_envs import Counter, assert_same

import fluidrl as fl
from fluidrl.agents import DQNAgent
from fluidrl.errors import BuildError

Q = {"learning_starts": 10, "batch_size": 8, "buffer_size": 40, "num_envs": 2, "overlap": True}


def loop_of(make, processes, build=None):
    agent = start("dqn", Counter, **Q).agent
    build = build and partial(build, agent)
    return fl.Loop(agent, make, steps=60, env_processes=processes, build=build)


def test_processes_and_an_abandoned_step_change_no_bit():
    fails = []

    def build(agent, loop):
        DQNAgent.build_loop(agent, loop)
        with loop.while_stepping():
            loop.call(lambda: fails and 1 / 0)

    with loop_of(Counter, 0, build) as local, loop_of(Counter, 2, build) as remote:
        local.advance()
        remote.advance(30)
        saved = remote.agent.get_state(), remote.get_state()
        fails.append(True)
        with pytest.raises(ZeroDivisionError):
            remote.advance()
        fails.clear()
        remote.agent.set_state(saved[0]), remote.set_state(saved[1])
        remote.advance()
        assert local.updates == remote.updates == 12
        assert_same(local.agent.get_state(), remote.agent.get_state())


def test_the_block_runs_between_the_start_of_a_step_and_its_end(tmp_path):
    class Waiting(Counter):
        def step(self, action):
            began.release()
            assert may_end.acquire(timeout=20)
            return super().step(action)

    def meanwhile():
        # Nothing was put off into the first step, which also said that it began.
        assert all(began.acquire(timeout=20) for _ in range(1 if seen else 2))
        may_end.release()
        seen.append(loop.env_steps)

    def build(loop):
        loop.step(loop.value([0]))
        with loop.while_stepping():
            loop.call(meanwhile)

    began, may_end, seen = multiprocessing.Semaphore(0), multiprocessing.Semaphore(1), []
    agent = start("dqn", Counter, **Q).agent
    with fl.Loop(agent, Waiting, steps=3, num_envs=1, env_processes=1, build=build) as loop:
        loop.advance()
    assert seen == [1, 2]


def test_it_cannot_read_the_step_that_it_follows():
    def build(loop, step):
        with loop.while_stepping():
            loop.log(reward=step["reward"])

    with pytest.raises(BuildError, match="when reward has changed"):
        plain_loop(build)
