"""Drawn faces for tests."""

import numpy as np

from fedward.tasks.pain.drawing import draw_face, photograph, random_looks

SIZE = (320, 200)
EYES = (80 + 80j, 124 + 80j)


def portrait(seed=0, grimace=0, eyes=EYES, size=SIZE):
    rng = np.random.default_rng(seed)
    return photograph(draw_face(random_looks(rng), grimace), eyes, size, rng)


def likeness(left, right):
    return np.corrcoef(left.ravel(), right.ravel())[0, 1]
