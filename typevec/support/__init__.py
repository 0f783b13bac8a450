"""Plumbing that knows nothing about entities."""
