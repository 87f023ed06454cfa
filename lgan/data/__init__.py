"""DataModules, and the distributions and simulators behind them."""
