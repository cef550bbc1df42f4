"""What both sides of the race share. It needs no raylearn, so the peers use it too."""

from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
MARKS = (1 / 12, 1 / 8, 1 / 6, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 5 / 6, 1)
"""The shares of the race's time at which a policy is taken."""
EPISODE_SEEDS = range(9000, 9030)
MOST_EPISODE_STEPS = 10_000
LANDER_GOAL, LANDER_STEP_SECONDS = 200, 0.02
LANDER_MARK_STEPS = 10_000
"""In the time that the workers need for about so many steps, the slow lander's policy is scored once."""


@dataclass(frozen=True)
class Track:
    env: str
    algorithm: str
    peer: str
    """The name of its recipe in race_peers.py: the one that scored best, of those that were tried."""
    lstm: int | None = None
    held_out: tuple[str, ...] = ()
    """How the env differs for scoring."""


TRACKS = {
    "LunarLander": Track("LunarLander-v3", "ppo", "sbx-ppo-zoo"),
    "Pendulum": Track("Pendulum-v1", "sac", "sbx-sac-zoo"),
    "Hopper": Track("Hopper-v5", "ppo", "sbx-ppo"),
    "HalfCheetah": Track("HalfCheetah-v5", "sac", "sbx-ppo"),
    "Breakout": Track(f"{HERE}/grids.py:breakout", "dqn", "sbx-ppo"),
    "DoorKey": Track("MiniGrid-DoorKey-5x5-v0", "ppo", "sbx-ppo-zoo"),
    "RepeatPrevious": Track("popgym:popgym-RepeatPreviousEasy-v0", "dqn", "contrib-recurrent-ppo", lstm=64),
    "Inventory": Track(
        f"{HERE}/inventory.py:Inventory", "ppo", "contrib-maskable-ppo", held_out=("env.kwargs.history=1",)
    ),
}
