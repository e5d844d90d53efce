"""Taking single commits of upstream, as `git cherry-pick` does."""
