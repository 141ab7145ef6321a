"""Runs Gymnasium and PettingZoo environments as Trialyard environments."""
