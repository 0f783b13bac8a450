"""Mentions -> candidates -> scores -> links."""
