"""The HTTP server, its explorer page, and the reconciliation API."""
