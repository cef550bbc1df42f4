"""Prints a pin at the lower bound of each package that a user may install, for `make test-lowest`.

A resolver that only prefers low versions takes a higher one wherever another package's newest release asks for it.
"""

import re
import tomllib
from pathlib import Path


def pins() -> list[str]:
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    requirements = list(project["dependencies"])
    for extra, own in project["optional-dependencies"].items():
        if extra != "dev":
            requirements += own
    found = []
    for requirement in requirements:
        if bound := re.fullmatch(r"(?P<name>[^>]+)>=(?P<version>[\d.]+)(,<[\d.]+)?(?P<marker>;.*)?", requirement):
            found.append(f"{bound['name']}=={bound['version']}{bound['marker'] or ''}")
        elif not requirement.startswith("gymnasium["):  # whose own extras have their bounds from Gymnasium
            raise SystemExit(f"pyproject.toml gives no lower bound for {requirement}")
    return found


if __name__ == "__main__":
    print("\n".join(pins()))
