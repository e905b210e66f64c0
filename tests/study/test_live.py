"""A study at live sites, some of which are away."""

import pytest

from fedward.core.errors import RunFailed, UserError
from fedward.report.run_folder import RunFolder
from fedward.report.study_page import study_caveats
from fedward.server.attendance import NOT_CONNECTED, Membership
from fedward.server.loop import RoundLoop
from fedward.study.engine import LocalFederation
from fedward.study.outcomes import verdict_on
from fedward.study.spec import read_spec
from fedward.study.study import Live, Study, claiming
from hospitals import hospital

SPEC = {"task": "seizure", "arms": ["federated"], "settings": {"rounds": 1}, "grid": {"lr": [0.01, 0.02]}}


def study(folder, connected, runs, leaves_after=None):
    """At a federation of a, b and c. Site b leaves once `runs` has `leaves_after` entries."""

    def submit(job, weights, out):
        present = [name for name in connected if name != "b" or len(runs) != leaves_after]
        sites = LocalFederation([hospital(folder / name, name=name) for name in present])
        history = RoundLoop(job, sites, RunFolder(out), None, membership=Membership("abc")).run()
        runs.append(sorted(history.samples))
        return history

    live = Live(list(connected), dict.fromkeys(sorted(set("abc") - set(connected)), NOT_CONNECTED), submit)
    with claiming(folder / "study"):
        planned = Study(*read_spec(SPEC, False, {}), folder / "study", None, 1, live)
        return planned.run(lambda job, out: out.mkdir())


def test_a_study_stops_while_a_site_is_away_and_resumes_with_the_sites_that_it_began_with(tmp_path):
    runs = []
    with pytest.raises(RunFailed, match="b: it is not connected"):
        study(tmp_path, "ab", runs, leaves_after=1)
    findings = study(tmp_path, "abc", runs)
    assert (runs, [cell.status for cell in findings.cells]) == ([["a", "b"]] * 2, ["completed"] * 2)
    assert "c took no part: it was not connected when the study began." in study_caveats(findings)


def test_a_study_does_not_begin_at_one_site_because_the_others_are_away(tmp_path):
    with pytest.raises(UserError, match="Only a is connected, and not b, c"):
        study(tmp_path, "a", [])


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (RunFailed("a: the server's disk is full."), None),
        (RunFailed("a: its update is not finite in w. b: it ran out of memory [memory]."), None),
        (RunFailed("a: its update is not finite in w."), "diverged"),
        (RunFailed("a: it cannot run this job's settings [job]."), "failed"),
        (UserError("No site has preictal training data."), "failed"),
    ],
)
def test_only_a_fault_of_the_cells_own_is_recorded_for_good(error, verdict):
    assert verdict_on(error) == verdict
