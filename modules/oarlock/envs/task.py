"""From an environment's settings to Gymnasium instances."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from oarlock.core.errors import OarlockError
from oarlock.core.launcher import launched
from oarlock.core.plain import with_tuples
from oarlock.core.settings import TARGET, locate
from oarlock.core.types import MASK, Observation
from oarlock.envs import multi_agent, registry
from oarlock.envs.boundary import Checked, ObservationCheck, Place
from oarlock.envs.carryover import Carryover, layers_of, statistics_in
from oarlock.envs.settings import NO_ENVIRONMENT, PETTINGZOO, EnvSettings
from oarlock.envs.spaces.actions import Actions
from oarlock.envs.spaces.masks import Masks, Source, find_source
from oarlock.envs.spaces.nested import in_order_of
from oarlock.envs.spaces.observations import Observations, Writer, moves_on

if TYPE_CHECKING:
    from oarlock.envs.datasets import Dataset
    from oarlock.envs.functional import Functional

_TRAINING_ROLES = ("train", "hindsight")  # whose instances have env.train_wrappers
_GYMNASIUMS_SIMULATORS = tuple(f"gymnasium.envs.{name}." for name in ("box2d", "classic_control", "mujoco", "toy_text"))


class Task:
    """An environment that was made once to learn its spaces, and can be made again. The spaces are one agent's."""

    observations: Observations
    actions: Actions
    agents: Sequence[str] = ()  # their names, in an environment with many
    agents_per_env = 1  # the columns that one environment takes
    mask_source: Source | None = None
    time_limit: int | None = None
    longest_episode: int | None = None  # the outermost limit, as a wrapper within it may join episodes into one
    render_modes: Sequence[str] = ()
    kind: str | None = None  # the id or the class of what a factory makes
    stacks: Mapping[str, int] = {}  # a frame's channels, for each image that is a stack of consecutive frames
    has_normalizers = False  # Gymnasium's, among its wrappers

    def __init__(self, settings: EnvSettings, home: int | None = None) -> None:
        """`home` is the slot of the instances that serve this whole process. By default it is the rank's first."""
        self.settings = settings
        self.home = launched()[1] if home is None else home
        self.functional: Functional | None = None
        self._masks: Masks | None = None
        self._last_made: Any = None  # by a factory
        self.dataset: Dataset | None = None
        if settings.dataset:
            from oarlock.envs import datasets

            self.dataset = datasets.Dataset(settings.dataset)
        self.is_playable = settings.id != NO_ENVIRONMENT
        self.name = settings.id if self.is_playable else f"the dataset {settings.dataset}"
        if self.is_playable:
            self._probe_environment()
        else:
            self._take_spaces_from_dataset()

    def _take_spaces_from_dataset(self) -> None:
        if not self.dataset:
            raise OarlockError(f"env={NO_ENVIRONMENT} can only learn from an env.dataset. Name an environment.")
        self.actions, space = Actions(self.dataset.action_space), self.dataset.observation_space
        if self.settings.masks and self.actions.shape.choices:
            self.mask_source = find_source(space, self.dataset.read(0).infos)
        if self.mask_source:
            self._masks = Masks(self.mask_source, self.actions, self.name)
        self.observations = Observations(self.masked(space), masked=bool(self.mask_source))

    def _probe_environment(self) -> None:
        settings, place = self.settings, Place("probe", self.home)
        self._make_parallel = multi_agent.find_maker(settings.id) if settings.id.startswith(PETTINGZOO) else None
        self._spec = registry.find(settings.id) if settings.steps_in_python and not self._make_parallel else None
        with self._explaining_failure():
            if settings.backend == "jax":
                from oarlock.envs.jax_registry import open_functional

                self.functional = open_functional(settings)
            env: Any = self._make_unchecked(place, {})
        with contextlib.closing(env):
            if self._make_parallel:
                self.agents, self.agents_per_env = list(map(str, env.agents)), len(env.agents)
            self.actions = Actions(env.action_space[0] if self.agents else env.action_space)
            if isinstance(self._spec, registry.OwnSpec):
                self.kind = env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
            self.render_modes = env.metadata.get("render_modes", ())
            Observations(env.observation_space)  # which refuses a space before anything runs in it
            self._learn_observations(self._checked(env, place))
            carryover = Carryover(env)
            carryover.check()
            self.has_normalizers = bool(statistics_in(carryover.state()))
        if limits := self._time_limits_of(env):
            self.time_limit, self.longest_episode = min(limits), limits[0]
        if settings.train_wrappers:
            self._check_train_wrappers(env)

    def _check_train_wrappers(self, plain: gymnasium.Env) -> None:
        """Refuse wrappers after which the policy would not fit the `plain` environment, in which it is evaluated."""
        with contextlib.closing(self._make_unchecked(Place("probe", self.home), {}, for_training=True)) as env:
            Carryover(env).check()
            added = statistics_in(Carryover(env).state()).keys() - statistics_in(Carryover(plain).state()).keys()
        normalizes = any(gymnasium.wrappers.NormalizeObservation.__name__ in name for name in added)
        if normalizes or (env.observation_space, env.action_space) != (plain.observation_space, plain.action_space):
            raise OarlockError(
                "env.train_wrappers cannot normalize observations or change a space, since evaluation does without "
                "them. Put such a wrapper into env.wrappers."
            )

    @property
    def is_plain_gymnasium(self) -> bool:
        """Whether it is one of Gymnasium's own simulators, with no code of the user's in or around it."""
        settings, spec = self.settings, self._spec
        if spec is None or not str(spec.entry_point).startswith(_GYMNASIUMS_SIMULATORS):
            return False
        is_wrapped = settings.wrappers or settings.train_wrappers or spec.additional_wrappers
        return not (is_wrapped or "render_mode" in settings.kwargs | spec.kwargs)

    def make(self, place: Place | None = None, /, **kwargs: Any) -> Checked:
        """A new instance, whose results are checked. `kwargs` join those of the settings."""
        place = place or Place("probe", self.home)
        try:
            env = self._make_unchecked(place, kwargs, for_training=place.role in _TRAINING_ROLES)
        except Exception as error:
            if kwargs or not self.settings.steps_in_python:
                raise
            raise OarlockError(
                f"{self.name} could be made once, but not again for {place}: {type(error).__name__}: {error}. Training "
                "keeps env.count instances open, and evaluation opens more. If the simulator exists only once, set "
                "env.exclusive=true env.count=1. If each instance needs a port of its own, set env.identify=true."
            ) from error
        return self._checked(env, place)

    def _make_unchecked(self, place: Place, kwargs: dict[str, Any], for_training: bool = False) -> gymnasium.Env:
        settings = self.settings
        if settings.backend == "envpool":
            from oarlock.envs.pool_env import PoolEnv

            return PoolEnv(settings, **kwargs)
        if self.functional:
            return self.functional.instance(**kwargs)
        kwargs = with_tuples(settings.kwargs | kwargs) | (place._asdict() if settings.identify else {})
        if self._make_parallel:
            parallel = self._wrapped(self._make_parallel(**kwargs), for_training)
            return multi_agent.MultiAgentEnv(parallel, settings.id, settings.state)
        assert self._spec
        env = registry.make(self._spec, kwargs, settings.preprocess, bool(settings.press_fire))
        if isinstance(self._spec, registry.OwnSpec) and not settings.exclusive:
            if env.unwrapped is self._last_made:
                raise ValueError("it gave the same instance again, where each call must make a new one")
            self._last_made = env.unwrapped
        return self._wrapped(env, for_training)

    def _checked(self, env: gymnasium.Env, place: Place) -> Checked:
        any_mask = self.settings.masks and bool(self.actions.shape.choices)
        check = ObservationCheck(env.observation_space, self.name, self._masks, any_mask)
        if isinstance(env, multi_agent.MultiAgentEnv):
            env.check = check
        return Checked(env, self.name, place, None if self.agents else check)

    def _time_limits_of(self, env: Any) -> list[int]:
        """The limits on an episode's steps, from the outermost wrapper inwards."""
        if self._spec:
            wrappers = itertools.takewhile(lambda layer: isinstance(layer, gymnasium.Wrapper), layers_of(env))
            limits = [each._max_episode_steps for each in wrappers if isinstance(each, gymnasium.wrappers.TimeLimit)]
        else:
            limits = [self.settings.kwargs.get("max_episode_steps") or env.time_limit]
        return [limit for limit in limits if limit and limit > 0]

    def masked(self, space: gymnasium.Space) -> gymnasium.Space:
        """An observation space with this task's action mask as an entry, if it has one."""
        return self._masks.space(space) if self._masks else space

    def take_order_of(self, observations: Observations, actions: Actions) -> None:
        """Lay out the entries of Dict spaces as these do, for a policy that has learned with them in another order."""
        self.observations = Observations(
            in_order_of(observations.space, self.observations.space), bool(self.mask_source)
        )
        if not self.mask_source:  # a flat mask follows the environment's own order of actions
            self.actions = Actions(in_order_of(actions.space, self.actions.space))

    def writer(self, obs: Observation, of_each_agent: Mapping[str, np.ndarray]) -> Writer:
        """A function (position, what an environment observed) that fills its columns."""
        if self.agents:
            return multi_agent.multi_agent_writer(self.observations, obs, of_each_agent)
        return self.observations.writer(obs)

    def commands(self, actions: np.ndarray) -> Sequence[Any]:
        """Convert a policy's actions [column, size] to what each environment's `step` takes."""
        each = self.actions.each(actions)
        return (
            [tuple(each[at : at + self.agents_per_env]) for at in range(0, len(each), self.agents_per_env)]
            if self.agents
            else each
        )

    def _learn_observations(self, env: Checked) -> None:
        space = env.observation_space
        observation, info = env.reset(seed=0)
        observation = next(iter(observation.observations.values())) if self.agents else observation
        if self.settings.masks and self.actions.shape.choices:
            self.mask_source = find_source(space, info) or find_source(space, self._info_of_a_step(env))
        if self.mask_source:
            self._masks = Masks(self.mask_source, self.actions, self.settings.id)
            self._masks.attach(observation, info)  # which refuses a mask that does not fit
            space = self._masks.space(space)
        self.observations = Observations(space, masked=bool(self._masks))
        if self.observations.possible_stacks and not self.agents:
            self.stacks = self._stacks_of(self._checked(env.env, Place("probe", self.home)))

    def _stacks_of(self, env: Checked) -> dict[str, int]:
        """Those of the possible stacks that move on by a frame in one step. Colour channels do not."""
        steps = self.observations.zeros(2)
        write = self.observations.writer(steps)
        write(0, env.reset(seed=0)[0])
        action = self.actions.zeros(1)
        if MASK in steps:
            choices = self.actions.shape.choices
            action[0, : len(choices)] = [own.argmax() for own in np.split(steps[MASK][0], np.cumsum(choices)[:-1])]
        write(1, env.step(self.commands(action)[0])[0])
        possible = self.observations.possible_stacks
        return {
            part: channels for part, channels in possible.items() if moves_on(steps[part][0], steps[part][1], channels)
        }

    def _info_of_a_step(self, env: Any) -> Mapping[str, Any]:
        if not self.settings.steps_in_python:  # the other back ends take masks from observations alone
            return {}
        info = env.step(self.commands(self.actions.zeros(self.agents_per_env))[0])[4]
        return next(iter(env.env.last_infos.values())) if self.agents else info

    def _wrapped(self, env: Any, for_training: bool) -> Any:
        wrappers = {f"env.wrappers[{n}]": each for n, each in enumerate(self.settings.wrappers)}
        if for_training:
            wrappers |= {f"env.train_wrappers[{n}]": each for n, each in enumerate(self.settings.train_wrappers)}
        for key, wrapper in wrappers.items():
            if TARGET not in wrapper:
                raise OarlockError(f"{key} needs a {TARGET}, such as gymnasium.wrappers.TimeAwareObservation.")
            arguments = {name: with_tuples(value) for name, value in wrapper.items() if name != TARGET}
            try:
                env = locate(wrapper[TARGET], f"{key}.{TARGET}")(env, **arguments)
            except (TypeError, ValueError, AssertionError) as error:
                raise OarlockError(f"{key}, {wrapper[TARGET]}, cannot wrap {self.settings.id}: {error}") from error
            if env is None:
                raise OarlockError(f"{key}, {wrapper[TARGET]}, must return the wrapped environment, and returned None.")
        return env

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            if self._spec and "mujoco" in str(self._spec.entry_point):
                raise OarlockError(f"env={self.settings.id} needs MuJoCo: pip install '.[mujoco]'. {error}") from error
            raise OarlockError(f"env={self.settings.id} needs a package that is missing: {error}") from error
        except (TypeError, ValueError, AssertionError, OSError) as error:
            reason = str(error).partition(" was raised from the environment creator")[0]
            if self.settings.identify and isinstance(error, TypeError):
                raise OarlockError(f"With env.identify, {self.name} must take slot and role: {reason}") from error
            if isinstance(self._spec, registry.OwnSpec) and "required positional argument" in reason:
                raise OarlockError(f"{self.name} needs arguments, which go into env.kwargs: {reason}.") from error
            if not self.settings.kwargs:
                raise
            hint = "\nTo give a tuple, write it in round brackets, as (3,4)." * ("tuple" in reason)
            refusal = f"{self.settings.id} refuses env.kwargs={self.settings.kwargs}: {reason}"
            raise OarlockError(refusal + hint) from error
