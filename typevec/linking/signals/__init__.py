"""What speaks for or against each pair. To add a signal, add a column to a group, and fit again."""
