"""The in-process engine: the same loop and the same sites, with calls in place of a network."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from fedward.core.job import Job
from fedward.report.run_folder import RunFolder
from fedward.server.history import History
from fedward.server.inbox import Inbox
from fedward.server.loop import RoundLoop
from fedward.site.home import Home
from fedward.site.settings import FILE_NAME, SiteSettings, write_site_settings
from fedward.site.site import Site


class LocalFederation:
    """Sites take turns, each with all the cores. A site's deadline starts with its turn."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.sites = {site.name: site for site in sites}

    def site_names(self) -> list[str]:
        return sorted(self.sites)

    def ask(self, inbox: Inbox) -> None:
        for name, request in inbox.requests.items():
            inbox.accept(name, self.sites[name].answer(request))
        inbox.close()


def run_in_process(job: Job, settings: SiteSettings, out: Path, backbone_weights: Path | None = None) -> History:
    with TemporaryDirectory(prefix="fedward-") as temporary:
        file = Path(temporary) / FILE_NAME
        write_site_settings(file, settings)
        sites = [
            Site(name, Home(file, file.with_name(str(index)), simulated=True), job.name)
            for index, name in enumerate(settings.sites)
        ]
        return RoundLoop(job, LocalFederation(sites), RunFolder(out), backbone_weights).run()
