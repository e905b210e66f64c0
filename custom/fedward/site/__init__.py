"""What runs in a hospital: settings, splits, training, scoring, and the one exit."""
