"""Playing a game at random until each kind of agent has had a turn, since only a turn shows where its mask is."""

import time
from collections.abc import Callable
from typing import Any

from raylearn.core.errors import SettingError, describe
from raylearn.envs.agents.game import flat_state
from raylearn.envs.agents.interfaces import is_turn_based, make_game
from raylearn.envs.agents.roster import Agents, Roster, by_spaces
from raylearn.envs.agents.scripted import RandomMoves
from raylearn.envs.agents.seat import AgentView
from raylearn.envs.agents.settings import RANDOM
from raylearn.envs.constructing import Env
from raylearn.envs.layout import View
from raylearn.envs.masks import MaskPlace
from raylearn.envs.wrappers import text_leaves
from raylearn.process import heartbeat

_MOST_AGENTS = 1000
_MOST_STEPS = 2000
_MOST_SECONDS = 5.0


def play_to_first_turns(
    name: str,
    env: Any,
    find_mask: Callable[[AgentView], MaskPlace],
    wrap: Callable[[AgentView, MaskPlace], Env],
    reads_state: bool,
) -> tuple[dict[str, View], float]:
    """Returns each agent's view, and when the first reset was done. Agents with the same spaces are taken to have
    their masks in the same place."""
    agents = {
        str(agent): AgentView(env.observation_space(agent), env.action_space(agent))
        for agent in _possible_agents(name, env)
    }
    groups = by_spaces(agents)
    group_of = {agent: group for group in groups for agent in group}
    masks: dict[Agents, MaskPlace] = {}

    def wrapped(agent: str, shown: AgentView) -> Env:
        if group_of[agent] not in masks:
            masks[group_of[agent]] = find_mask(shown)
        return wrap(shown, masks[group_of[agent]])

    roster = Roster(
        tuple(agents), is_turn_based(env), fixed=dict.fromkeys(agents, RANDOM), scripts={RANDOM: RandomMoves}
    )
    game = make_game(env, roster, wrapped, time_limit=None)
    game.reset(seed=0)
    reset_at = time.monotonic()
    state_size = 0
    if reads_state:
        state_size = _state_size(name, env)
    for _ in range(_MOST_STEPS):
        if len(masks) == len(groups) or time.monotonic() > reset_at + _MOST_SECONDS:
            break
        if game.step({}).is_last:
            game.reset()
        heartbeat.beat()

    views = {}
    for agent, shown in agents.items():
        seen = wrapped(agent, shown)
        views[agent] = View(
            observation_space=seen.observation_space,
            action_space=seen.action_space,
            mask=masks[group_of[agent]],
            text_leaves=list(text_leaves(shown.observation_space)),
            state_size=state_size,
        )
    return views, reset_at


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
