import gc
import weakref

import pytest

from fedward.flare import sweeper


class Message:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def no_automatic_collection():
    gc.disable()
    yield
    gc.unfreeze()
    gc.enable()


def test_a_message_in_a_cycle_is_freed_by_the_next_sweep_that_is_due(monkeypatch):
    broom = sweeper.Sweeper()
    broom.sweep()
    left = weakref.ref(Message())
    monkeypatch.setattr(sweeper, "_SECONDS_BETWEEN_SWEEPS", 3600)
    broom.sweep()
    assert left() is not None
    monkeypatch.setattr(sweeper, "_SECONDS_BETWEEN_SWEEPS", 0)
    broom.sweep()
    assert left() is None
