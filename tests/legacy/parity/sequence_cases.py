"""Sequence layers and loops, used as old programs use them."""

import numpy as np
import paddle.fluid as fluid
import parl
from common import fix_weights, indices, read_weights, values
from layer_cases import expressions, wiggle
from paddle.fluid import layers as L

PLACE = fluid.CPUPlace()
LENGTHS, OTHER_LENGTHS = [2, 4, 1, 4], [3, 1, 2, 2]
# Name: (rows, lengths or None).
FEED = {
    "x": (values("x", [11, 6]), LENGTHS),
    "ids": (indices("ids", [11, 1], 6), LENGTHS),
    "score": (values("score", [11, 1], -3, 3), LENGTHS),
    "y": (values("y", [8, 6]), OTHER_LENGTHS),
    "gaps": (values("gaps", [5, 6]), [2, 0, 3, 0]),
    "user": (values("user", [4, 6]), [1, 1, 1, 1]),
    "wide": (values("wide", [4, 6]), None),
    "h": (values("h", [4, 2]), None),
    "c": (values("c", [4, 2]), None),
    "cube": (values("cube", [4, 4, 2]), None),
    "count": (np.array([[1], [3], [1], [2]], "int64"), None),
    "start": (np.array([[1], [0], [0], [2]], "int64"), None),
}
OPS = """
sequence_pool(x, "sum"); sequence_pool(x, "average"); sequence_pool(x, "sqrt")
sequence_pool(x, "max"); sequence_pool(floor(x) + x * 0, "MAX"); sequence_first_step(x)
sequence_last_step(x); sequence_pool(gaps, "average", pad_value=0.5)
sequence_pool(gaps, "max", False, -1.0); sequence_softmax(score); sequence_reverse(x)
sequence_concat([x, y, x]); sequence_slice(x, start, count); sequence_expand(h, x)
sequence_expand(y, x, 0); sequence_expand(user, x); sequence_expand(h, gaps)
sequence_expand_as(h, x); sequence_pad(x, assign(np.array([0.5], "float32")))
sequence_pad(x, fill_constant([6], "float32", 2), maxlen=5)
sequence_unpad(cube, reshape(count, [-1])); sequence_unpad(reduce_sum(cube, 2), squeeze(count, [1]))
sequence_mask(count); sequence_mask(reshape(count, [-1]), 5, "float32"); sequence_reshape(x, 3)
lod_reset(y, target_lod=[0, 5, 8]); lod_reset(sequence_expand(h, x), x)
lod_reset(y, assign(np.array([0, 1, 1, 8], "int32"))); sequence_enumerate(ids, 3, 9)
sequence_scatter(wide, ids, score)
fill_constant_batch_size_like(x, [-1, 2], "float32", 3); concat([x, score], 1) * score
concat([x, y]); reduce_sum(x, 1, True); reduce_mean(x); softmax(x); one_hot(ids, 6)
"""
WEIGHTED = """
dynamic_gru(x, 2); dynamic_gru(x, 2, is_reverse=True, h_0=h, origin_mode=True)
dynamic_gru(x, 2, candidate_activation="relu", gate_activation="tanh")
dynamic_lstm(fc(x, 8), 8); dynamic_lstm(fc(x, 8), 8, h, c, use_peepholes=False, is_reverse=True)
dynamic_lstm(fc(y, 8), 8, cell_activation="identity", candidate_activation="relu")
gru_unit(wide, h, 6); gru_unit(wide, h, 6, activation="relu", origin_mode=True)[0]
lstm_unit(wide, h, c, 1.0); sequence_conv(x, 2, act="tanh"); sequence_conv(x, 1, 2, padding_start=0)
sequence_pool(fc(embedding(ids, [6, 3]), 2), "sum")
"""


def declare():
    names = dict({name: getattr(L, name) for name in dir(L) if name[0] != "_"}, np=np)
    for name, (rows, lengths) in FEED.items():
        shape, level = list(rows.shape[1:]), int(lengths is not None)
        names[name] = L.data(name, shape, dtype=rows.dtype.name, lod_level=level)
        names[name].stop_gradient = rows.dtype != "float32"
    return names


def run(fetches, times=1):
    executor, program = fluid.Executor(PLACE), fluid.default_main_program()
    executor.run(fluid.default_startup_program())
    fix_weights([program])
    feed = {
        name: fluid.create_lod_tensor(rows, [lengths], PLACE) if lengths else rows
        for name, (rows, lengths) in FEED.items()
    }
    for rows, _ in FEED.values():
        if program.global_block().has_var(f"{len(rows)} rows"):
            feed[f"{len(rows)} rows"] = np.arange(len(rows)).reshape(-1, 1)
    results = {}
    for number in range(times):
        fetched = executor.run(program, feed, list(fetches.values()), return_numpy=False)
        for index, key in enumerate(fetches):
            results[f"{key} run {number}"] = np.array(fetched[index])
            if "result" in key:
                results[f"{key} lod {number}"] = np.array(fetched[index].lod(), "int64")
    return dict(results, **read_weights([program]))


def trained(results, inputs, times=2):
    """Results, and by a step of SGD the gradients of the weights and of the inputs."""
    floats = [x for x in results.values() if x.dtype == inputs[0].dtype and not x.stop_gradient]
    fluid.optimizer.SGD(0.1).minimize(L.sums([wiggle(x) for x in floats]))
    return run(results, times)


def tunable(name, rows):
    """A feed plus a weight of its shape, whose step shows the gradient of each element."""
    shift = L.create_parameter(list(FEED[name][0].shape), "float32")
    numbers = L.data(f"{len(FEED[name][0])} rows", [1], dtype="int64")
    return rows + L.gather(shift, numbers) * 0.5


def evaluated(text):
    names, results = declare(), {}
    for expression in expressions(text):
        used = [name for name in FEED if name in compile(expression, "case", "eval").co_names]
        own = {
            name: tunable(name, names[name])
            for name in used
            if names[name].dtype == names["x"].dtype
        }
        made = eval(expression, dict(names, **own))
        for index, value in enumerate(made if isinstance(made, (list, tuple)) else [made]):
            results[f"{expression} result {index}"] = value
    return results, [names["x"]]


def sequence_ops():
    return trained(*evaluated(OPS), times=1)


def sequence_weights():
    results, inputs = evaluated(WEIGHTED)
    # fluid sends no gradient back from these.
    for key, value in list(results.items()):
        if key.startswith(("dynamic_lstm", "gru_unit")) and not key.endswith("0"):
            results[key] = value * 1.0
            results[key].stop_gradient = True
    return trained(results, inputs)


def attending_loop():
    names = declare()
    x, y, h = (tunable(name, names[name]) for name in "xyh")
    rnn = L.DynamicRNN()
    with rnn.block():
        word, score = rnn.step_input(x), rnn.step_input(names["score"])
        source, fixed = rnn.static_input(y), rnn.static_input(h)
        state = rnn.memory(init=h, need_reorder=True)
        unordered, total = rnn.memory(init=names["c"]), rnn.memory(shape=[1], value=0.5)
        joined = L.concat([source, L.sequence_expand(state, source)], 1)
        weights = L.sequence_softmax(L.fc(joined, 1, act="tanh"))
        context = L.sequence_pool(L.elementwise_mul(source, weights, axis=0), "sum")
        new, _, _ = L.gru_unit(L.fc([word, context, fixed, unordered], 6), state, 6)
        rnn.update_memory(state, new)
        rnn.update_memory(unordered, L.tanh(new + unordered))
        total_now = total + score
        rnn.update_memory(total, total_now)
        rnn.output(new, total_now * L.reduce_mean(new))
    states, totals = rnn()
    last = L.sequence_last_step(L.dynamic_gru(L.fc(states, 3), 1))
    return trained({"result": states, "total result": totals, "last result": last}, [x])


def static_loop():
    names = declare()
    steps = L.transpose(tunable("cube", names["cube"]), [1, 0, 2])
    rnn = L.StaticRNN()
    with rnn.step():
        word = rnn.step_input(steps)
        state = rnn.memory(shape=[-1, 3], batch_ref=word, init_value=0.25)
        cell = rnn.memory(init=names["c"])
        new = L.fc([word, state, cell], 3, act="tanh")
        rnn.update_memory(state, new)
        rnn.update_memory(cell, cell * 0.5 + word)
        rnn.step_output(new)
        rnn.output(cell * 1.0)
    states, cells = rnn()
    return trained({"states": states, "cells": cells}, [steps])


def padded(value):
    return L.sequence_pad(value, L.assign(np.array([0], "float32")))


class Ranker(parl.Model):
    def __init__(self):
        self.user, self.item = parl.layers.fc(2, act="tanh"), parl.layers.fc(6)
        self.gru, self.score = parl.layers.dynamic_gru(2), parl.layers.fc(1)
        self.lstm = parl.layers.dynamic_lstm(4, name="summary")


def choosing_loop():
    """Each step tries the recurrent layer on every item, and takes the best one that is left."""
    names, model = declare(), Ranker()
    items, start = model.item(names["x"]), model.user(names["user"])
    ones = L.reduce_sum(names["x"], 1, keep_dim=True) * 0 + 1
    zeros = L.fill_constant_batch_size_like(items, [-1, 1], "int64", 0)
    slots = L.sequence_slice(items, zeros, names["count"])
    rnn = L.DynamicRNN()
    with rnn.block():
        rnn.step_input(slots)
        state, left = rnn.memory(init=start, need_reorder=True), rnn.memory(ones, need_reorder=True)
        offered = rnn.static_input(items)
        states = L.sequence_expand(state, offered)
        tried = L.lod_reset(model.gru(L.lod_reset(offered, states), h_0=states), offered)
        scores, lengths = padded((model.score(tried) + 10) * left)
        best = L.reshape(L.argmax(L.squeeze(scores, [2]), 1), [-1, 1])
        offsets = L.cast(L.cumsum(L.cast(lengths, "float32"), exclusive=True), "int64")
        taken = L.fill_constant_batch_size_like(left, [-1, 1], "float32", 0)
        rows = L.cast(L.reshape(best, [-1]) + offsets, "int32")
        one = L.fill_constant_batch_size_like(left, [-1, 1], "int64", 1)
        rnn.update_memory(state, L.sequence_slice(tried, best, one))
        rnn.update_memory(left, L.lod_reset(L.scatter(left, rows, taken), left))
        rnn.output(best, L.reduce_max(scores, 1))
    picks, scores = rnn()
    summary, _ = model.lstm(L.slice(items, [1], [0], [4]) * names["score"])
    return run({"picks result": picks, "scores result": scores, "summary": summary})


def undeclared_lengths():
    """The lengths come with the feed, and one coefficient serves all rows."""
    scaled = L.data("rows", [2]) * L.data("scale", [1])
    rnn = L.DynamicRNN()
    with rnn.block():
        rnn.output(rnn.step_input(scaled) * 2)
    feed = {"rows": fluid.create_lod_tensor(values("rows", [5, 2]), [[2, 3]], PLACE)}
    feed["scale"] = np.array([[3]], "float32")
    (result,) = fluid.Executor(PLACE).run(feed=feed, fetch_list=[rnn()], return_numpy=False)
    return {"rows": np.array(result), "lod": np.array(result.lod())}


def feeder():
    ids = L.data("words", [1], dtype="int64", lod_level=1)
    label = L.data("label", [1], dtype="int64")
    total = L.sequence_pool(L.cast(ids, "float32"), "sum") + L.cast(label, "float32")
    fed = fluid.DataFeeder([ids, label], PLACE).feed([([1, 2, 3], 0), ([4], 1)])
    by_hand = fluid.LoDTensor()
    by_hand.set(np.array([[5], [6], [7]], "int64"), PLACE)
    by_hand.set_lod([[0, 1, 3]])
    listed = fluid.create_lod_tensor([[1, 2], [3, 4, 5]], [[2, 3]], PLACE)
    results, executor = {}, fluid.Executor(PLACE)
    for key, words in (("feeder", fed["words"]), ("by hand", by_hand), ("listed", listed)):
        (results[key],) = executor.run(feed=dict(fed, words=words), fetch_list=[total])
        results[key + " lengths"] = np.array(words.recursive_sequence_lengths(), "int64")
        results[key + " shape"] = np.array(words.shape(), "int64")
    return results


CASES = [sequence_ops, sequence_weights, attending_loop, static_loop, choosing_loop, feeder]
CASES += [undeclared_lengths]
