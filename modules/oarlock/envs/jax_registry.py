"""From an id to an environment that is written in JAX."""

from oarlock.core.errors import OarlockError
from oarlock.core.settings import locate
from oarlock.envs.brax_env import BraxEnv, brax_maker, playground_maker
from oarlock.envs.functional import Functional
from oarlock.envs.gymnax_env import GymnaxEnv, gymnax_maker
from oarlock.envs.settings import BRAX, PLAYGROUND, EnvSettings


def open_functional(settings: EnvSettings) -> Functional:
    """Make the environment that brax/NAME, playground/NAME, MODULE:CLASS or one of gymnax's ids stands for."""
    if settings.id.startswith(BRAX):
        return BraxEnv(settings, brax_maker(settings.id.removeprefix(BRAX)))
    if settings.id.startswith(PLAYGROUND):
        return BraxEnv(settings, playground_maker(settings.id.removeprefix(PLAYGROUND)))
    if not any(sign in settings.id for sign in ":.<"):
        return GymnaxEnv(settings, gymnax_maker(settings.id))
    kind = locate(settings.id, "env")
    if isinstance(kind, type) and hasattr(kind, "reset_env"):
        return GymnaxEnv(settings, kind)
    if isinstance(kind, type) and all(hasattr(kind, member) for member in ("reset", "step", "action_size")):
        return BraxEnv(settings, kind)
    raise OarlockError(
        f"env={settings.id} is not a class with gymnax's reset_env and step_env, or Brax's reset, step and action_size."
    )
