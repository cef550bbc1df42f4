"""The sections that come from playing the policy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raylearn.core import nest
from raylearn.core.logging import number
from raylearn.distilling.distiller import Distiller, obstacle_to_tree
from raylearn.distilling.inputs import Inputs
from raylearn.envs.agents.settings import RANDOM
from raylearn.envs.batch import BatchEnv
from raylearn.evaluation.scorecard import Lead, Scorecard
from raylearn.policy.description import policies_of
from raylearn.policy.scores import Scores
from raylearn.policy.scoring import Stage
from raylearn.reporting.charts import Lines, lead_chart, line_chart
from raylearn.reporting.page import Section, Table, Tone
from raylearn.reporting.verdict import Standing, range_in_words, standing_of
from raylearn.rollout.behaviours import Behaviour, Choice, Situation
from raylearn.spaces.observations import Observations

_WORST_EPISODES = 5
_MOST_TRACED_STEPS = 500
_MOST_TRACED_INPUTS = 5
_MOST_TRACED_ACTIONS = 3
_TREE_SIZES = (4, 16, 64)
_SHOWN_TREE = 16


def episodes_section(scores: Scores) -> Section:
    standing = standing_of(scores)
    if standing is None or standing.other is None:
        card = scores if standing is None else standing.own
        worst = np.argsort(card.scores, kind="stable")[:_WORST_EPISODES]
        rows = [[str(card.episodes[place].seed), number(card.scores[place])] for place in worst]
        chart, table = lead_chart(card.scores, "the policy's score"), Table(["seed", "score"], rows)
    else:
        own, other = standing.own, standing.other
        rows = [
            [
                str(own.episodes[place].seed),
                *map(number, (own.scores[place], other.scores[place], standing.leads[place])),
            ]
            for place in np.argsort(standing.leads, kind="stable")[:_WORST_EPISODES]
        ]
        chart = lead_chart(standing.leads, "the policy's lead")
        table = Table(["seed", "the policy", standing.rival, "lead"], rows)
    words = "A mean can hide bad days. The table has the worst episodes, with the seeds that they began from."
    return Section("Episode by episode", [words], [chart], [table])


class _Traced(Behaviour):
    """Notes what the first copy of an env sees and does."""

    def __init__(self, inner: Behaviour, inputs: Inputs) -> None:
        super().__init__(inner.spec)
        self._inner = inner
        self._inputs = inputs
        self.seen: list[np.ndarray] = []
        self.done: list[np.ndarray] = []

    def begin(self, envs: BatchEnv, seeds: Sequence[int]) -> None:
        self._inner.begin(envs, seeds)
        self.seen, self.done = [], []

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        return self._inner.forward(observations, states)

    def choose(self, situation: Situation, timestep: int) -> Choice:
        choice = self._inner.choose(situation, timestep)
        if situation.env_ids[0] == 0:
            self.seen.append(self._inputs.table(situation.observations)[0])
            self.done.append(np.concatenate([np.ravel(leaf[0]) for _, leaf in nest.leaves(choice.env_actions)]))
        return choice


def trace_section(stage: Stage) -> Section | None:
    """Of several agents, no one's steps would tell the story."""
    if stage.env.layout.has_agents:
        return None
    lineup = stage.lineup
    inputs = Inputs(lineup.specs[0], policies_of(stage.checkpoint)[0] | {"info_mask_width": 0})
    contestants = {"the policy": lineup.policy}
    for rival in lineup.rivals:
        contestants["random play" if rival == RANDOM else "the rule"] = lineup.rival_of_one_agent(rival)
    traces = {name: _Traced(contestant.side[0], inputs) for name, contestant in contestants.items()}  # type: ignore[arg-type]
    fixture = replace(stage.fixture, max_steps=min(stage.fixture.max_steps, _MOST_TRACED_STEPS))
    stage.play([own._replace(side=[traces[name]]) for name, own in contestants.items()], fixture, episode_count=1)
    if not all(trace.done for trace in traces.values()):
        return None

    def lines(part: str, column: int) -> Lines:
        tables = {name: np.array(getattr(trace, part), np.float64) for name, trace in traces.items()}
        return {name: (np.arange(len(table)), table[:, column]) for name, table in tables.items()}

    entries = len(traces["the policy"].done[0])
    titles = ["the action"] if entries == 1 else [f"the action's entry {place}" for place in range(entries)]
    panels = {title: lines("done", column) for column, title in enumerate(titles[:_MOST_TRACED_ACTIONS])}
    panels |= {entry.name: lines("seen", column) for column, entry in enumerate(inputs.entries[:_MOST_TRACED_INPUTS])}
    words = f"This is the episode with seed {fixture.first_seed}, for at most {_MOST_TRACED_STEPS} steps"
    if len(inputs.entries) > _MOST_TRACED_INPUTS:
        words += f", with the first {_MOST_TRACED_INPUTS} of the {len(inputs.entries):,} inputs"
    return Section("One episode over time", [f"{words}."], [line_chart(panels, "steps", "Actions and inputs")])


def variations_section(by_case: dict[str, Scores]) -> Section:
    rows: list[list[str]] = []
    tones: list[Tone] = []
    for case, scores in by_case.items():
        standing = standing_of(scores)
        row = [case, number(scores.mean)]
        if standing is not None:
            row += [number(standing.mean), range_in_words(standing.interval), standing.outcome.text]
        if scores.standard.limits:
            row.append(scores.compliance.status)
        rows.append(row)
        tones.append("bad" if loses(scores) else "")
    header = ["case", "score"]
    if standing is not None:
        header += ["lead", "95% interval", "verdict"]
    if scores.standard.limits:
        header.append("limits")
    words = "The same policy plays in a changed simulator. Cases in which it is behind or breaks a limit are red."
    return Section("When conditions change", [words], tables=[Table(header, rows, tones)])


def loses(scores: Scores) -> bool:
    standing = standing_of(scores)
    return scores.compliance.status == "broken" or (standing is not None and standing.outcome.tone == "bad")


def trees_section(stage: Stage, scores: Scores) -> Section | None:
    if obstacle_to_tree(stage):
        return None
    distiller = Distiller(stage)
    rules = {size: distiller.rule(size) for size in _TREE_SIZES}
    cards = stage.play([rule.contestant for rule in rules.values()], stage.fixture, len(scores.episodes))
    standing = standing_of(scores)
    if standing is not None and standing.outcome.tone != "good":  # then there is no lead to keep a share of
        standing = None
    header = ["leaves", "score", "against the policy", "95% interval"]
    header += ["share of the lead kept"] * (standing is not None) + ["limits"] * bool(scores.standard.limits)
    rows = [[str(rule.leaves), *_tree_figures(card, scores, standing)] for rule, card in zip(rules.values(), cards)]
    words = [
        "Decision trees were fitted to the policy, and then played the same episodes. One that scores as well "
        "describes what the policy does, and can be used in its place.",
        f"Below the table is the tree with {rules[_SHOWN_TREE].leaves} leaves, which `export --rule` writes to a file.",
    ]
    return Section("What it does", words, tables=[Table(header, rows)], code=rules[_SHOWN_TREE].source)


def _tree_figures(card: Scorecard, policy: Scorecard, standing: Standing | None) -> list[str]:
    lead = Lead(card, policy)
    figures = [number(card.mean), number(lead.mean), range_in_words(lead.interval)]
    if standing is not None:
        figures.append(f"{1 + lead.mean / standing.mean:.0%}")
    if card.standard.limits:
        figures.append(card.compliance.status)
    return figures
