import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

# Waiting for another thread only slows a step whose result is needed at once.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def build(problem):
    def value(layers, x):
        for weight, bias in layers[:-1]:
            x = jax.nn.relu(x @ weight + bias)
        return x @ layers[-1][0] + layers[-1][1]

    def loss_of(layers, target, obs, action, reward, next_obs, terminal):
        goal = reward + (1.0 - terminal) * problem.gamma * value(target, next_obs).max(axis=1)
        q = value(layers, obs)
        return jnp.mean(((q * jax.nn.one_hot(action, q.shape[1])).sum(axis=1) - goal) ** 2)

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def update(layers, moments, target, *batch):
        loss, gradients = jax.value_and_grad(loss_of)(layers, target, *batch)
        changes, moments = adam.update(gradients, moments)
        return optax.apply_updates(layers, changes), moments, loss

    adam, forward = optax.adam(problem.rate), jax.jit(value)
    layers, target = (jax.tree.map(jnp.array, problem.layers) for _ in range(2))
    moments = adam.init(layers)

    def learn(batch):
        nonlocal layers, moments
        layers, moments, loss = update(layers, moments, target, *batch.values())
        return np.asarray(loss)

    return lambda obs: np.asarray(forward(layers, obs)), learn
