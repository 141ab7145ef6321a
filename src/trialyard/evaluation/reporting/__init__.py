"""Turns an evaluation's results into its report."""
