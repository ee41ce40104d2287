"""The search space of a model: its plans, what each cut saves, and which cuts meet the limits."""
