"""Asks a language model's server, with prices, budgets, a limit on concurrent requests and a cache."""
