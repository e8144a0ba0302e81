"""Episodes on environments of their own."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium.wrappers import NormalizeReward

from oarlock.core import seeds
from oarlock.core.errors import OarlockError
from oarlock.core.protocols import Communicator, Policy
from oarlock.core.types import Episode, Tree
from oarlock.envs.boundary import Checked, Place, Role, require_finite, seems_finite
from oarlock.envs.carryover import Carryover
from oarlock.envs.episodes import evaluation_seed
from oarlock.envs.spaces.nested import map_leaves
from oarlock.envs.task import Task
from oarlock.evaluation.findings import Findings
from oarlock.maths.statistics import extremes, mean_and_std
from oarlock.rollout.acting import CompiledPolicy

log = logging.getLogger(__name__)

# The low bits of a matrix product depend on its shape and on a row's place in it, and simulators amplify them.
# So episode i is always row i mod LANES of a batch of LANES, whichever rank plays it.
LANES = 8
_COMPARED_STEPS = 50  # of an episode that is played again, to see whether the instances beside it changed it

Watcher = Callable[[], None]  # called at an episode's start, and after each step


@dataclass
class ActionLog:
    """What it takes to play an episode again. Actions are as the environment took them."""

    seed: int
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False


class _Move(NamedTuple):
    action: Any
    reward: float
    ended: bool


Keeper = Callable[[int, ActionLog], None]  # takes each episode's number and log, on the rank that played it


@dataclass(frozen=True)
class EvalOptions:
    """How a policy acts in evaluation."""

    greedy: bool = True
    simulations: int = 0  # of a tree search before each step
    gamma: float = 1.0  # of that search


class Evaluator:
    """Plays a policy's evaluation episodes, on environment instances that are separate from those of training.

    Episodes are cut at `cut_at` if it is given, and otherwise at `max_steps` if there is no time limit.
    """

    def __init__(
        self,
        task: Task,
        policy: Policy,
        comm: Communicator,
        seed: int,
        max_steps: int,
        cut_at: int | None = None,
        eval_options: EvalOptions = EvalOptions(),
        findings: Findings | None = None,
        role: Role = "eval",
    ) -> None:
        if task.settings.is_exclusive and not task.settings.identify and comm.size > 1:
            raise OarlockError(f"The simulator of {task.name} exists once (env.exclusive), so use one rank.")
        self.task, self.findings, self._role = task, findings or Findings(), role
        self._policy, self._comm, self._seed = policy, comm, seed
        self._peek: Callable[[Sequence[Checked]], Tree] | None = None  # gives a search the simulators' states
        if eval_options.simulations:
            from oarlock.agents.tree_search import SearchingPolicy, TreeSearch  # which needs an extra

            self._policy = searching = SearchingPolicy(
                TreeSearch(policy, task, eval_options.simulations, eval_options.gamma)
            )
            self._peek = searching.peek
        self._max_steps = cut_at or task.longest_episode or max_steps
        self._act = CompiledPolicy(
            self._policy, task.observations.zeros(LANES * task.agents_per_env), eval_options.greedy
        )
        self._envs: list[Checked] = []
        self._lacking: set[str] = set()  # the normalizers of training that this environment was found not to have
        self._warned = bool(cut_at or task.time_limit)
        self._lanes = 1 if task.settings.is_exclusive else LANES
        # Until that has been looked into.
        self._may_interfere = task.settings.steps_in_python and self._lanes > 1 and comm.rank == 0
        self._opening: list[_Move] = []  # the first steps of the first episode of the last call of `play`

    def open(self, count: int) -> None:
        """Make environment instances until this rank has `count`, or as many as can play side by side."""
        while len(self._envs) < min(self._lanes, count):
            self._envs.append(self._make(lane=len(self._envs)))
            self._comm.heartbeat()

    def evaluate(self, params: Tree, episodes: int, keep: Keeper | None = None) -> list[Episode]:
        """Play episodes 0 to `episodes` - 1, shared out over the ranks, and return them all. It is a collective."""
        numbers = np.array_split(np.arange(episodes), self._comm.size)[self._comm.rank].tolist()
        self.open(len(numbers))
        mine = []
        for start in range(0, len(numbers), self._lanes):
            mine += self.play(params, numbers[start : start + self._lanes], self._envs, keep=keep)
            if self._may_interfere and (len(self._envs) > 1 or self._role == "eval"):
                self._look_for_interference(numbers[start])
        if self.task.settings.is_exclusive:
            self.close()
        played = [Episode(*episode) for theirs in self._comm.gather(mine) for episode in theirs]
        if not self._warned and any(episode.length == self._max_steps for episode in played):
            self._warned = True
            log.warning(
                f"This environment states no time limit: evaluation cuts episodes at eval.max_steps={self._max_steps}."
            )
        return self.findings.settle(self.task.settings.id, played)

    def play(
        self,
        params: Tree,
        numbers: Sequence[int],
        envs: Sequence[Checked],
        watch: Watcher = lambda: None,
        keep: Keeper | None = None,
    ) -> list[Episode]:
        """Play up to LANES consecutive episodes side by side."""
        self._act.use(params)
        agents_per_env = self.task.agents_per_env
        obs, first = self.task.observations.zeros(LANES * agents_per_env), np.ones(LANES * agents_per_env, bool)
        rewards = np.zeros(LANES * agents_per_env)
        write, carry = self.task.writer(obs, {"first": first}), self._policy.initial_carry(len(first))
        by_lane = numbers[0] + (np.arange(LANES) - numbers[0]) % LANES
        by_column = (by_lane[:, None] * agents_per_env + np.arange(agents_per_env)).ravel()
        running = dict(zip(numbers, envs, strict=False))
        episodes = dict.fromkeys(numbers, Episode(0.0, 0, None))
        recordings = {number: ActionLog(evaluation_seed(self.task.settings, self._seed, number)) for number in numbers}

        def require_finite_at(step: int) -> None:
            if not all(map(seems_finite, (rewards, *obs.values()))):
                require_finite(
                    {"reward": rewards} | obs, lambda at: f"evaluation episode {by_lane[at // agents_per_env]}", step
                )

        for number, env in running.items():
            self._freeze_normalizers(env)
            write(number % LANES, env.reset(seed=recordings[number].seed)[0])
        require_finite_at(0)
        watch()
        self._opening = []
        for step in range(self._max_steps):
            if step % 256 == 0:
                keys = seeds.key_data(self._seed, "evaluation", by_column, step + np.arange(256)[:, None])
            if self._peek:  # an idle lane shows any simulator
                carry = self._peek([running.get(number, envs[0]) for number in by_lane.tolist()])
            actions, carry, _ = self._act(carry, obs, first, keys[step % 256])
            commands = self.task.commands(actions)
            first.fill(False)
            for number, env in list(running.items()):
                lane = number % LANES
                if keep:
                    recordings[number].actions.append(
                        map_leaves(env.action_space, commands[lane], lambda _, x: x.tolist())
                    )
                observation, reward, terminated, truncated, info = env.step(commands[lane])
                write(lane, observation)
                reward = rewards[lane * agents_per_env] = float(reward)
                ended = bool(terminated or truncated)
                success = env.success(info) if ended or step + 1 == self._max_steps else None
                episodes[number] = Episode(episodes[number].reward + reward, step + 1, success)
                recordings[number].rewards.append(reward)
                if number == numbers[0] and step < _COMPARED_STEPS:
                    self._opening.append(_Move(commands[lane], reward, ended))
                if ended:
                    recordings[number].terminated = bool(terminated)
                    del running[number]
                self._comm.heartbeat()
            require_finite_at(step + 1)
            watch()
            if not running:
                break
        if keep:
            for number, recording in recordings.items():
                keep(number, recording)
        return list(episodes.values())

    def _make(self, lane: int) -> Checked:
        return self.task.make(Place(self._role, self._comm.rank + lane * self._comm.size))

    def _freeze_normalizers(self, env: Checked) -> None:
        missing = Carryover(env).freeze_at(self.findings.normalizers) if self.findings.normalizers else []
        for name in set(missing) - self._lacking - {NormalizeReward.__name__}:
            log.warning(f"The policy learned behind {name}, and is played in {self.task.name} without it.")
        self._lacking.update(missing)

    def _look_for_interference(self, number: int) -> None:
        """Warn if the episode that was just played goes one way whenever it is alone, and another beside others."""
        self._may_interfere = False
        played = [move[1:] for move in self._opening]
        if len(self._envs) > 1:
            alone = self._play_again(number)
            interferes = alone != played and alone == self._play_again(number)
        else:  # the others are those of training, for which a new instance stands in
            interferes = False
            with contextlib.suppress(OarlockError), contextlib.closing(self._make(lane=1)) as neighbour:
                interferes = self._play_again(number, neighbour) != played == self._play_again(number)
        if interferes:
            log.warning(
                f"The instances of {self.task.name} change each other's episodes, so its scores may be wrong. If they "
                "share a simulator that exists once, set env.exclusive=true env.count=1. If they share a random "
                "number generator, have each draw from its own self.np_random."
            )

    def _play_again(self, number: int, neighbour: Checked | None = None) -> list[tuple[float, bool]]:
        """The rewards and endings that the opening's actions bring, up to the first that is not as it was.

        The `neighbour` is reset after the first step, which is enough to disturb an episode that it shares.
        """
        env, seed = self._envs[0], evaluation_seed(self.task.settings, self._seed, number)
        env.reset(seed=seed)
        outcomes: list[tuple[float, bool]] = []
        for move in self._opening:
            _, reward, terminated, truncated, _ = env.step(move.action)
            outcomes.append((float(reward), bool(terminated or truncated)))
            self._comm.heartbeat()
            if outcomes[-1] != move[1:]:  # the later actions may not be legal from here
                break
            if neighbour and len(outcomes) == 1:
                neighbour.reset(seed=seed + 1)
        return outcomes

    def close(self) -> None:
        """Close the environment instances. The next evaluation makes new environments."""
        while self._envs:
            self._envs.pop().close()


def scores_of(episodes: Sequence[Episode]) -> dict[str, float]:
    """The `eval/*` log columns for some episodes, which sum up their returns, lengths and successes."""
    measures: dict[str, Sequence[float]] = {
        "reward": [episode.reward for episode in episodes],
        "length": [episode.length for episode in episodes],
        "success_rate": [episode.success for episode in episodes if episode.success is not None],
    }
    scores = {}
    for name, values in measures.items():
        if values:
            scores[f"eval/{name}_mean"], scores[f"eval/{name}_std"] = mean_and_std(values)
    return scores | extremes("eval/reward", measures["reward"]) | extremes("eval/length", measures["length"])
