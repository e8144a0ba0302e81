"""The settings of the on-policy learner."""

from dataclasses import dataclass
from typing import Any

from oarlock.core.settings import Count, Positive, Share
from oarlock.learners.settings import LearnerSettings


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(LearnerSettings):
    """The keys of conf/agent/ppo.yaml that concern the learner, whatever the method's losses are."""

    minibatch_size: Count
    epochs: Count
    gae_lambda: Share
    target_kl: Positive | None
    normalize_advantages: bool
    recompute_advantages: bool
    scale_rewards: bool
    normalize_observations: bool
    gradient_accumulation: Count
    rollouts_on_host: bool
    segment_steps: Count
    vtrace: bool
    vtrace_rho_clip: Positive
    vtrace_c_clip: Positive
    priority_exponent: Share
    priority_correction: Share
    teachers: tuple[str | dict[str, Any], ...]
    teacher_steps: Count | None
    teacher_fade: Share
