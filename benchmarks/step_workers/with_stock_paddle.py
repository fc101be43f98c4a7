import paddle
from paddle import static
from paddle.nn import functional

paddle.enable_static()


def build(problem):
    def weights():
        assign = paddle.nn.initializer.Assign
        return [
            [
                static.create_parameter(array.shape, "float32", default_initializer=assign(array))
                for array in pair
            ]
            for pair in problem.layers
        ]

    def value(layers, x):
        for weight, bias in layers[:-1]:
            x = functional.relu(x @ weight + bias)
        return x @ layers[-1][0] + layers[-1][1]

    def declare(name):
        array = problem.batch[name]
        return static.data(name, [-1, *array.shape[1:]], array.dtype.name)

    predict_program, learn_program, startup = (static.Program() for _ in range(3))
    with static.program_guard(predict_program, startup):
        values = value(weights(), declare("obs"))
    with static.program_guard(learn_program, startup):
        obs, action, reward, next_obs, terminal = map(declare, problem.batch)
        goal = reward + (1.0 - terminal) * problem.gamma * value(weights(), next_obs).max(axis=1)
        goal.stop_gradient = True
        layers = weights()
        q = value(layers, obs)
        loss = (((q * functional.one_hot(action, q.shape[1])).sum(axis=1) - goal) ** 2).mean()
        trained = [x for pair in layers for x in pair]
        paddle.optimizer.Adam(problem.rate, parameters=trained).minimize(loss)
    executor = static.Executor(paddle.CPUPlace())
    executor.run(startup)
    return (
        lambda obs: executor.run(predict_program, {"obs": obs}, [values])[0],
        lambda batch: executor.run(learn_program, batch, [loss])[0],
    )
