"""Fixed players of games: as opponents, as part of an environment, and in OpenSpiel. Internal."""
