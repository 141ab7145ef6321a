"""Generated from protos/trialyard/v1 by scripts/generate.py."""
