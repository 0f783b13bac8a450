"""Training data from Wikipedia, type vocabularies, and training itself."""
