"""Averaging and server optimizers: pure functions over explicit state."""
