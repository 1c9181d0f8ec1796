"""`reproduce`: the figures and tables of both papers, made from the same jobs that users run."""
