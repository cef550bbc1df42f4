"""Names and values beyond ASCII."""

import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

from raylearn.__main__ import main
from tests.helpers import python, tried


def test_a_dry_run_shows_a_chinese_value_and_the_start_of_a_long_one(capsys):
    words = ["train", "--env", "tests.case_envs:Sign", "--dry-run"]
    assert main([*words, f"env.kwargs.site={'上海浦东仓库' * 5}"]) == 0
    assert f'{{"site": "{"上海浦东仓库" * 5}"}}' in capsys.readouterr().out
    assert main([*words, f"output={'long' * 50}"]) == 0
    assert f'"{"long" * 24}lon ...' in capsys.readouterr().out


def test_a_dry_run_escapes_what_an_ascii_locale_cannot_show(tmp_path):
    text = f"env: {{id: 'tests.case_envs:Sign', kwargs: {{site: 上海, dock: null, note: {'long ' * 50}}}}}"
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = python("-m", "raylearn.train", "mine.yaml", "env.kwargs.dock=浦东", "--dry-run", cwd=tmp_path, **locale)
    assert done.returncode == 0, done.stderr
    assert '"site": "\\u4e0a\\u6d77", "dock": "\\u6d66\\u4e1c"' in done.stdout


@pytest.mark.parametrize("stem", ["CO₂", "m²", "½", "机器人"])
def test_a_policy_takes_any_agents_name(stem):
    class Named(ParallelEnv):
        def __init__(self):
            self.possible_agents = [f"{stem}_0", f"{stem}_1"]

        def observation_space(self, agent):
            return spaces.Discrete(2)

        action_space = observation_space

        def reset(self, seed=None, options=None):
            self.agents = list(self.possible_agents)
            return dict.fromkeys(self.agents, 0), {}

        def step(self, actions):
            ended, self.agents = self.agents, []
            return *(dict.fromkeys(ended, value) for value in (0, 1.0, True, False)), {}

    assert list(tried(Named, "stop.steps=1000").config.agents.policies) == [stem]
