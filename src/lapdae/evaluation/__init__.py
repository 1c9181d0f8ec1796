"""Probes, neighbours and the choice of labelled items."""
