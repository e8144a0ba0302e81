"""Real episodes beside what the world model imagines from their first frames and their actions."""

from collections.abc import Sequence

import jax
import numpy as np

from oarlock.agents.diamond.denoiser import FullSize
from oarlock.agents.diamond.experience import Stored, Window, cut
from oarlock.agents.diamond.frames import frames_of, resized
from oarlock.agents.diamond.imagination import Dream, World
from oarlock.core import seeds
from oarlock.core.types import Array, Tree
from oarlock.maths.distributions import split_keys

_MOST_FRAMES = 100


class SideBySide:
    """Makes a video of real episodes beside what the world model predicts from their first frames and actions."""

    def __init__(self, world: World, upsampler: FullSize | None, seed: int) -> None:
        self._world, self._upsampler, self._seed = world, upsampler, seed
        self._reset, self._step = jax.jit(self._begin), jax.jit(self._go_on)

    def __call__(self, weights: Tree, episodes: Sequence[Stored]) -> np.ndarray:
        """Frames [time, height, width, 3] of the newest episodes: the real one on the left, behind a grey line."""
        real: list[Array] = []
        imagined: list[Array] = []
        lead = self._world.denoiser.lead
        for episode in map(Stored.at_full_size, reversed(episodes)):
            if (steps := min(len(episode.action), _MOST_FRAMES - len(real) - 1)) < 1:
                break
            state = self._reset(weights, cut([episode], [-lead], lead))
            real.extend(frames := episode.frames[: steps + 1])
            imagined.append(frames[0])
            for action in episode.action[:steps]:
                state = self._step(weights, *state, action[None], seeds.key_data(self._seed, "film", len(imagined)))
                imagined.append(np.rint((np.asarray(state[1][0]).clip(-1, 1) + 1) * 127.5).astype(np.uint8))
        pair = np.concatenate([np.array(real), np.full_like(np.array(real)[:, :, :1], 128), np.array(imagined)], axis=2)
        return pair if pair.shape[-1] == 3 else pair[..., -1:].repeat(3, axis=-1)

    def _begin(self, weights: Tree, window: Window) -> tuple[Dream, Array]:
        return self._world.reset(weights, window), frames_of(window, None)[-1]

    def _go_on(self, weights: Tree, dream: Dream, shown: Array, action: Array, key_data: Array) -> tuple[Dream, Array]:
        keys = split_keys(seeds.as_keys(key_data), 2)
        dream = self._world.step(weights, dream, action, keys[0])[0]
        if self._upsampler:
            return dream, self._upsampler.sample(weights["upsampler"], shown, dream.frames[-1], keys[1])
        return dream, resized(dream.frames[-1], shown.shape[1:3], "nearest")
