"""What users run: train, fit, predict and evaluate, and the run directory behind them."""
