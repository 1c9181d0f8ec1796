"""Finding, decoding, scaling and batching items."""
