"""Text -> tokens -> batches -> session -> probabilities."""
