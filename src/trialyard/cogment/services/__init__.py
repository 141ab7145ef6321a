"""Stands in for Cogment's other services: its directory, model registry, datastore and launcher."""
