"""Every layer's result and gradient, and three updates of layers, optimizers and schedules."""

import numpy as np
import paddle.fluid as fluid
from common import fix_weights, indices, read_weights, values
from paddle.fluid import layers as L

ROWS = 4
FEED = {
    "x": values("x", [ROWS, 6], -3, 3),
    "y": values("y", [ROWS, 6], -3, 3),
    "p": values("p", [ROWS, 6], 0.1, 0.9),
    "col": values("col", [ROWS, 1]),
    "row": values("row", [ROWS]),
    "cube": values("cube", [ROWS, 3, 2]),
    "image": values("image", [ROWS, 4, 7, 7]),
    "label": indices("label", [ROWS, 1], 6),
    "pick": np.array([2, 0, 3, 2], "int64"),
    "ids": indices("ids", [ROWS, 3], 6),
}

# Each line is an expression over the feeds. Its float results are differentiated too.
ELEMENTWISE = """
abs(x); ceil(x); cos(x); erf(x); exp(x); floor(x); log(p); log1p(p); relu(x); sigmoid(x); sin(x)
softplus(x); sqrt(p); tanh(x); square(x); reciprocal(p); rsqrt(p); softsign(x); leaky_relu(x)
leaky_relu(x, 0.3); relu6(3 * x); elu(x); selu(x); swish(x); logsigmoid(x); gelu(x); sign(x)
hard_sigmoid(x); brelu(x, -1.0, 2.0); stanh(x); soft_relu(x); round(x); round(floor(x) + 0.5)
pow(p, 1.7); pow(x, 2); clip(x, -1.0, 0.5); clip_by_norm(x, 2.0); scale(x, 2.0, 1.0, False)
softmax(x); softmax(cube, False, None, 1); log_softmax(x); l2_normalize(x, 1); cast(x, "int32")
dropout(x, 0.3, is_test=True); dropout(x, 0.0); sums([x, y, p]); sum([x, y])
hard_swish(2 * x); tanh_shrink(x)
"""
ARITHMETIC = """
elementwise_add(x, y, act="relu"); elementwise_sub(x, col); elementwise_mul(x, row, axis=0)
elementwise_div(x, p); elementwise_max(x, y); elementwise_min(x, y); elementwise_pow(p + 1, y)
elementwise_mul(col, row); elementwise_sub(row, col); square_error_cost(col, row)
elementwise_add(cube, reduce_sum(cube, [0, 2]), axis=1); elementwise_add(x, reduce_sum(y, 0))
elementwise_mod(ids, ids * 0 + 4); elementwise_floordiv(ids, ids * 0 + 4)
col * row; row - col; x - row; x / reduce_sum(p, 1); 1 - x; 2.0 / p; -x; p ** 2; 2 ** x
ids / 2; ids * 2.0; ids + p[:, :3] * 3; x * label; (ids - 3) % 2; (ids - 3) // 2
x + ones([4, 6], "float32")
x > 0.5; x <= y; equal(ids, ids * ids); not_equal(ids, ids * ids); less_than(x, y)
less_equal(x, y); greater_than(x, y); greater_equal(x, y); logical_not(x < y)
logical_and(x < y, x < p); logical_or(x < y, x < p); logical_xor(x < y, x < p)
matmul(x, y, transpose_y=True); matmul(cube, cube, True, alpha=0.5); mul(cube, transpose(x, [1, 0]))
cos_sim(x, y); x % 0.75
"""
REDUCTIONS = """
reduce_sum(x); reduce_sum(cube, [1, 2]); reduce_mean(x); reduce_mean(x, 1, True); mean(x)
reduce_max(x); reduce_max(x, dim=1); reduce_min(x, dim=-1, keep_dim=True); reduce_prod(p, 1)
reduce_all(x > -2, 1); reduce_any(x > 2, 1); logsumexp(x, 1); reduce_sum(row, 0)
argmax(x, axis=1); argmax(x); argmin(x, -1); cumsum(x); cumsum(x, 0, True, True); topk(x, 2)
argsort(x); argsort(cube, 1, True); accuracy(p, label, 3)
square_error_cost(x, y); mse_loss(x, y); huber_loss(col, y[:, :1], 1.0); smooth_l1(x, y)
smooth_l1(x, y, p, p, 2.0); log_loss(p[:, :1], abs(col)); kldiv_loss(x, p)
kldiv_loss(x, p, "batchmean"); cross_entropy(softmax(x), label)
cross_entropy(softmax(x), softmax(y), soft_label=True); softmax_with_cross_entropy(x, label)
softmax_with_cross_entropy(x, softmax(y), True); huber_loss(col, y[:, :1], 0.5)
sigmoid_cross_entropy_with_logits(x, p)
Normal(x, p + 1).log_prob(y); Normal(x, p).entropy(); Normal(x, p).kl_divergence(Normal(y, p * p))
Normal(x, p * 0).sample([1]); Uniform(x, x + p).entropy(); Uniform(x, x + p).log_prob(x + p / 2)
Categorical(x).entropy(); Categorical(x).kl_divergence(Categorical(y))
"""
SHAPES = """
reshape(x, [-1, 3, 2]); reshape(cube, [0, -1]); reshape(x, shape(cube)); reshape(x, [2, 12])
reshape(x, [shape(x)[0], 2, 3]); flatten(image, 2); squeeze(col, [1]); squeeze(col, [])
unsqueeze(x, [0, 2]); transpose(cube, [1, 0, 2]); concat([x, col], 1)
concat([x, y]); concat([x, ones([4, 2], "float32")], -1); stack([x, y], 1); unstack(cube, 2)
split(x, 3); split(x, [1, 5], dim=1); slice(x, [0, 1], [1, 2], [3, 100]); x[:, 1]; x[1:3]
expand(col, [2, 3]); expand_as(x[:, :3], y); reverse(x, [1]); pad(x, [0, 1, 2, 0], 0.5)
gather(x, pick, False); gather(x, pick[:3]); gather_nd(x, concat([unsqueeze(pick, [1]), label], 1))
scatter(x, pick[:3], y[:3]); one_hot(label, 6); one_hot(label, 3, True); fluid.one_hot(label, 6)
shape(cube); fill_constant([2, 3], "float32", 1.5); fill_constant(shape(x), "int64", 3)
fill_constant_batch_size_like(x, [-1, 2], "float32", 2.0); zeros([2], "int64"); zeros_like(x)
ones_like(x); assign(x); assign(np.eye(2, dtype="float32")); range(1, 8, 3, "int32"); eye(2, 3)
range(0, shape(x)[0], 1, "int32"); linspace(0, 1, 5, "float32")
gaussian_random([2, 3], mean=2.0, std=0.0); uniform_random(shape(x), min=1.0, max=1.000001)
gaussian_random_batch_size_like(x, [-1, 3], mean=2.0, std=0.0); sampling_id(one_hot(label, 6))
uniform_random_batch_size_like(x, [-1, 3], min=1.0, max=1.000001)
pool2d(image, 2, "max", 2); pool2d(image, 3, "avg", 2, 1); pool2d(image, global_pooling=True)
pool2d(image, 2, "avg", 2, ceil_mode=True); adaptive_pool2d(image, [2, 3])
adaptive_pool2d(image, 3, "avg"); pad2d(image[:, :1, :3], [1, 0, 2, 1], pad_value=0.5)
pad2d(image[:, :1, :3], [2, 1, 0, 3], "reflect"); pad2d(image[:, :1, :3], [0, 2, 1, 1], "edge")
"""
# fluid has no gradient for these, or for scatter a wrong one.
NOT_DIFFERENTIATED = (
    "round",
    "ceil",
    "floor",
    "Uniform",
    "accuracy",
    "cast",
    "scatter",
    "dropout(x, 0.3",
)

WEIGHTED = """
fc(x, 3, act="selu"); fc([x, cube], 2, act="softmax"); fc(cube, 2, 2, bias_attr=False, name="own")
fc(x, 2, param_attr="tied", act="softplus") + fc(y, 2, param_attr="tied", act="leaky_relu")
fc(x, 2, param_attr=fluid.ParamAttr(learning_rate=0.1), bias_attr=fluid.ParamAttr(trainable=False))
fc(x, 2, param_attr=fluid.ParamAttr(regularizer=fluid.regularizer.L1Decay(0.5)), act="sigmoid")
conv2d(image, 2, 3, act="relu"); conv2d(image, 2, [3, 2], 2, 1, groups=2)
conv2d(image, 1, 2, dilation=2); conv2d_transpose(image, 2, None, 3, 1, 2, act="tanh")
conv2d(image, 1, 4, 2, "SAME"); batch_norm(image, "relu"); batch_norm(x, momentum=0.5)
batch_norm(x[:1]); batch_norm(y, use_global_stats=True); layer_norm(cube)
layer_norm(x, scale=False)
embedding(label, [6, 3]); embedding(label, [6, 2], padding_idx=2); fluid.embedding(ids, [6, 2])
x * create_parameter([6], "float32"); x + create_parameter([1], "float32", is_bias=True)
"""
SCHEDULES = """
piecewise_decay([1, 3], [0.3, 0.2, 0.1]); exponential_decay(0.1, 2, 0.5)
exponential_decay(0.1, 2, 0.5, True); natural_exp_decay(0.1, 2, 0.5)
inverse_time_decay(0.1, 2, 0.5)
polynomial_decay(0.1, 3, 0.01, 2.0); polynomial_decay(0.1, 3, cycle=True); cosine_decay(0.1, 2, 5)
linear_lr_warmup(0.1, 3, 0.0, 0.06); increment(create_global_var([1], 2.0, "float32", True))
"""
OPTIMIZERS = """
SGD(0.1); Momentum(0.1, 0.9); Momentum(0.1, 0.9, use_nesterov=True); Adam(0.1, epsilon=0.01)
RMSProp(0.1); RMSProp(0.1, 0.9, 0.01, 0.5, True); Adagrad(0.1, initial_accumulator_value=0.2)
SGD(0.1, regularization=fluid.regularizer.L2Decay(0.3), grad_clip=clip.GradientClipByValue(0.1))
SGD(0.1, grad_clip=clip.GradientClipByNorm(0.2))
Adamax(0.1, 0.8, 0.9, 0.01); Adadelta(0.1, 0.01, 0.9)
"""


def expressions(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


def declare_feeds():
    names = dict({name: getattr(L, name) for name in dir(L) if name[0] != "_"}, fluid=fluid, np=np)
    for name, array in FEED.items():
        names[name] = L.data(name, list(array.shape[1:]), dtype=array.dtype.name)
        names[name].stop_gradient = array.dtype != "float32"
    return names


def run(fetches, times=1):
    executor, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    executor.run(fluid.default_startup_program())
    fix_weights([program])
    results = {}
    for number in range(times):
        fetched = executor.run(program, feed=FEED, fetch_list=list(fetches.values()))
        results.update({f"{key} run {number}": fetched[i] for i, key in enumerate(fetches)})
    return dict(results, **read_weights([program]))


def wiggle(value):
    """A loss with a different slope for each element."""
    return L.reduce_sum(L.sin(value))


def results_and_gradients(text):
    """Each expression sees its own copies of the feeds, so that it has gradients of its own."""
    names, fetches, copies, losses = declare_feeds(), {}, {}, []
    for expression in expressions(text):
        used = [name for name in FEED if name in compile(expression, "case", "eval").co_names]
        own = {name: names[name] * 1.0 for name in used if FEED[name].dtype == "float32"}
        result = eval(expression, dict(names, **own))
        for index, value in enumerate(result if isinstance(result, (list, tuple)) else [result]):
            fetches[f"{expression} result {index}"] = value
            is_float = value.dtype == names["x"].dtype
            if is_float and own and not expression.startswith(NOT_DIFFERENTIATED):
                losses.append(wiggle(value))
                copies.update({f"{expression} gradient {name}": own[name] for name in own})
    # The zeros give every copy a gradient, also where the layer has none for it.
    losses += [L.reduce_sum(copy) * 0.0 for copy in copies.values()]
    gradients = fluid.gradients(L.sums(losses), list(copies.values()))
    return run(dict(fetches, **{key: gradients[i] for i, key in enumerate(copies)}))


def elementwise():
    return results_and_gradients(ELEMENTWISE)


def arithmetic():
    return results_and_gradients(ARITHMETIC)


def reductions():
    return results_and_gradients(REDUCTIONS)


def shapes():
    return results_and_gradients(SHAPES)


def weighted():
    names = declare_feeds()
    fetches = {expression: eval(expression, names) for expression in expressions(WEIGHTED)}
    test_program = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(0.01).minimize(L.sums([wiggle(value) for value in fetches.values()]))
    results = run(fetches, times=3)
    tested = fluid.Executor(fluid.CPUPlace()).run(test_program, FEED, list(fetches.values()))
    return dict(results, **{key + " at test": tested[i] for i, key in enumerate(fetches)})


def schedules():
    results = {}
    for expression in expressions(SCHEDULES):
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            results.update(run({expression: eval(expression, declare_feeds())}, times=5))
    return results


def optimizers():
    x, losses = declare_feeds()["x"], {}
    for expression in expressions(OPTIMIZERS):
        losses[expression] = wiggle(L.fc(x, 2))
        eval(expression, dict(vars(fluid.optimizer), fluid=fluid, clip=fluid.clip)).minimize(
            losses[expression]
        )
    return run(losses, times=3)


def clipping_set_on_the_program():
    x = declare_feeds()["x"]
    loss = wiggle(L.fc(L.fc(x, 3), 2))
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByGlobalNorm(0.5))
    fluid.optimizer.SGD(L.piecewise_decay([1], [0.5, 0.1])).minimize(loss)
    return run({"loss": loss, "gradient": "fc_0.w_0@GRAD"}, times=3)


CASES = [elementwise, arithmetic, reductions, shapes, weighted, schedules, optimizers]
CASES += [clipping_set_on_the_program]
