"""Playing an env at random until each kind of agent has had a turn, to learn where their masks are."""

import copy
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from raylearn.core import nest
from raylearn.core.errors import SettingError, describe
from raylearn.envs import wrappers
from raylearn.envs.agents.game import flat_state
from raylearn.envs.agents.interfaces import is_turn_based, make_game
from raylearn.envs.agents.roster import Roster, by_spaces
from raylearn.envs.agents.scripted import RandomPlayer
from raylearn.envs.agents.seat import AgentView
from raylearn.envs.agents.settings import RANDOM
from raylearn.envs.constructing import Env
from raylearn.envs.factory import EnvFactory
from raylearn.process import heartbeat

_MOST_AGENTS = 1000
_MOST_STEPS = 2000
_MOST_SECONDS = 5.0


class Sighting(NamedTuple):
    reset_at: float
    """When the first reset was done."""
    text_leaves: dict[str, list[nest.Path]]
    state_size: int


def sight_agents(
    factory: EnvFactory, env: Any, find_mask: Callable[[EnvFactory, Env, Any, Any], None], reads_state: bool
) -> Sighting:
    """Fills in `factory.views`. Agents with the same spaces are taken to have their masks in the same place."""
    ids = _possible_agents(factory.name, env)
    views = {str(agent): AgentView(env.observation_space(agent), env.action_space(agent)) for agent in ids}
    kinds = {agent: group for group in by_spaces(views) for agent in group}
    found: dict[tuple[str, ...], EnvFactory] = {}
    factory.views, blank = {}, copy.copy(factory)

    def wrap(agent: str, view: AgentView) -> Env:
        if kinds[agent] not in found:
            own = found[kinds[agent]] = copy.copy(blank)
            own.views = {}
            if view.observation is None:  # it never had a turn, so a mask in its info would be refused later
                own.refuses_later_mask = True
            else:
                find_mask(own, wrappers.without_text(view), view.observation, view.info)
        factory.views[agent] = own = found[kinds[agent]]
        wrapped = factory.wrap_view(agent, view)
        own.observation_space, own.action_space = wrapped.observation_space, wrapped.action_space
        return wrapped

    roster = Roster(tuple(views), is_turn_based(env), {}, dict.fromkeys(views, RANDOM), {RANDOM: RandomPlayer()})
    game = make_game(env, roster, wrap, None)
    game.reset(seed=0)
    reset_at, state_size = time.monotonic(), _state_size(factory.name, env) if reads_state else 0
    for _ in range(_MOST_STEPS):
        if len(found) == len({*kinds.values()}) or time.monotonic() > reset_at + _MOST_SECONDS:
            break
        if game.step({})[2]:
            game.reset()
        heartbeat.beat()
    for agent, view in views.items():
        if agent not in factory.views:
            wrap(agent, view)
    factory.views = {agent: factory.views[agent] for agent in views}
    texts = {agent: [*wrappers.text_leaves(view.observation_space)] for agent, view in views.items()}
    return Sighting(reset_at, texts, state_size)


def _possible_agents(name: str, env: Any) -> list[Any]:
    ids = list(getattr(env, "possible_agents", None) or ())
    if not ids:
        raise SettingError("env", f"{name} needs possible_agents: a list of all agents that may ever appear")
    if len(ids) > _MOST_AGENTS:
        raise SettingError("env", f"{name} has {len(ids):,} possible_agents, and the limit is {_MOST_AGENTS:,}")
    if len({*map(str, ids)}) < len(ids):
        raise SettingError("env", f"two of the possible_agents of {name} have the same name")
    return ids


def _state_size(name: str, env: Any) -> int:
    try:
        return len(flat_state(env))
    except Exception as error:
        raise SettingError("agents.critic_state", f"needs the state() of {name}: {describe(error)}") from error
