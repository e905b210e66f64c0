"""Every output names who was absent, and one site alone must be asked for."""

import pytest

from fedward import api
from fedward.core.errors import RunFailed
from fedward.core.model_file import read_card
from fedward.report.text import caveats
from fedward.server.attendance import Membership
from fedward.tasks import get_task
from fedward.use.card import model_card
from helpers import read_metrics, table_job, write_table
from hospitals import BUDGET, OPEN, federate, hospital


def run(folder, connected, members, refusals=None, policies=None, **changes):
    sites = [hospital(folder / name, (policies or {}).get(name, OPEN), name=name) for name in connected]
    return federate(table_job(**changes), sites, folder / "run", membership=Membership(members, refusals or {}))


@pytest.mark.parametrize("members", ["ab", ""])
def test_one_site_alone_must_be_asked_for(members, tmp_path):
    with pytest.raises(RunFailed, match=r"Only a can take part.*--set 'sites=\[a\]'") as failure:
        run(tmp_path, "a", members)
    assert ("b: it is not connected" in str(failure.value)) == bool(members)
    assert not failure.value.resumable
    assert not (tmp_path / "a" / "state").exists()


@pytest.mark.parametrize(
    ("members", "changes", "absent"), [("ab", {"sites": ["a"]}, []), ("ab", {"quorum": 1}, ["b"]), ("a", {}, [])]
)
def test_one_site_alone_can_be_asked_for(members, changes, absent, tmp_path):
    history = run(tmp_path, "a", members, **changes)
    assert (history.status, list(history.absent)) == ("completed", absent)


def test_a_site_that_could_not_be_given_the_job_stops_it_like_any_refusal(tmp_path):
    with pytest.raises(RunFailed, match=r"2 of 3 sites are ready.* c: it does not accept bundled code"):
        run(tmp_path, "ab", "abc", {"c": "it does not accept bundled code"})


def test_one_of_two_sites_without_training_data_leaves_the_other_alone(tmp_path):
    def without_training(site, request, reply):
        is_emptied = site == "b" and reply.kind == "summary"
        return reply.model_copy(update={"samples": reply.samples | {"train": 0}}) if is_emptied else reply

    sites = [hospital(tmp_path / name, name=name) for name in "ab"]
    with pytest.raises(RunFailed, match=r"Only a can take part\. b: it has no training data"):
        federate(table_job(), sites, tmp_path / "run", without_training, membership=Membership("ab"))


def test_every_output_names_who_was_absent_and_why(tmp_path):
    write_table(tmp_path / "north" / "t.npz", 60)
    names = ["north", "south", "strict"]
    history = run(tmp_path, names, [*names, "down"], policies={"strict": BUDGET}, quorum=2)
    model, out = api.load_model(tmp_path / "run"), tmp_path / "run"
    outputs = [
        " ".join(caveats(history)),
        str(read_metrics(out)["absent"]),
        str(read_card(out).absent),
        model_card(model, get_task("seizure").portable(model.job, model.network)),
        *((out / name).read_text() for name in ("report.html", "results.csv")),
    ]
    for text in outputs:
        assert all(words in text for words in ("down", "not connected", "strict", "requires differential privacy"))


def test_a_site_that_misses_rounds_is_named(tmp_path):
    sites = [hospital(tmp_path / name, name=name) for name in "abc"]
    history = federate(table_job(), sites, tmp_path / "run", lambda s, q, r: None if s == "c" and q.round == 2 else r)
    assert "c was dropped in 1 of 3 rounds: it missed the deadline." in caveats(history)
