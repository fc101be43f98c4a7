"""Whole runs on a real Ray, each inside a network namespace that has only loopback."""

import json
import shutil
from functools import cache
from pathlib import Path

import pytest
from ray_support import run_isolated

import fluidrl as fl

HERE = Path(__file__).parent
CHECKS = {
    "shared": [
        "a_killed_actor_is_replaced",
        "synchronous_actors_resume_exactly",
        "no_process_is_left",
    ],
    "local": [
        "an_unreachable_cluster_is_reported",
        "a_killed_learner_resumes",
        "a_local_run_uses_loopback_only",
        "no_process_is_left",
    ],
    "faults": [
        "a_hung_actor_is_replaced",
        "an_environment_that_keeps_raising_stops_the_run",
        "a_lost_local_ray_costs_no_work",
        "no_process_is_left",
    ],
    "two_nodes": ["a_run_spans_two_nodes_with_the_users_module", "too_many_actors_are_reported"],
    "outages": [
        "the_printed_commands_train",
        "an_old_program_gets_its_named_files_only",
        "impala_outlives_a_worker_and_takes_it_back",
        "a2c_outlives_a_worker",
        "a_killed_head_costs_no_work",
        "the_run_resumes_and_a_silent_head_costs_no_work",
    ],
}
SLOW = ("local", "faults", "two_nodes", "outages")


@pytest.fixture(scope="module")
def run_group(tmp_path_factory):
    """Starting Ray is slow, so the checks of a group share one process."""

    @cache
    def run(group):
        folder = tmp_path_factory.mktemp(group)
        script = "outages.py" if group == "outages" else "scenarios.py"
        return folder, run_isolated(HERE / script, group, cwd=folder, seconds=900)

    return run


@pytest.mark.parametrize(
    ("group", "check"),
    [
        pytest.param(group, check, marks=[pytest.mark.slow] * (group in SLOW))
        for group in CHECKS
        for check in CHECKS[group]
    ],
)
def test_scenario(run_group, group, check):
    if "loopback" in check and not shutil.which("strace"):
        pytest.skip("needs strace")
    folder, done = run_group(group)
    assert done.returncode == 0, done.stderr
    failure = json.loads((folder / "outcomes.json").read_text())[check]
    assert failure is None, f"{failure}\n{done.stderr[-3000:]}"


@pytest.mark.slow
def test_an_old_impala_program_learns(tmp_path):
    script = HERE.parents[1] / "examples" / "legacy" / "remote_impala.py"
    done = run_isolated("-m", "fluidrl", "legacy", script, cwd=tmp_path)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert float(done.stdout.split()[-1]) >= 150


OLD_MODULE = """
import os, parl

@parl.remote_class(max_memory=300)
class Counter(object):
    def __init__(self, count):
        super(Counter, self).__init__()
        self.count = count
    def add(self, array):
        array += self.count
        return array, os.getpid()
    def fail(self):
        return {}["missing"]
    def die(self):
        os._exit(1)
"""
OLD_SCRIPT = """
import contextlib, os, numpy, parl, psutil, pytest
from counter import Counter
from parl.remote.exceptions import RemoteError

with pytest.raises(RuntimeError, match="parl.connect"):
    Counter(1)
parl.connect("localhost:8010")
counter = Counter(count=1)
counter.count += 2
array, pid = counter.add(numpy.ones(2))
array += 1
assert array.tolist() == [5, 5] and pid != os.getpid() and not hasattr(counter, "other")
with pytest.raises(RemoteError, match="(?s)counter.py.*KeyError: 'missing'"):
    counter.fail()
add = Counter(1).add
pid = add(0)[1]
del add
with contextlib.suppress(psutil.NoSuchProcess):
    psutil.Process(pid).wait(60)
with pytest.raises(RemoteError, match="Counter.die was lost"):
    counter.die()
"""


@pytest.mark.slow
def test_old_remote_objects(tmp_path):
    (tmp_path / "counter.py").write_text(OLD_MODULE)
    (tmp_path / "main.py").write_text(OLD_SCRIPT)
    done = run_isolated("-m", "fluidrl", "legacy", "main.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_one_process_starts_ray_twice(tmp_path):
    script = """
import os, fluidrl as fl
home = os.environ.get("HOME")
for _ in range(2):
    fl.train("a3c", "CartPole-v1", actors=1, steps=1000, env_processes=2)
assert os.environ.get("HOME") == home
"""
    done = run_isolated("-c", script, cwd=tmp_path)
    assert done.returncode == 0 and "Restart" not in done.stderr, done.stderr


@pytest.mark.slow
def test_the_programs_own_ray_is_used_and_left_running(tmp_path):
    script = """
import os, pathlib, tempfile, fluidrl as fl
from fluidrl.training.distributed.cluster import loopback_variables

with tempfile.TemporaryDirectory(dir="/tmp") as home:
    os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    os.environ.update(loopback_variables(pathlib.Path(home)))
    import ray
    ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=home)
    assert fl.train("a2c", "CartPole-v1", actors=1, steps=1000).summary["updates"] > 0
    assert ray.get(ray.put(5)) == 5
    ray.shutdown()
"""
    done = run_isolated("-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


OWN_AGENTS = """
import runpy, sys, numpy as np, fluidrl as fl
from fluidrl.training.distributed.cluster import Cluster
from fluidrl.training.logs import read_metrics

example = runpy.run_path(sys.argv[1])
Boat, BoatAgent, Algorithm, Pilot = map(example.get, "Boat BoatAgent LagrangianPPO Pilot".split())

def boat():
    return BoatAgent(Algorithm(Pilot(), 0.2))

class Handing(fl.agents.A3CAgent):
    pass

def handing():
    return Handing(Boat.observation_space, Boat.action_space, {"num_envs": 2, "rollout_steps": 8})

ray = Cluster(None, 2)
options = {"actors": 2, "steps": 300_000, "num_envs": 8, "log_every": 30_000, "eval_every": 150_000}
whole = fl.train(boat, Boat, **options)
first, *_, last = read_metrics(whole / "metrics.csv")
assert abs(last["cost"] - 0.2) < 0.05 and last["episode_return"] > first["episode_return"] + 5, last
assert last["env_steps"] * 16 == last["updates"] * 1024
cut = fl.train(boat, Boat, callbacks=lambda progress: False, **options)
assert cut.summary["env_steps"] == 30_720
resumed = fl.resume(cut, Boat, agent=boat)
assert all(map(np.array_equal, whole.agent.get_weights(), resumed.agent.get_weights()))
assert fl.train(handing, Boat, actors=2, steps=160).summary["updates"] == 10
ray.close()
"""


@pytest.mark.slow
def test_hand_written_agents_learn_and_resume_with_actors(tmp_path):
    example = HERE.parents[1] / "examples" / "constrained_ppo.py"
    done = run_isolated("-c", OWN_AGENTS, example, cwd=tmp_path)
    assert done.returncode == 0 and "Restart" not in done.stderr, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["impala", "a3c", "ppo"])
def test_two_actors_solve_cartpole(name, tmp_path):
    command = "train", name, "CartPole-v1", "--actors", 2, "--out", "run"
    done = run_isolated("-m", "fluidrl", *command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert fl.evaluate(tmp_path / "run", episodes=20).mean_return >= 450
