import pytest

from fedward.core.errors import UserError
from fedward.core.settings import load_yaml, parse_overrides
from fedward.tasks import parse_job


def changed(*pairs):
    return parse_job({"task": "polyp"}).changed(parse_overrides(pairs))


def test_values_as_people_type_them():
    job = changed("LR=1e-4", "Strategy=FedYogi", "pretrained=No", "scales=[1, 1.5]", "clip-value=null", "seed=010")
    assert (job.lr, job.strategy, job.pretrained) == (1e-4, "fedyogi", False)
    assert (job.scales, job.clip_value, job.seed) == ((1, 1.5), None, 10)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("round=3", "unknown key 'round'. Did you mean 'rounds'"),
        ("rounds=-1", "rounds: Input should be greater than or equal to 0"),
        ("rounds", "KEY=VALUE"),
        ("lr=nan", "lr: Input should be a finite number"),
        ("image_size=100", "image_size: Input should be a multiple of 32"),
        ("test_fraction=0.95", "add up to less than 1"),
        ("pretrained=/data/weights.safetensors", "--weights"),
        ("backbone=hf-hub:someone/model", "backbone"),
        ("quick={runds: 2}", "Did you mean 'rounds'"),
    ],
)
def test_mistakes_name_the_key(pair, message):
    with pytest.raises(UserError, match=message):
        changed(pair)


def test_what_a_user_sets_holds_in_a_quick_run():
    quick = changed("rounds=2", "pretrained=true").quickened()
    assert (quick.rounds, quick.image_size, quick.pretrained) == (2, 64, False)


def test_ids_stay_text():
    assert load_yaml("withdrawn: [007, no, 1e3]", "file") == {"withdrawn": ["007", "no", "1e3"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "'a' is given twice"),
        ("a: 1\n\tb: 2", "line 2"),
        ("[" * 5000, "nested deeper"),
        ("a: &a [1]\nb: [*a, *a]", "alias"),
    ],
)
def test_bad_yaml_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        load_yaml(text, "file")
