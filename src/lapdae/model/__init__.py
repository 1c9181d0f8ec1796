"""Preprocessing and networks as one object, and its file."""
