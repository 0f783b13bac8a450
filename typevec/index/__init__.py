"""A knowledge base on disk: entities' text, sparse vectors, FAISS candidates and names."""
