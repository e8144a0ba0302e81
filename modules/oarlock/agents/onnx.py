"""A saved model's greedy policy as an ONNX graph, through jax2onnx."""

import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from oarlock.agents.saved import SavedModel
from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.types import Array

try:
    import onnx
    import onnxruntime
    from jax2onnx import to_onnx
except ImportError as error:
    raise OarlockError("Exporting needs an extra: pip install '.[onnx]'.") from error

OPSET = 21
_TRIALS = 16


def export(model: SavedModel) -> bytes:
    """There is one input for each array of an observation, and all have a leading batch axis."""
    leaves = model.observations.leaves
    names = [".".join(map(str, ("observation", *leaf.path))) for leaf in leaves]
    trials = [_examples(leaf.space) for leaf in leaves]
    weights = jax.device_put(model.weights)

    def act(*arrays: Array) -> Array:
        obs = model.observations.convert_leaves([x[None] for x in arrays], jnp)
        keys = seeds.as_keys(seeds.key_data(0, "act", 0))
        action = model.policy.act(weights, model.policy.initial_carry(1), obs, jnp.ones(1, bool), keys, True)[0]
        return model.actions.to_env(action, jnp)[0]

    # The converter swaps Flax's functions for its own, which take fewer arguments. So it gets a finished trace.
    traced = jax.make_jaxpr(act)(*(x[0] for x in trials))
    needed = jax.interpreters.partial_eval.dce_jaxpr(traced.jaxpr, [True], instantiate=True)[0]
    batched = jax.vmap(lambda *arrays: jax.core.eval_jaxpr(needed, traced.consts, *arrays)[0])
    expected = np.asarray(jax.jit(batched)(*trials))
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)
    try:
        shapes = [jax.ShapeDtypeStruct(("batch", *x.shape[1:]), x.dtype) for x in trials]
        graph: Any = to_onnx(
            batched, shapes, model_name="policy", opset=OPSET, input_names=names, output_names=["action"]
        )
        _widen_integers(graph.graph)
        data: bytes = graph.SerializeToString()
        feed = {name: x.astype("int64") if x.dtype == "int32" else x for name, x in zip(names, trials, strict=True)}
        (actual,) = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]).run(None, feed)
    except Exception as error:
        raise OarlockError(f"jax2onnx cannot convert this policy: {type(error).__name__}: {error}") from error
    if not np.allclose(actual, expected, rtol=1e-3, atol=1e-3):
        raise OarlockError("The converted policy acts differently from the saved one, so nothing was written.")
    return data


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
    for port in (port for port in (*graph.input, *graph.output) if port.type.tensor_type.elem_type == narrow):
        port.type.tensor_type.elem_type, inner = wide, f"{port.name}:int32"
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [inner if name == port.name else name for name in names]
        for known in (info for info in graph.value_info if info.name == port.name):
            known.name = inner
        if port.name == "action":
            graph.node.append(onnx.helper.make_node("Cast", [inner], [port.name], to=wide))
        else:
            graph.node.insert(0, onnx.helper.make_node("Cast", [port.name], [inner], to=narrow))
