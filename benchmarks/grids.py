"""MinAtar's Breakout as its paper has it: all 6 actions, sticky one time in ten. Needs `pip install minatar`."""


def breakout():
    from minatar.gym import BaseEnv

    return BaseEnv("breakout")
