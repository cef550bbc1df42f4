"""MinAtar's games as their paper has them: all 6 actions, sticky one time in ten. Needs `pip install minatar`."""


def game(name):
    from minatar.gym import BaseEnv

    return BaseEnv(name)


def breakout():
    return game("breakout")


def freeway():
    return game("freeway")
