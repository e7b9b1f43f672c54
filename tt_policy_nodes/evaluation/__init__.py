"""Open-loop evaluation: a policy's actions against those of a dataset, beside baselines. `run.evaluate` does it."""
