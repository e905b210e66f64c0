"""Polyp segmentation in colonoscopy images."""
