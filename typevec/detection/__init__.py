"""Finds the names in plain text."""
