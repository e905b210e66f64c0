"""Pain detection from faces."""
