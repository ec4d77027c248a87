"""Tasks for several members that cooperate, each seen as one environment."""
