"""Bad feeds and indices name their cause and change no weight; odd but sound feeds work."""

import functools

import numpy as np
import pytest
from program_support import assert_close, assert_same, normal, run, weight

import fluidrl as fl
from fluidrl import layers
from fluidrl.errors import FeedError, IndexRangeError

GOOD = {
    "obs": normal(4, 3),
    "act": np.array([0, 1, 1, 0]),
    "goal": normal(4),
    "done": np.array([True, False, False, True]),
}


@functools.cache
def learner(backend):
    with fl.program_guard(fl.Program()) as program:
        act = layers.data("act", [], dtype="int64")
        q = layers.pick(layers.fc(2)(layers.data("obs", [3])), act)
        goal = layers.data("goal", []) * ~layers.data("done", [], dtype="bool")
        fl.optimizer.Adam(0.1).minimize(layers.mse_loss(q, goal))
    return program, goal


def assert_refused(program, feed, fetch_list, error, message):
    before = [w.numpy() for w in program.parameters()]
    with pytest.raises(error, match=message):
        run(program, feed, fetch_list)
    assert_same([w.numpy() for w in program.parameters()], before)


BAD_FEEDS = {
    "missing": ({"goal": None}, "Missing feed: 'goal'"),
    "misspelt": ({"goal": None, "gaol": GOOD["goal"]}, "Unknown feed 'gaol'.*'goal'"),
    "extra": ({"other": GOOD["goal"]}, "Unknown feed 'other'"),
    "unbatched": ({"obs": normal(3)}, "'obs'.*Add the batch axis"),
    "extra axis": ({"goal": normal(4, 1)}, r"'goal' has shape \[4, 1\]"),
    "transposed": ({"obs": normal(3, 4)}, r"'obs' has shape \[3, 4\]"),
    "narrow": ({"obs": normal(4, 1)}, r"'obs'.*\[B, 3\]"),
    "scalar": ({"goal": 1.0}, "'goal'"),
    "short": ({"goal": normal(3)}, r"'goal' \[3\]"),
    "one row": ({"obs": normal(1, 3)}, r"'obs' \[1, 3\]"),
    "long index": ({"act": np.zeros(9, "int64")}, r"'act' \[9\]"),
    "empty": ({name: array[:0] for name, array in GOOD.items()}, "empty"),
    "ragged": ({"obs": [[1, 2, 3], [1]]}, "'obs' is not a rectangular"),
    "text": ({"goal": list("abcd")}, "'goal' must hold real"),
    "complex": ({"goal": GOOD["goal"] * 1j}, "'goal' must hold real"),
    "fraction": ({"act": [0, 1.5, 0, 0]}, "'act' holds 1.5"),
    "nan index": ({"act": [0, np.nan, 0, 0]}, "'act' holds nan"),
    "not a truth value": ({"done": [0, 0.5, 1, 1]}, "'done' holds 0.5"),
    "overflow": ({"goal": [0, 1e300, 0, 0]}, "'goal' holds 1e"),
    "high index": ({"act": np.array([0, 2, 0, 0])}, r"test_feeds.py:\d+: index 2 from feed 'act'"),
    "negative index": ({"act": np.array([0, 0, 0, -1])}, r"index -1 .* outside \[0, 2\)"),
    "index that wraps in 32 bits": ({"act": np.array([2**32, 0, 0, 0])}, "index 4294967296"),
}


@pytest.mark.parametrize("name", BAD_FEEDS)
def test_a_bad_feed_is_refused_between_good_ones(name, backend):
    (program, goal), (changes, message) = learner(backend), BAD_FEEDS[name]
    feed = {key: value for key, value in {**GOOD, **changes}.items() if value is not None}
    for _ in range(2):
        assert_close(run(program, GOOD, [goal])[0], GOOD["goal"] * ~GOOD["done"])
        assert_refused(program, feed, [goal], FeedError, message)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        unaligned,
        lambda array: array.astype("float64"),
        lambda array: array.astype("longlong") if array.dtype == "int64" else array,
        lambda array: array.view(array.dtype.newbyteorder().newbyteorder()),
        lambda array: array.astype(array.dtype.newbyteorder(">")),
        lambda array: np.repeat(array, 2, 0)[::2],
        lambda array: array[::-1].copy()[::-1],
    ],
)
def test_any_layout_of_the_same_numbers_gives_the_same_step(convert, backend):
    program, goal = learner(backend)
    start, outcomes = [w.numpy() for w in program.parameters()], []
    for feed in (GOOD, {name: convert(array) for name, array in reversed(GOOD.items())}):
        for w, values in zip(program.parameters(), start, strict=True):
            w.array[...] = values
        outcomes.append(run(program, feed, [goal]) + [w.numpy() for w in program.parameters()])
    assert_same(*outcomes)


USES = {
    "one_hot": lambda table, index: layers.one_hot(index, 3) @ table,
    "gather": layers.gather,
    "scatter": lambda table, index: layers.scatter(table, index, layers.ones([2, 2])),
    "embedding": lambda table, index: layers.embedding([3, 2])(index),
    "cross_entropy": lambda table, index: layers.cross_entropy(
        layers.softmax(layers.transpose(table, [1, 0])), index
    ),
}


@pytest.mark.parametrize("computed", [False, True], ids=["fed", "computed"])
def test_an_index_out_of_range_changes_no_weight(computed, backend):
    table = weight(normal(3, 2))
    with fl.program_guard(fl.Program()) as program:
        total = 0
        for name, use in USES.items():
            index = layers.data(name, [2], False, "float32" if computed else "int32")
            index = layers.cast(index * 1.0, "int64") if computed else index
            total = total + layers.reduce_sum(use(table, index))
        fl.optimizer.Adam(0.1).minimize(total)
    good = dict.fromkeys(USES, (0, 2))
    for name in USES:
        for bad in (3, -1, 2**30, *((np.nan, 1e30) if computed else ())):
            run(program, good, [total])
            assert_refused(program, {**good, name: [1, bad]}, [total], IndexRangeError, name)


def test_lengths_that_follow_from_the_batch_are_checked(backend):
    with fl.program_guard(fl.Program()) as program:
        x = layers.data("x", [])
        pairs, rest, third = layers.reshape(x, [-1, 2]), x[1:], x[2]
        rows = layers.gather(x, layers.data("rows", [], dtype="int64"))
    fetches = [pairs, rest, third, rows]
    results = run(program, {"x": [1, 2, 3, 4], "rows": [3] * 5}, fetches)
    assert [r.tolist() for r in results] == [[[1, 2], [3, 4]], [2, 3, 4], [3], [4] * 5]
    assert_refused(program, {"x": [1] * 5, "rows": [0]}, fetches, FeedError, "reshape")
    assert_refused(program, {"x": [1] * 2, "rows": [0]}, fetches, FeedError, "slice")
    assert_refused(program, {"x": [1] * 4, "rows": [4] * 5}, fetches, IndexRangeError, "gather")
    assert_refused(program, {"x": [1]}, [rest], FeedError, "empty")
