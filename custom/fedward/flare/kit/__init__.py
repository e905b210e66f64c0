"""Kits for a real federation: making them, checking them, and submitting through them."""
