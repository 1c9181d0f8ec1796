"""What is minimised: modules that map a batch to a dict of losses."""
