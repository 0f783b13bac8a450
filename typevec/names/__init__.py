"""The one analysis of a name, for the index, for marked mentions and for plain text."""
