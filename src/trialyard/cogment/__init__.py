"""Links that let applications written for Cogment use the same state machine."""
