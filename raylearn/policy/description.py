"""What a checkpoint says of its policies, besides their weights."""

from raylearn.core.errors import InputError, suggest
from raylearn.envs.episodes import SOLE_AGENT
from raylearn.models.heads import LoggedHead
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.messages import State
from raylearn.rollout.task import Task


def describe_policies(resolved: ResolvedConfig) -> list[State]:
    """Returns a checkpoint's `policies`. A policy is rebuilt from those, its `learners` and its `samples` alone."""
    return [_describe(task, resolved) for task in resolved.plan.tasks]


def _describe(task: Task, resolved: ResolvedConfig) -> State:
    env = task.env
    mask = env.layout.views[task.agents[0]].mask
    model = task.model.to_json()
    # The stored config has the names of environment variables in place of their values.
    model["settings"]["encoder_kwargs"] = resolved.stored_config["model"]["encoder_kwargs"]
    columns = None
    if not resolved.config.has_env and resolved.info.log and resolved.info.log.columns:
        columns = resolved.info.log.columns.to_json()
    return {
        "policy": task.policy,
        "agents": [agent for agent in task.agents if agent != SOLE_AGENT],
        "sides": {agent: side for agent, side in env.roster.sides.items() if agent in task.agents},
        "model": model,
        "info_mask_width": mask.width,
        "mask_key": mask.key,
        "frame_stack": env.history.depth,
        "zero_padding": env.history.pads_with_zeros,
        "observes_previous": env.history.has_previous,
        "columns": columns,
        "has_ranges": True,
    }


def learned_from_logs(checkpoint: State) -> bool:
    return bool(checkpoint["policies"][0]["model"]["head"] == LoggedHead.name)


def policies_of(checkpoint: State) -> list[State]:
    """Each policy's description, with its `learner` and what the checkpoint says of them all."""
    shared = {"samples": checkpoint["samples"], "steps": checkpoint["steps"]}
    pairs = zip(checkpoint["policies"], checkpoint["learners"])
    return [{**description, **shared, "learner": learner} for description, learner in pairs]


def has_agents(checkpoint: State) -> bool:
    return bool(checkpoint["policies"][0]["agents"])


def policy_of(checkpoint: State, agent: object, key: str) -> State:
    """Returns the policy that plays this agent, or has this name. Errors call the user's argument `key`."""
    policy = _named_policy(checkpoint, agent, key)
    if policy["sides"] and str(agent) not in policy["sides"]:
        choices = ", ".join(policy["agents"])
        raise InputError(
            f"this policy plays for opposed teams, and must know its side; give {key} one of {choices:.200}"
        )
    return on_side_of(policy, str(agent))


def on_side_of(policy: State, agent: str) -> State:
    return {**policy, "side": policy["sides"].get(agent)}


def _named_policy(checkpoint: State, agent: object, key: str) -> State:
    policies = policies_of(checkpoint)
    if agent is None:
        if len(policies) > 1:
            choices = ", ".join(own["policy"] for own in policies)
            raise InputError(f"this run has several policies; give {key} an agent, or one of {choices}")
        return policies[0]
    if not has_agents(checkpoint):
        raise InputError(f"{key}: this run's env has only one agent")
    for policy in policies:
        if str(agent) in policy["agents"]:
            return policy
    for policy in policies:
        if agent == policy["policy"]:
            return policy
    names = [name for policy in policies for name in (*policy["agents"], policy["policy"])]
    raise InputError(f"{key}: no policy of this run plays {agent!r}{suggest(agent, names)}")
