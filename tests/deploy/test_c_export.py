"""C exports, as a C programmer uses them."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from agent_support import SCREEN
from export_support import compile_c, documented, make_agent, observations_for, run_c
from gymnasium import spaces
from program_support import normal, run, weight
from run_support import SAMPLES

import fluidrl as fl
from fluidrl import layers
from fluidrl.cli import main
from fluidrl.errors import FeedError, SettingsError

TWO_POLICIES = """
#include <stdio.h>
#include <stdlib.h>
#include "arm.h"
#include "eye.h"
enum { N = 50 };
static float pose[N][5], push[N][2];
static uint8_t screen[N][8][9][2];
static int64_t pick[N];

int main(void) {
  /* Exactly as long as needed and misaligned, so that the sanitizers see any overrun. */
  const size_t bytes = EYE_WORKSPACE_BYTES(N);
  char *block = malloc(bytes + 1), small[ARM_WORKSPACE_BYTES(1)];
  if (!fread(pose, sizeof pose, 1, stdin) || !fread(screen, sizeof screen, 1, stdin)) return 1;
  for (int i = 0; i < N; i++)
    if (arm_predict(1, pose[i], push[i], small, sizeof small) != ARM_OK) return 2;
  if (eye_predict(N, (const uint8_t *)screen, pick, block + 1, bytes) != EYE_OK) return 3;
  free(block);
  return !fwrite(push, sizeof push, 1, stdout) || !fwrite(pick, sizeof pick, 1, stdout);
}
"""
REFUSALS = """
#include <math.h>
#include <stdio.h>
#include "policy.h"
static void try(int64_t batch, float x, int64_t given, int64_t shifted, size_t missing) {
  char workspace[POLICY_WORKSPACE_BYTES(2)];
  const float xs[2] = {0, x};
  const int64_t first[2] = {0, given}, second[2] = {0, shifted};
  float out[1] = {0};
  const int status =
      policy_predict(batch, xs, first, second, out, workspace, sizeof workspace - missing);
  printf("%d:%g ", status, status ? 0 : out[0]);
}
int main(void) {
  try(2, 1, 2, 1, 0);
  try(0, 1, 2, 1, 0), try(-1, 1, 2, 1, 0), try(1, 1, 2, 1, 0), try(INT64_MAX, 1, 2, 1, 0);
  try(2, 1, 2, 1, 1);
  try(2, NAN, 2, 1, 0), try(2, -INFINITY, 2, 1, 0);
  try(2, 1, 3, 1, 0), try(2, 1, -1, 1, 0), try(2, 1, 2, 2, 0), try(2, 1, 2, -1000000, 0);
  return 0;
}
"""
MASKS = """
#include <stdio.h>
#include "policy.h"
int main(void) {
  char workspace[POLICY_WORKSPACE_BYTES(2)];
  float seen[4] = {0}, masks[2][5] = {{1, 1, 1, 1, 1}};
  while (fread(masks[1], sizeof masks[1], 1, stdin)) {
    int64_t actions[4];
    int status = policy_predict(2, seen, (float *)masks, actions, workspace, sizeof workspace);
    if (status == POLICY_OK) printf("%d%d ", (int)actions[2], (int)actions[3]);
    else printf("%s ", status == POLICY_BAD_MASK ? "mask" : "other");
  }
  return 0;
}
"""


@pytest.mark.parametrize("outputs", [None, "action"])
def test_a_mask_must_allow_each_part_of_the_action(outputs, tmp_path):
    agent = make_agent("ppo", spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3]), masked=True)
    out = fl.export(agent, tmp_path / "out", "c", outputs=outputs)
    good = [[0, 1, 0, 0, 1], [1, 0, 0, 1, 0]]
    bad = [[0, 0, 0, 0, 0], [0, 0, 1, 1, 1], [1, 1, 0, 0, 0], [1, 2, 1, 0, 0], [1, -1, 1, 0, 0]]
    printed = run_c(MASKS, [out], tmp_path, np.float32([*good, *bad]).tobytes())
    assert printed.decode().split() == ["12", "01", *["mask"] * 5]
    policy = fl.load_policy(out)
    for mask in bad:
        with pytest.raises(FeedError, match=r"'action_mask' (allows no|must be)"):
            policy.run({"obs": [[0, 0]], "action_mask": [mask]})


def test_fast_math_changes_no_result(tmp_path):
    with fl.program_guard(fl.Program()) as program:
        rounded = layers.data("x", [1]) + 1e8 - 1e8
    out = fl.export(program, tmp_path / "out", "c", fetch_list=[rounded])
    command = ["cc", "-O2", "-ffast-math", "-fPIC", "-c", out / "policy.c"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if done.returncode:
        assert "Compile this file with -fno-fast-math" in done.stderr
        return
    compile_c("-shared", "policy.o", "-o", "policy.so", cwd=tmp_path)
    value, result = ctypes.c_float(1), ctypes.c_float(-1)
    arrays = ctypes.byref(value), ctypes.byref(result), ctypes.create_string_buffer(999)
    predict = ctypes.CDLL(tmp_path / "policy.so").policy_predict
    assert predict(ctypes.c_int64(1), *arrays, ctypes.c_size_t(999)) == 0
    assert result.value == np.float32(1) + np.float32(1e8) - np.float32(1e8) == 0


def test_a_dense_and_a_conv_policy_link_into_one_program(tmp_path):
    pose, push = spaces.Box(-3, 3, (5,)), spaces.Box(-2, 5, (2,))
    arm = make_agent("ppo", pose, push, normalize_observations=True)
    eye = make_agent("dqn", SCREEN, spaces.Discrete(5))
    folders = [
        fl.export(agent, tmp_path / prefix, "c", prefix=prefix)
        for prefix, agent in {"arm": arm, "eye": eye}.items()
    ]
    poses, screens = (np.array(observations_for(agent, 50)[0]) for agent in (arm, eye))
    printed = run_c(TWO_POLICIES, folders, tmp_path, poses.tobytes() + screens.tobytes())
    pushes = np.frombuffer(printed[:400], np.float32).reshape(50, 2)
    np.testing.assert_allclose(pushes, arm.predict(poses), atol=1e-4)
    np.testing.assert_array_equal(np.frombuffer(printed[400:], np.int64), eye.predict(screens))

    compile_c("-O2", "-c", folders[1] / "eye.c", cwd=tmp_path)
    listing = subprocess.check_output(["nm", "eye.o"], cwd=tmp_path, text=True)
    symbols = [line.split()[-2:] for line in listing.splitlines()]
    assert [name.lstrip("_") for kind, name in symbols if kind in "TDBCRdb"] == ["eye_predict"]
    assert not any("alloc" in name for _, name in symbols)

    policy = fl.load_policy(folders[1])
    batches = [screens[start:] for start in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for batch, actions in zip(batches, pool.map(policy.predict, batches), strict=True):
            np.testing.assert_array_equal(actions, eye.predict(batch))


def test_bad_arguments_get_a_status_and_names_cannot_reach_the_source(tmp_path):
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("*/ #error é", [])
        given, shifted = (layers.data(name, [], dtype="int64") for name in ("a.b", "a-b"))
        table = weight([10.0, 20.0, 30.0])
        rows = x + layers.gather(table, given) + layers.gather(table, shifted + 1)
        second = rows[1:2]
    feed = {x.name: [0, 1], "a.b": [0, 2], "a-b": [0, 1]}
    out = fl.export(program, tmp_path / "out", "c", fetch_list=[second], example=feed)
    statuses = ["0:61", *["1:0"] * 4, "2:0", *["3:0"] * 2, *["4:0"] * 4]
    assert run_c(REFUSALS, [out], tmp_path).decode().split() == statuses
    with pytest.raises(FeedError, match="index computed from"):
        fl.load_policy(out).run({**feed, "a-b": [0, 2]})


def test_free_lengths_and_fixed_inputs(tmp_path):
    with fl.program_guard(fl.Program()) as program:
        steps = layers.data("steps", [-1, -1, 3])
        gain = layers.data("gain", [3], append_batch_size=False)
        total = layers.reduce_sum(steps * gain, 1)
    policy = fl.load_policy(fl.export(program, tmp_path / "a", "c", fetch_list=[total]))
    feed = {"steps": normal(2, 9, 3), "gain": normal(3)}
    np.testing.assert_allclose(policy.predict(feed), feed["steps"].sum(1) * feed["gain"], 1e-5)
    fixed = fl.load_policy(fl.export(program, tmp_path / "b", "c", fetch_list=[gain]))
    assert fixed.predict([1, 2, 3]).tolist() == [1, 2, 3]
    for name in "ab":
        compile_c("-c", tmp_path / name / "policy.c", cwd=tmp_path)


@pytest.mark.parametrize(
    ("format", "prefix"), [*(("c", x) for x in ("", "9a", "../a", "a\n", "math")), ("onnx", "a")]
)
def test_an_unusable_prefix_is_refused(format, prefix, tmp_path):
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [1])
    with pytest.raises(SettingsError, match="prefix"):
        fl.export(program, tmp_path / "out", format, prefix=prefix, fetch_list=[x])
    assert not list(tmp_path.iterdir())


def test_the_documented_program_runs_on_what_the_command_exports(tmp_path):
    out = tmp_path / "out"
    words = ["export", SAMPLES / "run-v1", "--format=c", "--prefix=cart", "--out", out]
    assert main(list(map(str, words))) == 0
    printed = run_c(documented("deploy.md", "c", "main"), [out], tmp_path)
    assert [int(printed)] == fl.load_policy(out).predict([[0.0, 0.1, 0.05, -0.2]]).tolist()


def test_ties_that_rounding_settles_do_not_fail_the_verification(tmp_path):
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [40])
        sums = [layers.reduce_sum(x, 1), (x @ weight(np.ones((40, 1))))[:, 0]]
        winner = layers.cast(layers.argmax(layers.stack(sums, 1), 1), "float32")
    policy = fl.load_policy(fl.export(program, tmp_path, "c", fetch_list=[winner]))
    feed = {"x": normal(200, 40)}
    assert np.mean(policy.predict(feed) != run(program, feed, [winner], "paddle")[0]) > 0.05
