"""From a user's job to its Workload and back: one mechanism for every kind that is described."""
