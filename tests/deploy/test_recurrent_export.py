"""A recurrent policy's state is an input and an output, in every format and over HTTP."""

import json

import numpy as np
import pytest
from agent_support import VECTOR
from export_support import documented, make_agent, observations_for, run_c
from fastapi.testclient import TestClient
from gymnasium import spaces
from program_support import assert_close
from run_support import SMALL_RUN, outcome

import fluidrl as fl
from fluidrl.cli import main
from fluidrl.deploy.serving import create_app
from fluidrl.errors import FeedError

SMALL = {"recurrent_size": 4, "sequence_length": 2}
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "cell", "format"),
    [
        ("ppo", "lstm", "c"),
        ("dqn", "gru", "paddle"),
        ("ppo", "gru", "onnx"),
        pytest.param("dqn", "gru", "c", marks=slow),
        pytest.param("ppo", "lstm", "paddle", marks=slow),
        pytest.param("dqn", "lstm", "onnx", marks=slow),
    ],
)
def test_an_export_follows_its_agent_through_an_episode(name, cell, format, tmp_path):
    observed = spaces.Dict(state=VECTOR, cell=spaces.Discrete(3))
    agent = make_agent(name, observed, spaces.Discrete(5), True, recurrent=cell, **SMALL)
    policy = fl.load_policy(fl.export(agent, tmp_path / "out", format))
    width = 8 if cell == "lstm" else 4
    assert policy.manifest["outputs"][1] == {
        "name": "next_state",
        "shape": [-1, width],
        "dtype": "float32",
    }
    ours, theirs = policy.initial_state(20), agent.initial_state(20)
    for step in range(6):
        batch, masks = observations_for(agent, 20, seed=step)
        (found, ours), (actions, theirs) = (
            source.predict(batch, masks, state)
            for source, state in ((policy, ours), (agent, theirs))
        )
        assert_close(ours, theirs, 1e-4)
        assert found.tolist() == actions.tolist()
    assert np.abs(ours - policy.predict(batch, masks, 0 * ours)[1]).max() > 0.1
    with pytest.raises(FeedError, match="recurrent, and needs"):
        policy.predict(batch, masks)
    with pytest.raises(FeedError, match="state"):
        policy.run(agent.layout.feed(batch) | {"action_mask": masks})


@pytest.fixture(scope="module")
def agent():
    return make_agent("ppo", VECTOR, spaces.Discrete(3), recurrent=True, **SMALL)


@pytest.fixture(scope="module")
def client(agent, tmp_path_factory):
    policy = fl.load_policy(fl.export(agent, tmp_path_factory.mktemp("served")))
    with TestClient(create_app(policy, max_batch=4)) as client:
        yield client


def test_a_client_carries_the_state(agent, client):
    batch, sent, state = [[0.5, -1, 0], [1, 0.25, 1]], None, agent.initial_state(2)
    for _ in range(3):
        answer = client.post("/predict", json={"observations": batch, "state": sent}).json()
        actions, state = agent.predict(batch, state=state)
        assert answer["actions"] == actions.tolist()
        assert_close(answer["state"], state)
        sent, state[1] = [answer["state"][0], None], 0
    route = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    for message in (route["requestBody"], route["responses"]["200"]):
        assert "state" in message["content"]["application/json"]["schema"]["required"]


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({}, 422),
        ({"state": [[0, 0]]}, 422),
        ({"state": [None, None]}, 422),
        ({"state": [[0, 0, 0, None]]}, 422),
        ({"state": [[0, 0, 0, 1e300]]}, 422),
        ({"state": "zeros"}, 422),
        ({"state": 0}, 422),
        ({"state": [None] * 5}, 413),
    ],
)
def test_a_missing_or_bad_state_is_refused(client, fields, status):
    response = client.post("/predict", json={"observations": [[0, 0, 0]], **fields})
    assert (response.status_code, response.json()["field"]) == (status, "state")


def test_a_run_resumes_exactly_and_scores_as_its_export_does(tmp_path, capsys):
    options = {**SMALL_RUN, **SMALL, "recurrent": "gru", "backend": "paddle", "steps": 250}
    options |= {"num_envs": 2, "rollout_steps": 30, "epochs": 1, "learning_rate": 0.02}
    env = "fluidrl.envs:CartPoleNoVelocity-v0"
    whole = fl.train("ppo", env, out=tmp_path / "whole", **options)
    cut = fl.train("ppo", env, out=tmp_path / "cut", callbacks=lambda _: False, **options)
    assert cut.summary["env_steps"] < 250
    assert outcome(fl.resume(cut)) == outcome(whole)
    scores = []
    for folder in (whole, fl.export(whole, tmp_path / "out")):
        capsys.readouterr()
        main(["evaluate", str(folder), "--json", "--backend", "paddle"])
        scores.append(json.loads(capsys.readouterr().out)["returns"])
    assert (
        scores[0] == scores[1] == fl.evaluate(fl.load_agent(whole, backend="paddle"), env).returns
    )


@slow
def test_the_documented_c_loop(tmp_path):
    agent = make_agent("ppo", spaces.Box(-1, 1, (2,)), spaces.Discrete(2), recurrent=True)
    export = fl.export(agent, tmp_path / "out", "c")
    printed = run_c(documented("recurrent.md", "c", "policy_predict"), [export], tmp_path)
    state, expected = agent.initial_state(), []
    for obs in ([0, 0.01], [0, 0.02], [0.01, 0.02]):
        actions, state = agent.predict([obs], state=state)
        expected += actions.tolist()
    assert list(map(int, printed.split())) == expected
