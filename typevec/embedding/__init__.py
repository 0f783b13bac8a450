"""The encoder, which joins a model's graphs to the runtime."""
