"""The classes that this job runs. With this folder, the simulator needs no allow list for them."""

from fedward.flare.controller import FedwardController
from fedward.flare.executor import FedwardExecutor

__all__ = ["FedwardController", "FedwardExecutor"]
