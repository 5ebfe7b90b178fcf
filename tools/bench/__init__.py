"""The benchmark: tierfs and its peers, measured in one run against the project's targets."""
