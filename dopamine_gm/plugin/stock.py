"""Dopamine's own configurables, as they are before registration wraps them."""

from dopamine.discrete_domains import run_experiment

STOCK_CREATE_AGENT = run_experiment.create_agent
STOCK_CREATE_RUNNER = run_experiment.create_runner
STOCK_LOAD_GIN_CONFIGS = run_experiment.load_gin_configs
STOCK_RUNNER = run_experiment.Runner
