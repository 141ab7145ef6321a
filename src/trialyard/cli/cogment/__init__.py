"""The commands of `trialyard cogment`, which stands in for the `cogment` program."""
