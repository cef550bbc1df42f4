"""From a run's limits to the bounds that learning pays for."""

import math
from collections.abc import Mapping

from raylearn.config.schema import Config
from raylearn.evaluation.limits import Limit, Sighting, Sightings, over_of
from raylearn.rollout.costs import Bound, Stretches
from raylearn.trial.info import EnvInfo

_SAMPLES_PER_ENV = 40
_SHORTEST_STRETCH_STEPS = 200


def bounds_of(limits: Mapping[str, Limit], sightings: Sightings) -> tuple[Bound, ...]:
    bounds = []
    for name, limit in limits.items():
        if limit.price == 0:
            continue
        # A name that the trial has not seen comes with a rare event or at the end.
        sighting = sightings.get(name, Sighting(is_flag=name != "cost" and limit.over is None))
        over = over_of(name, limit, sighting) or "last"
        low, high = limit.bounds
        for sign, highest in ((1.0, high), (-1.0, -low)):
            if math.isfinite(highest):
                bounds.append(
                    Bound(
                        name=name,
                        over=over,
                        sign=sign,
                        highest=highest,
                        share=limit.share,
                        is_flag=name in sightings and sighting.is_flag,
                        is_running_mean=_is_running_mean(sighting, abs(highest)),
                        fixed_price=limit.price,
                    )
                )
    return tuple(bounds)


def _is_running_mean(sighting: Sighting, bound: float) -> bool:
    """Either way the steps' costs add up to the last number, so a wrong guess only makes them noisier."""
    if sighting.is_flag or sighting.is_at_end_only:
        return False
    if sighting.settles is None:
        return 0 < bound < 1
    return sighting.settles


def stretches_of(config: Config, info: EnvInfo, steps: int) -> Stretches:
    """Prices need news from each env some dozens of times in a run."""
    episode_steps = config.env.episode_steps or (info.measured and info.measured.endless_steps) or 0
    envs = config.rollout.workers * config.rollout.envs_per_worker
    stretch_steps = max(_SHORTEST_STRETCH_STEPS, steps // (_SAMPLES_PER_ENV * envs))
    if episode_steps <= 5 * stretch_steps or info.limits.names_at_end_only:
        return Stretches()
    return Stretches(stretch_steps, episode_steps)
