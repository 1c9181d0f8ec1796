"""Commands, progress and tables: the only place that prints."""
