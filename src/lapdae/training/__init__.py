"""The one loop, the hardware it runs on, and its randomness."""
