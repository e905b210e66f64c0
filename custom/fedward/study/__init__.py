"""Federations in one process, and studies made of them."""
