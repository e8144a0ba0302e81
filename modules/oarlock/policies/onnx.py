"""A saved model's greedy policy as an ONNX graph, through jax2onnx."""

import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.types import MASK, Array
from oarlock.envs.multi_agent import STATE
from oarlock.envs.spaces.nested import leaf_at
from oarlock.envs.spaces.observations import Leaf
from oarlock.policies.saved import SavedModel

try:
    import onnx
    import onnxruntime
    from jax2onnx import to_onnx
except ImportError as error:
    raise OarlockError("Exporting needs an extra: pip install '.[onnx]'.") from error

OPSET = 21
_TRIALS = 16


def export(model: SavedModel) -> bytes:
    """Convert a model's greedy policy to a serialized ONNX graph, and check that the graph acts the same.

    There is an input or output for each array of an observation and of an action, and all have a leading batch axis.
    """
    weights, all_leaves = jax.device_put(model.weights), model.observations.leaves
    # What only the critics read has no port, and constants stand in for it.
    stand_ins = {
        leaf.path: _examples(leaf.space)[:1] for leaf in all_leaves if leaf.path and leaf.path[0] in model.critic_only
    }
    leaves = [leaf for leaf in all_leaves if leaf.path not in stand_ins]
    start, structure = jax.tree.flatten(model.policy.initial_carry(_TRIALS))
    outputs = [_port("action", path) for path, _ in model.actions.leaves]

    def act(*arrays: Array) -> list[Array]:
        batch = [x[None] for x in arrays]
        by_path = stand_ins | {leaf.path: x for leaf, x in zip(leaves, batch, strict=False)}
        obs = model.observations.convert_leaves([by_path[leaf.path] for leaf in all_leaves], jnp)
        first, *carry = batch[len(leaves) :]
        keys = seeds.as_keys(seeds.key_data(0, "act", 0))
        action, carry, _ = model.policy.act(weights, jax.tree.unflatten(structure, carry), obs, first, keys, True)
        action = model.actions.to_env(action, jnp)
        parts = [leaf_at(action, path) for path, _ in model.actions.leaves]
        return [x[0] for x in (*parts, *jax.tree.leaves(carry))]

    inputs = {_input(model, leaf): _examples(leaf.space) for leaf in leaves}
    carries = {_port("carry", [number] * (len(start) > 1)): np.asarray(x) for number, x in enumerate(start)}
    memory = {"first": np.arange(_TRIALS) % 2 == 0} | carries
    # The converter swaps Flax's functions for its own, which take fewer arguments. So it gets a finished trace.
    traced = jax.make_jaxpr(act)(*(x[0] for x in (inputs | memory).values()))
    prune, for_actions = jax.interpreters.partial_eval.dce_jaxpr, [True] * len(outputs) + [False] * len(start)
    remembers = any(prune(traced.jaxpr, for_actions)[1][len(leaves) :])
    if remembers:
        inputs, outputs = inputs | memory, [*outputs, *(f"next_{name}" for name in carries)]
    kept = [name in inputs for name in inputs | memory]
    needed = prune(traced.jaxpr, [used or remembers for used in for_actions], instantiate=kept)[0]
    batched = jax.vmap(lambda *arrays: tuple(jax.core.eval_jaxpr(needed, traced.consts, *arrays)))
    expected = jax.jit(batched)(*inputs.values())
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)
    try:
        shapes = [jax.ShapeDtypeStruct(("batch", *x.shape[1:]), x.dtype) for x in inputs.values()]
        graph: Any = to_onnx(
            batched, shapes, model_name="policy", opset=OPSET, input_names=list(inputs), output_names=outputs
        )
        _widen_integers(graph.graph)
        used = {name for node in graph.graph.node for name in node.input} | set(outputs)
        for unused in [constant for constant in graph.graph.initializer if constant.name not in used]:
            graph.graph.initializer.remove(unused)  # or onnxruntime warns of it at every load
        data: bytes = graph.SerializeToString()
        feed = {name: x.astype("int64") if x.dtype == "int32" else x for name, x in inputs.items()}
        actual = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]).run(None, feed)
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        if jax.__version_info__ >= (0, 11):
            reason += f". It may lag behind JAX {jax.__version__}: export the model where JAX 0.10 is installed."
        raise OarlockError(f"jax2onnx cannot convert this policy: {reason}") from error
    if not all(np.allclose(*pair, rtol=1e-3, atol=1e-3) for pair in zip(actual, expected, strict=True)):
        raise OarlockError("The converted policy acts differently from the saved one, so nothing was written.")
    return data


def _port(name: str, path: Sequence[Any]) -> str:
    return ".".join(map(str, (name, *path)))


def _input(model: SavedModel, leaf: Leaf) -> str:
    """A mask from the info is no part of the environment's own observation, and nor is the state of many agents."""
    added = {MASK} if model.mask_source == "info" else set()
    added |= {STATE} if model.has_state else set()
    wrapped = bool(added) and {each.path[0] for each in model.observations.leaves} == {"observation", *added}
    if leaf.path and leaf.path[0] in added:
        return ".".join(map(str, leaf.path))
    return _port("observation", leaf.path[wrapped:])


def _examples(space: Any) -> np.ndarray:
    """Observations in the type that the graph takes: bytes stay bytes, choices are integers, and the rest float32."""
    kind = "int32" if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else "float32"
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        return np.random.default_rng(0).normal(size=(_TRIALS, *space.shape)).clip(space.low, space.high).astype(kind)
    space.seed(0)
    return np.array([space.sample() for _ in range(_TRIALS)], "uint8" if space.dtype == "uint8" else kind)


def _widen_integers(graph: Any) -> None:
    """JAX computes with int32, where Gymnasium and ONNX's users have int64."""
    narrow, wide = onnx.TensorProto.INT32, onnx.TensorProto.INT64
    outputs = {port.name for port in graph.output}
    for port in (port for port in (*graph.input, *graph.output) if port.type.tensor_type.elem_type == narrow):
        port.type.tensor_type.elem_type, inner = wide, f"{port.name}:int32"
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [inner if name == port.name else name for name in names]
        for known in (info for info in graph.value_info if info.name == port.name):
            known.name = inner
        if port.name in outputs:
            graph.node.append(onnx.helper.make_node("Cast", [inner], [port.name], to=wide))
        else:
            graph.node.insert(0, onnx.helper.make_node("Cast", [port.name], [inner], to=narrow))
