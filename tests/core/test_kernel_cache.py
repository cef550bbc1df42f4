"""An upgrade never runs old kernels."""

import shutil

from tests.helpers import ROOT, python

FILES = {
    "constants": "FACTOR = 2\n",
    "inner": "from raylearn.core.jit import compile_loop\nfrom raylearn.constants import FACTOR\n"
    "@compile_loop\ndef scaled(x):\n    return FACTOR * x\n",
    "outer": "from raylearn.core.jit import compile_loop\nfrom raylearn import inner\nscaled = inner.scaled\n"
    "@compile_loop\ndef shifted(x):\n    return scaled(x) + 1\n",
    "__init__": "",
}
PROGRAM = "from raylearn.outer import shifted; print(shifted(10), sum(shifted.stats.cache_hits.values()))"


def test_the_cache_follows_every_source_and_may_be_damaged(tmp_path):
    package = tmp_path / "raylearn"
    (package / "core").mkdir(parents=True)
    for name in ("jit", "kernel_cache"):
        shutil.copy(ROOT / f"raylearn/core/{name}.py", package / "core")
    for name, text in FILES.items():
        (package / f"{name}.py").write_text(text)

    def result_and_hits():
        done = python(
            "-B", "-c", PROGRAM, cwd=tmp_path, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=str(tmp_path / "cache")
        )
        return done.stdout.split() or done.stderr

    assert [result_and_hits() for _ in range(2)] == [["21", "0"], ["21", "1"]]
    (package / "constants.py").write_text("FACTOR = 3\n")
    assert result_and_hits() == ["31", "0"]
    empty, unwritable = tmp_path.rglob("*.nbc")
    empty.write_bytes(b"")
    unwritable.unlink()
    unwritable.mkdir()
    assert result_and_hits() == ["31", "0"]
