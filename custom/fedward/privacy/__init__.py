"""Differential privacy: mechanisms, accounting, and a site's ledger and policy."""
