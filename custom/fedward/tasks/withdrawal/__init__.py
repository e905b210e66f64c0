"""Withdrawal of consent: finding a site's list, and keeping its patients out of the data and the cache."""
