"""Scores on labelled data, and masks learnt from it."""
