"""Cogment's protocol and services, with which applications that were written for Cogment run on Trialyard."""
