"""Seizure prediction from scalp EEG."""
