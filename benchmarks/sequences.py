"""Time of one update on ragged batches. The same file runs on the original stack and on fluidrl:

old/bin/python benchmarks/sequences.py
fluidrl legacy benchmarks/sequences.py
"""

import time

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers

BATCH, WIDTH, LONGEST, UPDATES = 32, 64, 50, 200


def pooled(rows):
    return layers.fc(rows, WIDTH, act="tanh")


def dynamic_gru(rows):
    return layers.dynamic_gru(layers.fc(rows, 3 * WIDTH), WIDTH)


def dynamic_rnn(rows):
    rnn = layers.DynamicRNN()
    with rnn.block():
        row, state = rnn.step_input(rows), rnn.memory(shape=[WIDTH])
        new = layers.fc([row, state], WIDTH, act="tanh")
        rnn.update_memory(state, new)
        rnn.output(new)
    return rnn()


def milliseconds(encoder):
    program, startup, place = fluid.Program(), fluid.Program(), fluid.CPUPlace()
    with fluid.program_guard(program, startup):
        words = layers.data("words", [1], dtype="int64", lod_level=1)
        summary = layers.sequence_pool(encoder(layers.embedding(words, [500, WIDTH])), "average")
        loss = layers.reduce_mean(layers.square(layers.fc(summary, 1) - 1.0))
        fluid.optimizer.Adam(1e-3).minimize(loss)
    executor, random = fluid.Executor(place), np.random.RandomState(0)
    executor.run(startup)
    feeds = []
    for lengths in random.randint(1, LONGEST + 1, (UPDATES + 1, BATCH)).tolist():
        ids = random.randint(500, size=(sum(lengths), 1)).astype("int64")
        feeds.append({"words": fluid.create_lod_tensor(ids, [lengths], place)})
    # On the original stack, a DynamicRNN fails in a cached program.
    cached = encoder is not dynamic_rnn
    executor.run(program, feeds.pop(), [loss], use_program_cache=cached)
    start = time.process_time()
    for feed in feeds:
        executor.run(program, feed, [loss], use_program_cache=cached)
    return (time.process_time() - start) / UPDATES * 1000


if __name__ == "__main__":
    for function in (pooled, dynamic_gru, dynamic_rnn):
        print(f"{function.__name__}: {milliseconds(function):.2f} CPU ms an update")
