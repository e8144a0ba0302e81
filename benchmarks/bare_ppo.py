"""PPO as one `jit` around `scan`s, with no logs, checks or checkpoints: the speed that `gpu.py` holds Oarlock to.

    python benchmarks/bare_ppo.py KEY=VALUE...

It reads the same settings as Oarlock, for a gymnax environment with vector observations and discrete actions. It prints
the steps per second without compilation, and the mean episode return over the last tenth of the run.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import optax

from oarlock.entry.config.loading import load_config

Tree = Any


def layers(key: jax.Array, sizes: list[int], last_gain: float) -> Tree:
    gains = [2**0.5] * (len(sizes) - 2) + [last_gain]
    shapes = zip(jax.random.split(key, len(gains)), itertools.pairwise(sizes), gains, strict=True)
    return [(jax.nn.initializers.orthogonal(gain)(own, shape), jnp.zeros(shape[1])) for own, shape, gain in shapes]


def forward(network: Tree, x: jax.Array) -> jax.Array:
    for weight, bias in network[:-1]:
        x = jnp.tanh(x @ weight + bias)
    return x @ network[-1][0] + network[-1][1]


def log_probability(logits: jax.Array, action: jax.Array) -> jax.Array:
    return jnp.take_along_axis(jax.nn.log_softmax(logits), action[..., None], -1)[..., 0]


def training(config: Tree) -> Callable[[jax.Array], tuple[jax.Array, jax.Array]]:
    """A function of a random key that trains, and returns each iteration's summed rewards and finished episodes."""
    agent, count = config["agent"], config["env"]["count"]
    env, env_params = gymnax.make(config["env"]["id"])
    batch = count * agent["rollout_steps"]
    iterations, minibatches = config["total_steps"] // batch, batch // agent["minibatch_size"]
    rate = optax.linear_schedule(agent["learning_rate"], 0, iterations * agent["epochs"] * minibatches)
    clipping = optax.clip_by_global_norm(agent["max_grad_norm"])
    optimizer = optax.chain(clipping, optax.adam(rate, eps=agent["adam_epsilon"]))

    def collect(params: Tree, running: Tree, key: jax.Array) -> Tree:
        def step(running: Tree, key: jax.Array) -> Tree:
            (obs, state), (acting, stepping) = running, jax.random.split(key)
            logits, value = forward(params["actor"], obs), forward(params["critic"], obs)[:, 0]
            action, keys = jax.random.categorical(acting, logits), jax.random.split(stepping, count)
            next_obs, state, reward, done, _ = jax.vmap(env.step, (0, 0, 0, None))(keys, state, action, env_params)
            return (next_obs, state), (obs, action, log_probability(logits, action), value, reward, done)

        return jax.lax.scan(step, running, jax.random.split(key, agent["rollout_steps"]))

    def advantages(value: jax.Array, reward: jax.Array, done: jax.Array, last_value: jax.Array) -> jax.Array:
        def back(later: Tree, now: Tree) -> Tree:
            (advantage, next_value), (value, reward, done) = later, now
            discount = agent["gamma"] * (1 - done)
            advantage = reward + discount * next_value - value + discount * agent["gae_lambda"] * advantage
            return (advantage, value), advantage

        return jax.lax.scan(back, (jnp.zeros(count), last_value), (value, reward, done), reverse=True)[1]

    def loss(params: Tree, minibatch: Tree) -> jax.Array:
        obs, action, old_log_probability, advantage, target = minibatch
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = jnp.exp(log_probability(forward(params["actor"], obs), action) - old_log_probability)
        surrogate = jnp.minimum(ratio * advantage, ratio.clip(1 - agent["clip"], 1 + agent["clip"]) * advantage)
        return jnp.mean(agent["value_weight"] * (forward(params["critic"], obs)[:, 0] - target) ** 2 - surrogate)

    def update(learner: Tree, minibatch: Tree) -> Tree:
        params, optimizer_state = learner
        changes, optimizer_state = optimizer.update(jax.grad(loss)(params, minibatch), optimizer_state)
        return (optax.apply_updates(params, changes), optimizer_state), None

    def iteration(carry: Tree, key: jax.Array) -> Tree:
        (learner, running), (collecting, shuffling) = carry, jax.random.split(key)
        running, (obs, action, old, value, reward, done) = collect(learner[0], running, collecting)
        advantage = advantages(value, reward, done, forward(learner[0]["critic"], running[0])[:, 0])
        rows = [x.reshape(batch, *x.shape[2:]) for x in (obs, action, old, advantage, advantage + value)]

        def epoch(learner: Tree, key: jax.Array) -> Tree:
            order = jax.random.permutation(key, batch).reshape(minibatches, -1)
            return jax.lax.scan(update, learner, [x[order] for x in rows])

        learner, _ = jax.lax.scan(epoch, learner, jax.random.split(shuffling, agent["epochs"]))
        return (learner, running), (reward.sum(), done.sum())

    def train(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        actor, critic, resetting, rest = jax.random.split(key, 4)
        running = jax.vmap(env.reset, (0, None))(jax.random.split(resetting, count), env_params)
        sizes = [running[0].shape[1], *agent["network"]["hidden"]]
        params = {"actor": layers(actor, [*sizes, env.num_actions], 0.01), "critic": layers(critic, [*sizes, 1], 1)}
        learner = params, optimizer.init(params)
        return jax.lax.scan(iteration, (learner, running), jax.random.split(rest, iterations))[1]

    return train


if __name__ == "__main__":
    config, key = load_config(sys.argv[1:], 1), jax.random.key(0)
    program = jax.jit(training(config)).lower(key).compile()
    start = time.perf_counter()
    rewards, episodes = jax.device_get(program(key))
    speed, last = config["total_steps"] / (time.perf_counter() - start), slice(-len(rewards) // 10, None)
    print(json.dumps({"speed": speed, "score": float(rewards[last].sum() / episodes[last].sum())}))
