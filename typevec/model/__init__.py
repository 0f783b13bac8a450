"""The model folder, its type names, and the masks and rules that change its vectors."""
