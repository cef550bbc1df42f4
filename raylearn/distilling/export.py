"""Writing a run's policy as a readable rule, and saying what that costs."""

from pathlib import Path

from raylearn.core.logging import number
from raylearn.distilling.distiller import Distiller
from raylearn.evaluation.intervals import interval_in_words
from raylearn.evaluation.scorecard import Lead
from raylearn.policy.scoring import Stage
from raylearn.process.machine import keeping_directory
from raylearn.store.run_folder import RunFolder
from raylearn.store.tensor_file import require_writable, write_atomically


@keeping_directory()
def export_rule(run: str, file: Path, leaves: int, checkpoint: str = "best", sample: bool | None = None) -> list[str]:
    """Returns the lines to print."""
    require_writable(file)
    target = file.absolute()
    stage = Stage(RunFolder.existing(run), checkpoint=checkpoint, sample=sample)
    readable = Distiller(stage).rule(leaves)
    write_atomically(target, readable.source.encode())
    tree, policy = stage.play([readable.contestant, stage.lineup.policy], stage.fixture, stage.usual_episodes)
    lead = Lead(tree, policy)
    lines = [
        f"wrote {file}, a tree with {readable.leaves} leaves",
        f"On {len(tree.episodes):,} episodes it scores {number(tree.mean)}, and the policy {number(policy.mean)}."
        f" The difference is {number(lead.mean)}{interval_in_words(lead.interval)}.",
    ]
    if policy.were_identical:
        lines.append("The episodes were identical, whatever their seeds, so that is a single case.")
    if lead.mean < 0 and (lead.interval is None or lead.interval[1] < 0):
        lines.append("A larger tree may come closer; see --leaves.")
    if tree.standard.limits:
        lines.append("; ".join([f"Its limits are {tree.compliance.status}", *tree.compliance.breaches]) + ".")
    return lines
