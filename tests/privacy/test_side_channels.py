"""What a private site's timing and failures tell."""

import time

import pytest
from pydantic import ValidationError

from fedward.core.errors import UserError
from fedward.core.messages import Failure
from fedward.site.side_channels import coarse_deadline, padding
from fedward.tasks import get_task
from fedward.tasks.weights import get_weights
from helpers import table_job
from hospitals import BUDGET, PRIVATE, code_of, hospital, request, training, with_weights


def spelled(asked, key):
    job = {key if name == "privacy" else name: value for name, value in asked.job.items()}
    return asked.model_copy(update={"job": job})


def test_a_private_replys_time_tells_only_its_power_of_two():
    assert [seconds + padding(seconds) for seconds in (0.01, 0.9, 2.1, 3.9, 70)] == [1, 1, 4, 4, 128]
    assert [coarse_deadline(seconds) for seconds in (0, 100, 130, 250)] == [64, 64, 128, 128]


@pytest.mark.parametrize("key", ["privacy", "Privacy"])
def test_a_private_site_pads_its_replies_and_its_failures_and_rounds_their_deadlines(key, tmp_path):
    site, job = hospital(tmp_path, BUDGET), table_job(PRIVATE)
    hurried = training(job, 1).model_copy(update={"seconds": 0})
    for asked, code in ((hurried, None), (hurried.model_copy(update={"weights": {}}), "internal")):
        started = time.monotonic()
        assert code_of(site.answer(spelled(asked, key))) == code
        assert time.monotonic() - started >= 1


@pytest.mark.parametrize("key", ["privacy", "Privacy"])
def test_failures_cannot_be_used_to_count_patients(key, tmp_path, unpadded):
    job = table_job(PRIVATE)
    broken = spelled(training(job, 1).model_copy(update={"weights": {}}), key)
    codes = [hospital(tmp_path, BUDGET).answer(broken).code for _ in range(11)]
    assert codes == ["internal"] * 10 + ["failures"]


def test_weights_of_another_width_are_refused_before_any_row_is_read(tmp_path, unpadded):
    job = table_job(PRIVATE)
    wide = request(job, weights=get_weights(get_task("seizure").build_model(job)), score="test")
    assert hospital(tmp_path, BUDGET).answer(wide) == Failure(code="job")


def test_weights_that_overflow_do_not_make_a_private_site_fail(tmp_path, unpadded):
    asked = with_weights(table_job(PRIVATE), score="validation", train=True, round=1)
    signs = {name: array * 1e38 * (-1) ** index for index, (name, array) in enumerate(asked.weights.items())}
    assert hospital(tmp_path, BUDGET).answer(asked.model_copy(update={"weights": signs})).kind == "result"


def test_no_number_is_so_large_that_it_overflows_only_where_there_are_rows():
    with pytest.raises(UserError, match="rows_per_patient"):
        table_job(PRIVATE | {"rows_per_patient": 10**30})
    for field in ({"round": 10**400}, {"units": 1e300}, {"threshold": 2}):
        with pytest.raises(ValidationError):
            request(table_job(PRIVATE), **field)
