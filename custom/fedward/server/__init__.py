"""The round loop, and the checking and selection around it."""
