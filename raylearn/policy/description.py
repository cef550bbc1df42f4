"""What a checkpoint says of its policies, besides their weights."""

from raylearn.core.errors import InputError, suggest
from raylearn.envs.agents.roster import SOLO
from raylearn.learning.learner import learner_states
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.messages import State
from raylearn.rollout.task import Task


def describe_policies(resolved: ResolvedConfig) -> State:
    """With the weights and whether they `sample`, all that the policies are rebuilt from."""
    first, *others = (_describe(task, resolved) for task in resolved.plan.tasks)
    return {**first, "other_policies": others}


def _describe(task: Task, resolved: ResolvedConfig) -> State:
    env, model = task.view, task.model.to_json()
    model["settings"]["encoder_kwargs"] = resolved.stored_config["model"]["encoder_kwargs"]  # variables by their names
    return {
        "policy": task.policy,
        "agents": list(task.agents),
        "sides": {agent: side for agent, side in (task.env.roster or SOLO).sides.items() if agent in task.agents},
        "model": model,
        "info_mask_width": env.info_mask_width,
        "mask_key": env.mask_key,
        "frame_stack": env.settings.frame_stack,
        "zero_padding": env.is_atari,
        "observes_previous": env.settings.observes_previous,
    }


def policies_of(checkpoint: State) -> list[State]:
    """The checkpoint once for each policy, as if that were its only one."""
    descriptions: list[State] = [{}, *checkpoint["other_policies"]]
    each = zip(descriptions, learner_states(checkpoint))
    return [
        {**checkpoint, **own, "learner": learner, "other_policies": [], "other_learners": []} for own, learner in each
    ]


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
    if not checkpoint["agents"]:
        raise InputError(f"{key}: this run's env has only one agent")
    of_agent = [own for own in policies if str(agent) in own["agents"]]
    if found := of_agent or [own for own in policies if agent == own["policy"]]:
        return found[0]
    raise InputError(f"{key}: no policy of this run plays {agent!r}{suggest(agent, names)}")
