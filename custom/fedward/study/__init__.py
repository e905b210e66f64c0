"""Federations in one process."""
