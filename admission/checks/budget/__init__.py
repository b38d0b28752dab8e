"""GPU time: metering it for every tenant, and holding it within budgets."""
