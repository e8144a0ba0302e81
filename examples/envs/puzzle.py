"""The 8-puzzle in JAX, for tree search. Use it as env=puzzle:Sliding env.backend=jax."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

# Where the gap goes from each place by each move: up, down, left and right. At an edge it stays.
_MOVES = np.array(
    [[p - 3 * (p > 2), p + 3 * (p < 6), p - (p % 3 > 0), p + (p % 3 < 2)] for p in range(9)],
)
_LEGAL = np.arange(9)[:, None] != _MOVES


@dataclass(frozen=True)
class Params:
    max_steps_in_episode: int = 24
    scramble: int = 16  # the most moves from the solved board, none of which undoes the one before


class Sliding:
    """Solving the board earns 1, and nothing else earns anything."""

    default_params = Params()

    def observation_space(self, params: Params) -> spaces.Space:
        return spaces.Dict(tiles=spaces.MultiBinary(81), action_mask=spaces.MultiBinary(4))

    def action_space(self, params: Params) -> spaces.Space:
        return spaces.Discrete(4)

    def reset_env(self, key: Any, params: Params) -> Any:
        draws = jax.random.uniform(key, (params.scramble + 1, 4))

        def scramble(state: Any, draw: Any) -> Any:
            tiles, last = state
            move = jnp.argmax((draw + 1) * jnp.asarray(_LEGAL)[tiles.argmin()] * (jnp.arange(4) != last ^ 1))
            return (tiles := _moved(tiles, move), move), tiles

        boards = jax.lax.scan(scramble, (jnp.arange(9), jnp.int32(9)), draws[1:])[1]
        tiles = boards[(draws[0, 0] * params.scramble).astype(int)]
        return _seen(tiles), {"tiles": tiles, "time": 0}

    def step_env(self, key: Any, state: Any, action: Any, params: Params) -> Any:
        tiles, time = _moved(state["tiles"], action), state["time"] + 1
        solved = (tiles == jnp.arange(9)).all()
        done = solved | (time >= params.max_steps_in_episode)
        return _seen(tiles), {"tiles": tiles, "time": time}, solved * 1.0, done, {"success": solved}


def _moved(tiles: Any, move: Any) -> Any:
    tile = tiles[jnp.asarray(_MOVES)[tiles.argmin(), move]]
    return jnp.where(tiles == 0, tile, jnp.where(tiles == tile, 0, tiles))


def _seen(tiles: Any) -> dict[str, Any]:
    return {"tiles": jax.nn.one_hot(tiles, 9).ravel(), "action_mask": jnp.asarray(_LEGAL)[tiles.argmin()]}
