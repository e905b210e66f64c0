"""A provisioned federation on loopback under kills, a slow link and many sites. Arguments choose among the trials."""

import asyncio
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from fedward.core.job import Job
from fedward.flare.kit import poc
from fedward.flare.kit.provisioning import provision
from fedward.flare.kit.submitting import submit
from fedward.server.history import History
from fedward.tasks import parse_job
from fedward.tasks.synthetic import write_sites

CARANET_MEGABYTES = 178
LINK_BYTES_A_SECOND = 20e6 / 8
CARANET = {"task": "polyp", "model": "caranet", "pretrained": False, "image_size": 32, "scales": [1], "rounds": 2}


@contextmanager
def federation(count: int, through: Callable[[int], int] | None = None) -> Iterator[Path]:
    """`through` puts a proxy before the server's port, and returns the proxy's."""
    with TemporaryDirectory() as temporary:
        folder, port, rng = Path(temporary), poc.free_port(), np.random.default_rng(0)
        table = folder / "table.npz"
        np.savez(table, patient=np.arange(900) // 30, label=np.arange(900) % 2, features=rng.normal(size=(900, 53)))
        images = write_sites("polyp", folder / "polyp", 1, patients=3)["site-1"]
        data = {"seizure": str(table), "polyp": str(images)}
        settings = {"fedward": {"data": data, "threads": 1, "policy": {"allow_without_privacy": True}}}
        sites = [f"site-{number + 1}" for number in range(count)]
        provision(poc.project(port, dict.fromkeys(sites, settings)), folder / "kits")
        for site in sites if through else ():
            config = folder / "kits" / site / "startup" / "fed_client.json"
            config.write_text(config.read_text().replace(f":{port}", f":{through(port)}"))
        try:
            poc.start_all(folder, sites)
            yield folder
        finally:
            poc.down(folder)


def run(folder: Path, job: Job, meanwhile: Callable[[], object] = lambda: None) -> History:
    with ThreadPoolExecutor(1) as pool:
        finishing = pool.submit(submit, job, None, folder / "kits" / poc.LEAD, folder / job.run_name)
        while not finishing.done():
            meanwhile()
            time.sleep(0.05)
        return finishing.result()


def rounds_at(folder: Path, site: str, job: Job) -> int:
    """How far the site has got, by its own audit log."""
    log = folder / "kits" / site / "fedward" / "audit.jsonl"
    last = json.loads(log.read_text().splitlines()[-1]) if log.exists() and log.stat().st_size else {"run": ""}
    return last["round"] if last["run"].startswith(job.run_name) else 0


def kill_trial(folder: Path, run_name: str, victim: str, whole: bool, rounds: int) -> None:
    job, killed_after = parse_job({"task": "seizure", "strategy": "fedyogi", "rounds": rounds, "run": run_name}), []

    def kill() -> None:
        if not killed_after and (done := rounds_at(folder, "site-1", job)) >= 10:
            killed_after.append(done)
            parent = poc.running(folder, victim)
            for process in parent.children(recursive=True) + [parent] * whole:
                process.kill()
            if whole:
                time.sleep(5)
                poc.start(folder, victim)

    started, history = time.monotonic(), run(folder, job, kill)
    short = [record.round for record in history.rounds if len(record.sites) < 3]
    print(
        f"{run_name}: killed as site-1 finished round {killed_after[0]}; {history.status} with {len(history.rounds)} "
        f"rounds in {time.monotonic() - started:.0f} s; resumed after {history.resumed_after}; "
        f"rounds without a site: {len(short)}; the last round had {len(history.rounds[-1].sites)} sites",
        flush=True,
    )


def kills() -> None:
    with federation(3) as folder:
        kill_trial(folder, "job-process", "site-2", False, 40)
        kill_trial(folder, "whole-site", "site-2", True, 300)
        kill_trial(folder, "server", poc.SERVER, True, 40)


def throttled(target: int) -> int:
    async def relay(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while data := await source.read(2**16):
                sink.write(data)
                await asyncio.gather(sink.drain(), asyncio.sleep(len(data) / LINK_BYTES_A_SECOND))
        sink.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            answers, requests = await asyncio.open_connection("localhost", target)
            await asyncio.gather(relay(reader, requests), relay(answers, writer))
        writer.close()

    async def serve() -> None:
        await (await asyncio.start_server(connect, "localhost", port)).serve_forever()

    port = poc.free_port()
    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    return port


def link() -> None:
    with federation(1, throttled) as folder:
        history = run(folder, parse_job(CARANET))
    seconds = [round(record.seconds) for record in history.rounds]
    print(f"CaraNet at 20 Mbit/s: {history.status}; rounds took {seconds} s; resumed after {history.resumed_after}")


def server_megabytes(folder: Path, job: Job) -> list[tuple[int, float]]:
    """The server's and its job's resident memory, by round, 20 times a second."""
    server, readings = poc.running(folder, poc.SERVER), []

    def read() -> None:
        with suppress(psutil.Error, ValueError):
            total = sum(process.memory_info().rss for process in (server, *server.children(recursive=True)))
            readings.append((rounds_at(folder, "site-1", job), total / 1e6))

    if run(folder, job, read).resumed_after:
        raise RuntimeError("The run was interrupted")
    return readings


def flat() -> None:
    with federation(3) as folder:
        readings = server_megabytes(folder, parse_job({"task": "seizure", "rounds": 200, "run": "small"}))
    early, late = (np.median([own for number, own in readings if low <= number < low + 20]) for low in (20, 180))
    print(f"Server memory with a small model: {early:.0f} MB in rounds 20–39, {late:.0f} MB in rounds 180–199")


def peak() -> None:
    """Idle is the server's peak while it runs the same job with a backbone of next to no size."""
    with federation(1) as folder:
        idle = max(own for _, own in server_megabytes(folder, parse_job(CARANET | {"backbone": "test_resnet"})))
    with federation(8) as folder:
        most = max(own for _, own in server_megabytes(folder, parse_job(CARANET | {"rounds": 3})))
    more = (most - idle) / CARANET_MEGABYTES
    print(f"8 sites of CaraNet: idle {idle:.0f} MB, peak {most:.0f} MB, {more:.1f} models more")


if __name__ == "__main__":
    if os.environ.get("VERBOSE"):
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    for name in sys.argv[1:] or ("kills", "link", "flat", "peak"):
        {"kills": kills, "link": link, "flat": flat, "peak": peak}[name]()
