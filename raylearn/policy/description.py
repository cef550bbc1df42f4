"""What a checkpoint says of its policies, besides their weights."""

from raylearn.core.errors import InputError, suggest
from raylearn.envs.episodes import SOLE_AGENT
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.messages import State
from raylearn.rollout.task import Task


def describe_policies(resolved: ResolvedConfig) -> list[State]:
    """A checkpoint's `policies`. With its `learners` and `samples`, they are all that a policy is rebuilt from."""
    return [_describe(task, resolved) for task in resolved.plan.tasks]


def _describe(task: Task, resolved: ResolvedConfig) -> State:
    env, model = task.env, task.model.to_json()
    mask = env.layout.views[task.agents[0]].mask
    model["settings"]["encoder_kwargs"] = resolved.stored_config["model"]["encoder_kwargs"]  # variables by their names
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
    }


def policies_of(checkpoint: State) -> list[State]:
    """Each policy's description, with its `learner` and what the checkpoint says of them all."""
    shared = {"samples": checkpoint["samples"], "steps": checkpoint["steps"]}
    return [
        {**own, **shared, "learner": learner} for own, learner in zip(checkpoint["policies"], checkpoint["learners"])
    ]


def has_agents(checkpoint: State) -> bool:
    return bool(checkpoint["policies"][0]["agents"])


def policy_of(checkpoint: State, agent: object, key: str) -> State:
    """The one that plays this agent, or has this name. `key` is how the user names an agent."""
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
    names = [name for own in policies for name in (*own["agents"], own["policy"])]
    if agent is None:
        if len(policies) > 1:
            choices = ", ".join(own["policy"] for own in policies)
            raise InputError(f"this run has several policies; give {key} an agent, or one of {choices}")
        return policies[0]
    if not has_agents(checkpoint):
        raise InputError(f"{key}: this run's env has only one agent")
    of_agent = [own for own in policies if str(agent) in own["agents"]]
    if found := of_agent or [own for own in policies if agent == own["policy"]]:
        return found[0]
    raise InputError(f"{key}: no policy of this run plays {agent!r}{suggest(agent, names)}")
