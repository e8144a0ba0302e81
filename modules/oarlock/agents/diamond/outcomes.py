"""The recurrent model of each step's reward and of an episode's end."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from oarlock.agents.diamond.config import DiamondConfig, RewardSettings
from oarlock.agents.diamond.experience import Window
from oarlock.agents.diamond.frames import after_padding, embedded, flattened, frames_of, rows
from oarlock.agents.diamond.trainer import Component
from oarlock.core.types import Array, Loss, Tree
from oarlock.maths.confusion import class_scores
from oarlock.networks.heads import Network
from oarlock.networks.memory import Recurrent, RNNState
from oarlock.networks.unet import Descent, dense

CLASSES = {"reward": ("negative", "zero", "positive"), "end": ("no", "yes")}


class _OutcomeNetwork(Network[tuple[dict[str, Array], Array]]):
    settings: RewardSettings
    choices: tuple[int, ...]

    @nn.compact
    def __call__(
        self, frame: Array, action: Array, next_frame: Array, past: RNNState
    ) -> tuple[dict[str, Array], Array]:
        """The logits of each head's classes, and the carry after each row."""
        settings = self.settings
        encode = Descent(settings.channels, settings.blocks, settings.attention)
        x = encode(jnp.concatenate([frame, next_frame], axis=-1), embedded(action, self.choices, settings.conditioning))
        carries = Recurrent("lstm", settings.memory_size)(flattened(x[0], settings.centered), past)
        hidden = nn.silu(dense(settings.memory_size)(carries[:, : settings.memory_size]))
        return {head: dense(len(classes))(hidden) for head, classes in CLASSES.items()}, carries


class Outcomes(Component):
    """The recurrent model that predicts the sign of each step's reward, and whether the episode terminates."""

    lead = None

    def __init__(self, settings: DiamondConfig, choices: tuple[int, ...]) -> None:
        self.steps = settings.horizon + settings.past_frames - 1
        self._size, self._network = settings.frame_size, _OutcomeNetwork(settings.reward, choices)
        self._blank = Recurrent("lstm", settings.reward.memory_size).initial_carry

    def initialize(self, key: Array, window: Window) -> Tree:
        return self._network.init(key, *self._inputs(window))

    def loss(self, params: Tree, batch: tuple[Window, Array]) -> Loss:
        logits, labels = self._network.apply(params, *self._inputs(batch[0]))[0], _labels(batch[0])
        losses = {
            f"{head}_loss": optax.softmax_cross_entropy_with_integer_labels(logits[head], labels[head])
            for head in CLASSES
        }
        return Loss(losses["reward_loss"] + losses["end_loss"], losses)

    def tally(self, params: Tree, batch: tuple[Window, Array]) -> dict[str, Array]:
        logits, labels = self._network.apply(params, *self._inputs(batch[0]))[0], _labels(batch[0])
        cells = {head: labels[head] * len(classes) + logits[head].argmax(axis=-1) for head, classes in CLASSES.items()}
        confusions = {head: jax.nn.one_hot(cells[head], len(classes) ** 2) for head, classes in CLASSES.items()}
        return self.loss(params, batch).metrics | confusions

    def warmed_up(self, params: Tree, window: Window) -> Array:
        """The RNN's state after it has read the window's steps (burn-in)."""
        n = window.seen.shape[1]
        if not len(window.action):
            return self._blank(n)
        carries: Array = self._network.apply(params, *self._inputs(window))[1]
        return jnp.where(window.valid[-1, :, None], carries[-n:], 0.0)

    def sample(self, params: Tree, carry: Array, step: Tree, keys: Array) -> tuple[Array, Array, Array]:
        """The reward's sign, the end and the next carry, from (frame, action, next frame) and keys [2, batch]."""
        logits, carry = self._network.apply(params, *step, RNNState(carry, jnp.zeros(len(carry), bool)))
        sign, end = (
            jax.vmap(jax.random.categorical)(own, logits[head]) for own, head in zip(keys, CLASSES, strict=True)
        )
        return sign - 1.0, end == 1, carry

    def _inputs(self, window: Window) -> Tree:
        frames, past = frames_of(window, self._size), RNNState(self._blank(window.seen.shape[1]), after_padding(window))
        return rows(frames[:-1]), rows(window.action), rows(frames[1:]), past


def _labels(window: Window) -> dict[str, Array]:
    return {"reward": jnp.sign(rows(window.reward)).astype(int) + 1, "end": rows(window.terminated).astype(int)}


def confusion_figures(head: str, counts: np.ndarray) -> dict[str, float]:
    """Log columns for the `reward` or `end` head, from its summed tally: confusion counts and each class's scores."""
    classes, figures = CLASSES[head], {}
    confusion = counts.reshape(len(classes), -1)
    for (true, predicted), count in np.ndenumerate(confusion):
        figures[f"{head}/{classes[true]}/taken_for_{classes[predicted]}"] = count
    for measure, values in class_scores(confusion).items():
        figures |= {f"{head}/{label}/{measure}": value for label, value in zip(classes, values, strict=True)}
    return figures
