"""Write a run's policy as an ONNX file, with its preprocessing inside."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from raylearn._command import add_sampling_arguments, exit_status, make_parser
from raylearn.process.garbage import importing

_EXAMPLES = """
  python -m raylearn.export runs/mine --onnx policy.onnx"""


@importing()  # most of an export is PyTorch importing its exporter, piece by piece
def _export(arguments: argparse.Namespace) -> None:
    from raylearn.core.logging import show_messages
    from raylearn.policy.onnx_export import export_onnx

    show_messages()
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
    parser.add_argument("--onnx", type=Path, required=True, metavar="FILE", help="the file to write")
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
