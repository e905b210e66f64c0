"""Putting a trained model to work: predicting, adapting and exporting."""
