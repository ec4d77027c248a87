"""The networks and the policy of a team."""
