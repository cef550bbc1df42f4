"""An exploration strategy of your own. It works in NumPy, PyTorch and TensorFlow.

python -m raylearn.train --env CartPole-v1 exploration.type=examples.own_strategy:SampleSometimes
"""

from raylearn.exploration import Exploration, Scheduled


class SampleSometimes(Exploration):
    """Takes the best action, except that a share of the actions is sampled from the distribution."""

    class Settings(Exploration.Settings):
        share: Scheduled = 0.2

    def setup(self):
        self.require(self.is_discrete, "discrete actions")

    def explore(self, distribution, timestep):
        ops, share, best = self.ops, self.value(self.settings.share, timestep), distribution.mode()
        samples = self.random.uniform(distribution.zeros()) < share
        actions = distribution.select(samples, distribution.sample(self.random), best)
        is_best = ops.to_float(distribution.same(actions, best))
        return actions, ops.log(share * ops.exp(distribution.log_prob(actions)) + (1 - share) * is_best)

    def metrics(self, timestep):
        return {"sampled_share": self.settings.share(timestep)}
