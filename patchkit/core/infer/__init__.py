"""Working out the rules that make a team's tree from upstream."""
