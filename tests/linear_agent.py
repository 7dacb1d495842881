"""An agent from outside the package: linear Q-learning in NumPy, with nothing to compile."""

import gin
import numpy as np

from dopamine_gm.agents import Actor, Agent, AgentInfo, register_agent
from dopamine_gm.distributions import Particles


@gin.configurable
class LinearAgent(Agent):
    def __init__(self, request, gamma=0.9, learning_rate=0.1, epsilon=0.5):
        task = request.task
        self.gamma, self.learning_rate, self.epsilon = gamma, learning_rate, epsilon
        self.actor = Actor(task.observation_shape, task.observation_dtype, 1, request.num_actions)
        shape = (*task.observation_shape, request.num_actions)
        self.weights = np.random.default_rng(request.seed).normal(0, 0.01, shape)
        self.errors = np.zeros(shape)

    @property
    def info(self):
        return AgentInfo(head_size=1, gamma=self.gamma)

    def returns(self, states):
        return Particles(self.values(states)[..., None])

    def values(self, states):
        return states[..., 0] @ self.weights

    def act(self, observations, starts):
        self.actor.see(observations, starts)
        epsilon = 0 if self.eval_mode else self.epsilon
        self.actions = self.actor.choose(lambda states: self.values(states).argmax(1), epsilon)
        return self.actions

    def observe(self, outcomes):
        steps = zip(self.actor.observations, self.actions, *outcomes, strict=True)
        for seen, action, reward, following, _, terminal in () if self.eval_mode else steps:
            target = reward + self.gamma * (following @ self.weights).max() * (not terminal)
            self.errors[:, action] += seen * (target - seen @ self.weights[:, action])

    def learn(self):
        self.weights += self.learning_rate * np.clip(self.errors, -1, 1)
        self.errors.fill(0)

    def reseed(self, seed):
        self.actor.reseed(seed)

    def state(self):
        return {"online/weights": self.weights.copy(), "errors": self.errors.copy()}

    def restore(self, read, weights_only=False):
        read("online/weights", out=self.weights)
        if not weights_only:
            read("errors", out=self.errors)

    def state_in_phase(self):
        return self.actor.state()

    def restore_in_phase(self, read):
        self.actor.restore(read)


register_agent("linear", "Linear Q", LinearAgent)
