"""Load a real `fluidrl serve` on loopback with good and bad requests, and check every answer.

python benchmarks/serve_load.py [--format c] [--requests 10000] [--clients 32]

Each client keeps one connection and sends its next request as soon as it has an answer, so the
latency includes waiting behind the others. The status is 1 if any check fails.
"""

import argparse
import http.client
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from gymnasium import spaces

import fluidrl as fl

WIDTH, MAX_BODY, SECONDS = 8, 100_000, 300
FLAT_MEGABYTES = 5
BAD = [
    (b'{"observations": [[0, ', 400),
    (b"[" * 5000, 400),
    (b" " * (MAX_BODY + 1), 413),
    *(
        (json.dumps(request).encode(), status)
        for request, status in [
            ({"observations": [[0] * WIDTH] * 1025}, 413),
            ({"observations": [[0] * (WIDTH + 1)]}, 422),
            ({"observations": [[float("nan")] * WIDTH]}, 422),
            ({"observations": [["0"] * WIDTH]}, 422),
            ({"observation": [[0] * WIDTH]}, 422),
        ]
    ),
]


def make_requests(agent, count):
    """(body, status, actions) for each request. Every tenth is bad."""
    observations = np.random.default_rng(0).normal(size=(count, 1, WIDTH)).astype(np.float32)
    return [
        (*BAD[index // 10 % len(BAD)], None)
        if index % 10 == 9
        else (json.dumps({"observations": batch.tolist()}).encode(), 200, agent.predict(batch))
        for index, batch in enumerate(observations)
    ]


def send(port, requests, deadline):
    """(seconds, status, body) for each answer."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    answers = []
    for body, _, _ in requests:
        if (start := time.perf_counter()) > deadline:
            raise TimeoutError(f"The load took more than {SECONDS} s.")
        connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        content = response.read()
        answers.append((time.perf_counter() - start, response.status, content))
    connection.close()
    return answers


def send_together(port, requests, clients, deadline):
    answers = [None] * len(requests)

    def client(index):
        answers[index::clients] = send(port, requests[index::clients], deadline)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return answers


def is_right(request, answer):
    (_, wanted, actions), (_, status, content) = request, answer
    if status != wanted:
        return False
    if actions is None:
        return bool(json.loads(content)["field"])
    found = np.array(json.loads(content)["actions"])
    return found.shape == actions.shape and np.allclose(found, actions, 1e-4, 1e-6)


def load(export, requests, clients):
    """The answers, the seconds taken, and the server's megabytes after a fifth and at the end."""
    command = [sys.executable, "-m", "fluidrl", "serve", export, "--port=0"]
    server = subprocess.Popen([*command, f"--max-body-bytes={MAX_BODY}"], stdout=subprocess.PIPE)
    try:
        port = int(server.stdout.readline().rsplit(b":", 1)[1])
        answers, memory, start = [], [], time.perf_counter()
        for part in (requests[: len(requests) // 5], requests[len(requests) // 5 :]):
            answers += send_together(port, part, clients, start + SECONDS)
            memory.append(psutil.Process(server.pid).memory_info().rss / 1e6)
        seconds = time.perf_counter() - start
        server.terminate()
        if server.wait(70):
            sys.exit(f"The server ended with status {server.returncode}.")
    finally:
        server.kill()
    return answers, seconds, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--format", default="c", choices=["c", "onnx", "paddle"])
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=32)
    args = parser.parse_args()
    both = spaces.Box(-np.inf, np.inf, (WIDTH,)), spaces.Box(-1, 1, (2,))
    agent = fl.agents.agent_type("ppo")(*both, {"hidden_sizes": [64, 64]}, seed=0)
    requests = make_requests(agent, args.requests)
    with tempfile.TemporaryDirectory() as folder:
        export = fl.export(agent, Path(folder, "policy"), args.format)
        answers, seconds, (early, late) = load(export, requests, args.clients)
    wrong = sum(not is_right(*pair) for pair in zip(requests, answers, strict=True))
    good = [taken * 1e3 for taken, status, _ in answers if status == 200]
    row = {
        "Format": f"`{args.format}`",
        "Requests": f"{len(requests):,}",
        "Clients": args.clients,
        "Per second": f"{len(requests) / seconds:,.0f}",
        "p50, ms": f"{np.percentile(good, 50):.1f}",
        "p99, ms": f"{np.percentile(good, 99):.1f}",
        "Wrong answers": wrong,
        "5xx": sum(status >= 500 for _, status, _ in answers),
        "MB after a fifth, and at the end": f"{early:.1f}, {late:.1f}",
    }
    print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|\n| {' | '.join(map(str, row.values()))} |")
    return int(wrong > 0 or late > early + FLAT_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
