"""Runs over whole inputs: streamed, or as shards that resume, on any number of workers."""
