"""Architecture search: its strategies, the engine that runs them, its results, and the tasks that train candidates."""
