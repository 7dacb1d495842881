"""From observations to actions: states, predictors, exploration, units and the stock."""
