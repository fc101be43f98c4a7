"""The HTTP service, in process and as a real server on loopback."""

import asyncio
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from export_support import make_agent, observations_for
from fastapi.testclient import TestClient
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from program_support import blocks_of
from run_support import SAMPLES

import fluidrl as fl
from fluidrl import layers
from fluidrl.cli import main
from fluidrl.deploy.serving import create_app

SAMPLE = SAMPLES / "export-onnx-v1"
EXPECTED = json.loads((SAMPLES / "run-v1-actions.json").read_text())
ROW = {"cell": 0, "pair": [[0.5, 1.0], 1]}
GOOD = {"observations": [ROW], "action_mask": [[1, 1, 0]]}


@pytest.fixture(scope="module")
def agent():
    pair = spaces.Tuple([spaces.Box(-2, 2, (2,)), spaces.Discrete(2)])
    observed = spaces.Dict(cell=spaces.Discrete(3), pair=pair)
    return make_agent("dqn", observed, spaces.Discrete(3), masked=True)


@pytest.fixture(scope="module")
def client(agent, tmp_path_factory):
    policy = fl.load_policy(fl.export(agent, tmp_path_factory.mktemp("served")))
    with TestClient(create_app(policy, max_batch=300, max_body_bytes=50_000)) as client:
        yield client


def test_rows_and_columns_give_the_agents_actions(agent, client):
    batch, masks = observations_for(agent, 300)
    columns = agent.layout.nest(agent.layout.feed(batch))
    for observations in (batch, columns):
        request = {"observations": observations, "action_mask": masks}
        response = client.post(
            "/predict", content=json.dumps(request, default=lambda x: x.tolist())
        )
        assert response.json() == {"actions": agent.predict(batch, masks).tolist()}


def with_row(**fields):
    return {**GOOD, "observations": [{**ROW, **fields}]}


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        *((text, 400, "body") for text in (b"", b'{"observations": [', b"\xff", b"9" * 5000)),
        (b'{"observations":' + b"[" * 32 + b"]" * 32 + b"}", 400, "body"),
        (b"[" * 40_000, 400, "body"),
        (b" " * 50_001, 413, "body"),
        ([ROW], 422, "body"),
        ({"observations": [ROW]}, 422, "action_mask"),
        ({**GOOD, "[" * 40: 1}, 422, "[" * 40),
        ({**GOOD, "observations": [ROW] * 301}, 413, "observations"),
        ({**GOOD, "observations": []}, 422, "observations.cell"),
        ({**GOOD, "observations": [ROW] * 2}, 422, "action_mask"),
        *(
            ({**GOOD, "action_mask": [mask]}, 422, "action_mask")
            for mask in ([0, 0, 0], [1, 1], [1, 2, 0], [1, 10**400, 0], {}, ["1", 1, 1])
        ),
        *((with_row(cell=x), 422, "observations.cell") for x in (3, -1, 0.5, None, "0", 10**30)),
        *(
            (with_row(pair=[x, 1]), 422, "observations.pair.0")
            for x in ([np.nan, 0], [np.inf, 0], [1e39, 0], [0], [0, [0]], 0)
        ),
        (with_row(pair=[[0, 0]]), 422, "observations.pair.1"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_a_refusal_that_names_the_field(client, body, status, field):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = client.post("/predict", content=content)
    assert (response.status_code, response.json()["field"]) == (status, field)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*ROW]), inner),
)


@settings(max_examples=100)
@given(JSON)
def test_no_json_value_breaks_the_server(client, value):
    whole = [{**GOOD, name: value} for name in GOOD]
    for body in (*whole, with_row(cell=value), with_row(pair=value)):
        assert client.post("/predict", content=json.dumps(body)).status_code in (200, 422)


def test_a_body_of_unknown_length_is_cut_off(client):
    assert client.post("/predict", content=iter([b" " * 30_000] * 2)).status_code == 413


def test_the_routes_describe_the_policy(client):
    assert client.get("/health").json() == {"status": "ok"}
    metadata = client.get("/metadata").json()
    assert (metadata["action_space"]["n"], metadata["limits"]["max_batch"]) == (3, 300)
    route = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    schema = route["requestBody"]["content"]["application/json"]["schema"]
    assert schema["required"] == list(GOOD)
    assert schema["properties"]["observations"]["items"]["required"] == list(ROW)
    assert client.get("/docs").status_code == 200


def test_a_program_takes_named_inputs(tmp_path):
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [2])
        fetches = [1 / x, layers.argmax(x, 1)]
    policy = fl.load_policy(fl.export(program, tmp_path, fetch_list=fetches))
    client = TestClient(create_app(policy, max_batch=2))

    def post(**inputs):
        return client.post("/predict", json={"inputs": inputs}).json()

    assert post(x=[[2, 4]]) == {"outputs": [[[0.5, 0.25]], [1]]}
    assert "infinite" in post(x=[[0, 4]])["detail"]
    assert "at most 2 rows" in post(x=[[2, 4]] * 3)["detail"]
    assert [post(**x)["field"] for x in ({}, {"x": [2, 4]})] == ["inputs.x"] * 2


@contextmanager
def server(**environment):
    command = [sys.executable, "-m", "fluidrl", "serve", SAMPLE, "--port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **environment}, **pipes) as process:
        try:
            host, port = process.stdout.readline().split("//")[-1].split(":")
            assert host == "127.0.0.1"
            yield process, (host, int(port))
        finally:
            process.kill()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def test_a_real_server_checks_the_token_and_finishes_open_requests():
    body = json.dumps({"observations": EXPECTED["observations"]}).encode()
    with server(FLUIDRL_TOKEN="s3cret") as (process, address):
        connection = http.client.HTTPConnection(*address, timeout=60)

        def status(method, path, authorization):
            connection.request(method, path, body, {"Authorization": authorization})
            with connection.getresponse() as response:
                response.read()
                return response.status

        for wrong in ("", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer é"):
            assert status("POST", "/predict", wrong) == status("GET", "/metadata", wrong) == 401
        assert status("GET", "/health", "") == status("GET", "/metadata", "Bearer s3cret") == 200

        head = (
            "POST /predict HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer s3cret\r\n"
            f"Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        dropped, waiting = (socket.create_connection(address, 60) for _ in range(2))
        with dropped, waiting:
            for link in (dropped, waiting):
                link.sendall(head.encode())
                assert b" 100 " in link.recv(100)
            dropped.close()
            process.send_signal(signal.SIGTERM)
            while is_listening(address):
                time.sleep(0.05)
            waiting.sendall(body)
            response = http.client.HTTPResponse(waiting)
            response.begin()
            assert json.load(response) == {"actions": EXPECTED["actions"]}
        assert (process.wait(60), process.stderr.read()) == (0, "")
        connection.close()


def test_the_command_explains_why_it_cannot_start(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = f"--port={taken.getsockname()[1]}"
        for words, message in [
            ([SAMPLE, busy], "Cannot listen"),
            ([SAMPLE, busy, "--token="], "token"),
            ([SAMPLE, busy, "--max-batch=0"], "max_batch"),
            ([SAMPLE, "--port=70000"], "65535"),
            ([SAMPLES / "run-v1", busy], "not an export"),
        ]:
            assert main(["serve", *map(str, words)]) == 1
            assert message in capsys.readouterr().err


def test_a_body_that_never_ends_is_given_up_on():
    app = create_app(fl.load_policy(SAMPLE), body_seconds=1)
    scope = {"type": "http", "method": "POST", "path": "/predict", "query_string": b""}
    sent = asyncio.Queue()
    asyncio.run(app({**scope, "headers": []}, asyncio.Event().wait, sent.put))
    assert sent.get_nowait()["status"] == 408


def test_the_code_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLE, "policy")
    served, names = [], {}
    monkeypatch.setattr("uvicorn.Server.run", lambda self, _: served.append(self.config.app))
    exec(blocks_of("serving.md")[0].replace("9000", "0"), names)
    assert TestClient(*served).post("/predict", json=GOOD).status_code == 401
    assert TestClient(names["app"]).get("/metadata").json()["limits"]["max_batch"] == 64
