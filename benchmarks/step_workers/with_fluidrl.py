import copy

import fluidrl as fl
from fluidrl import layers


class QNet(fl.Model):
    def __init__(self, problem):
        count = len(problem.strides)
        self.stack = [
            layers.conv2d(len(bias), weight.shape[2], stride, act="relu")
            for (weight, bias), stride in zip(problem.layers[:count], problem.strides, strict=True)
        ]
        self.stack += [layers.fc(len(bias), act="relu") for _, bias in problem.layers[count:-1]]
        self.stack.append(layers.fc(len(problem.layers[-1][1])))
        self.set_weights([array for weight, bias in problem.layers for array in (bias, weight)])

    def value(self, x):
        for layer in self.stack:
            x = layer(x)
        return x


def build(problem, backend):
    def declare(name):
        array = problem.batch[name]
        return layers.data(name, array.shape[1:], dtype=array.dtype)

    model = QNet(problem)
    target, executor = copy.deepcopy(model), fl.Executor(backend)
    predict_program, learn_program = fl.Program(), fl.Program()
    with fl.program_guard(predict_program):
        values = model.value(declare("obs"))
    with fl.program_guard(learn_program):
        obs, action, reward, next_obs, terminal = map(declare, problem.batch)
        best = layers.reduce_max(target.value(next_obs), dim=1)
        goal = layers.stop_gradient(reward + (1.0 - terminal) * problem.gamma * best)
        q = model.value(obs)
        taken = layers.reduce_sum(q * layers.one_hot(action, q.shape[1]), dim=1)
        loss = layers.reduce_mean(layers.square_error_cost(taken, goal))
        fl.optimizer.Adam(problem.rate).minimize(loss)
    return (
        lambda obs: executor.run(predict_program, feed={"obs": obs}, fetch_list=[values])[0],
        lambda batch: executor.run(learn_program, feed=batch, fetch_list=[loss])[0],
    )
