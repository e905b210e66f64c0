import cv2
import numpy as np
import pytest

from faces import EYES, SIZE, likeness, portrait
from fedward.tasks.pain.clips import read_grey
from fedward.tasks.pain.detector import Tracker, find_face
from fedward.tasks.pain.framing import framed
from helpers import read_data


@pytest.mark.parametrize("eyes", [EYES, (200 + 300j, 420 + 340j), (150 + 90j, 190 + 60j)])
def test_a_face_is_framed_alike_at_any_size_place_tilt_and_light(eyes):
    expected = framed(portrait(), EYES, 64)
    dim = portrait(eyes=eyes, size=(700, 800)) // 2 + 20
    assert np.abs(framed(dim, eyes, 64).astype(int) - expected).mean() < 5


def test_landmarks_the_detector_and_openface_agree(pain_sites):
    means = [
        np.concatenate([r.pixels()[r.labels == 0] for r in read_data("pain", path, image_size=48).records]).mean(0)
        for path in pain_sites.values()
    ]
    assert min(likeness(means[0], other) for other in means[1:]) > 0.75


@pytest.mark.parametrize("eyes", [EYES, (80 + 90j, 118 + 68j), (150 + 100j, 162 + 100j)])
def test_upright_tilted_and_small_faces_are_found(eyes):
    found = find_face(portrait(eyes=eyes))
    assert not found.several
    assert np.abs(np.subtract(found.eyes, eyes)).max() < 0.3 * abs(eyes[1] - eyes[0])


@pytest.mark.parametrize(("distance", "kept"), [(44, False), (20, True)])
def test_a_second_face_is_reported_and_only_a_clearly_smaller_one_ignored(distance, kept):
    other = portrait(eyes=(60 + 80j, 60 + distance + 80j))
    found = find_face(np.hstack([portrait()[:, :180], other[:, :140]]))
    assert found.several
    assert (found.eyes is not None) == kept
    assert not kept or abs(found.eyes[0] - EYES[0]) < 10


def test_the_tracker_follows_a_face_and_notices_when_it_leaves():
    tracker = Tracker()
    for step in range(30):
        eyes = tuple(eye + 1.5 * step for eye in EYES)
        assert abs(tracker.find(portrait(eyes=eyes)).eyes[0] - eyes[0]) < 10
    assert tracker.find(np.full(SIZE[::-1], 90, np.uint8)).eyes is None


def test_every_real_photograph_gives_one_face_and_tilted_ones_mostly_do(real_data):
    facts = read_data("pain", real_data / "faces" / "london").describe()
    assert (facts["patients"], facts["classes"]) == (102, {"no pain": 102, "pain": 102})
    turn = cv2.getRotationMatrix2D((160, 160), 30, 1)
    photographs = sorted((real_data / "faces/london/images").iterdir())[:50]
    tilted = [
        cv2.warpAffine(read_grey(path), turn, (320, 320), borderMode=cv2.BORDER_REPLICATE) for path in photographs
    ]
    assert sum(find_face(grey).eyes is not None for grey in tilted) >= 45
