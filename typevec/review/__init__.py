"""What a person needs to check links: the queue, its decisions file, and a look at entities."""
