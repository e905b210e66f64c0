"""FOLDER: run its work under Flower's `start_server`, its fastest mode. FOLDER SITE PORT: be one of its clients."""

import socket
import subprocess
import sys
from pathlib import Path

import flwr
import torch
from plain import Client, read_work


class FlowerClient(flwr.client.NumPyClient):
    def __init__(self, own: Client) -> None:
        self.own = own

    def get_parameters(self, config: dict) -> list:
        return [tensor.numpy() for tensor in self.own.model.state_dict().values()]

    def fit(self, parameters: list, config: dict) -> tuple:
        self.own.model.load_state_dict(
            dict(zip(self.own.model.state_dict(), map(torch.tensor, parameters), strict=True))
        )
        self.own.run_round()
        return self.get_parameters({}), self.own.samples, {}


def serve(folder: Path) -> None:
    work = read_work(folder)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    clients = [subprocess.Popen([sys.executable, __file__, folder, site, str(port)]) for site in work["sites"]]
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0, min_fit_clients=len(clients), min_available_clients=len(clients)
    )
    config = flwr.server.ServerConfig(num_rounds=work["job"]["rounds"] + 1)
    try:
        flwr.server.start_server(server_address=f"127.0.0.1:{port}", config=config, strategy=strategy)
    finally:
        for client in clients:
            client.kill()


if __name__ == "__main__":
    if len(sys.argv) == 2:
        serve(Path(sys.argv[1]))
    else:
        own = FlowerClient(Client(Path(sys.argv[1]), sys.argv[2])).to_client()
        flwr.client.start_client(server_address=f"127.0.0.1:{sys.argv[3]}", client=own, insecure=True)
