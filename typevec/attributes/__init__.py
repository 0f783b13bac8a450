"""Entities' attributes as evidence. It knows of no index, and sees only columns of values."""
