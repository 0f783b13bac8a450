"""typevec inside other libraries."""
