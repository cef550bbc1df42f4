"""Write a run's policy as an ONNX file with its preprocessing inside, or as a small rule in Python."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from raylearn._command import add_sampling_arguments, at_least, exit_status, make_parser
from raylearn.core.errors import InputError
from raylearn.process.garbage import importing

_USUAL_LEAVES = 16
_EXAMPLES = """
  python -m raylearn.export runs/mine --onnx policy.onnx
  python -m raylearn.export runs/mine --rule rule.py --leaves 8"""


def _export(arguments: argparse.Namespace) -> None:
    from raylearn.core.logging import show_messages

    show_messages()
    if arguments.onnx:
        if arguments.leaves:
            raise InputError("--leaves is for --rule")
        _export_onnx(arguments)
        return
    if arguments.agent or arguments.bool_mask:
        raise InputError("--agent and --bool-mask are for --onnx")
    from raylearn.distilling.export import export_rule

    leaves = arguments.leaves or _USUAL_LEAVES
    print("\n".join(export_rule(arguments.run, arguments.rule, leaves, arguments.checkpoint, arguments.sample)))


@importing()  # most of an export is PyTorch importing its exporter, piece by piece
def _export_onnx(arguments: argparse.Namespace) -> None:
    from raylearn.policy.onnx_export import export_onnx

    inputs, outputs, samples_actions = export_onnx(
        arguments.run,
        arguments.onnx,
        checkpoint=arguments.checkpoint,
        bool_mask=arguments.bool_mask,
        sample=arguments.sample,
        agent=arguments.agent,
    )
    line = f"wrote {arguments.onnx}"
    if samples_actions:
        line += ", which samples its actions; --greedy makes one that does not"
    print(line)
    for role, tensors in (("input", inputs), ("output", outputs)):
        for name, kind in tensors.items():
            print(f"{role} {name}: {kind}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser("export", __doc__, _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help="a run folder")
    kinds = parser.add_mutually_exclusive_group(required=True)
    kinds.add_argument("--onnx", type=Path, metavar="FILE", help="write the network")
    kinds.add_argument("--rule", type=Path, metavar="FILE.py", help="write a decision tree that imitates it")
    parser.add_argument("--leaves", type=at_least(2), metavar="N", help=f"the tree's most leaves ({_USUAL_LEAVES})")
    parser.add_argument("--checkpoint", default="best", metavar="NAME", help="best (default), latest, or a name")
    parser.add_argument(
        "--agent", metavar="NAME", help="an agent or a policy, if the run has several policies or sides"
    )
    parser.add_argument("--bool-mask", action="store_true", help="take the action mask as booleans")
    add_sampling_arguments(parser)
    arguments = parser.parse_args(argv)
    return exit_status(lambda: _export(arguments))


if __name__ == "__main__":
    sys.exit(main())
