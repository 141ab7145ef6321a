"""Says which agent is better, and how sure that is."""
