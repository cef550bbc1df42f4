"""MinAtar's games as their paper has them: all 6 actions, sticky one time in ten. Needs `pip install minatar`."""

from minatar.gym import BaseEnv


def breakout():
    return BaseEnv("breakout")


def freeway():
    return BaseEnv("freeway")
