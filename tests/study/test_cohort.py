import shutil
from itertools import combinations

import numpy as np
import pytest

from fedward.core.errors import UserError
from fedward.core.settings import parse
from fedward.site.settings import read_source
from fedward.study.cells import base_job
from fedward.study.cohort import HELD_OUT, Cohort, Layout
from fedward.study.spec import Spec
from helpers import write_table

LAYOUTS = [Layout("patients", 3), Layout("source", 4), Layout("source"), Layout("one_patient"), Layout("label_skew", 2)]


def cohort_of(data, task="seizure", **keys):
    spec = parse(Spec, {"task": task, **keys}, "test")
    return Cohort(spec, {name: read_source(task, path) for name, path in data.items()}, base_job(spec)), base_job(spec)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return {name: write_table(folder / f"{name}.npz", count, seed=count) for name, count in (("a", 23), ("b", 14))}


def ids(sites, side):
    return {record.patient for parts in sites.values() for record in parts[side]}


def test_every_layout_tests_the_same_patients_and_each_in_one_fold(tables):
    cohort, job = cohort_of(tables, folds=4)
    tested = []
    for fold in range(4):
        cuts = [cohort.parts(job, layout, fold) for layout in LAYOUTS]
        sides = [ids(cuts[0], side) for side in ("train", "validation", "test")]
        assert all(sides)
        assert not any(left & right for left, right in combinations(sides, 2))
        assert all([ids(cut, side) for side in ("train", "validation", "test")] == sides for cut in cuts)
        tested += sides[2]
    assert len(tested) == len(set(tested)) == 23 + 14


def test_a_patient_keeps_one_site_and_sources_stay_unmixed(tables):
    cohort, job = cohort_of(tables, folds=2)
    homes = {
        (record.patient, site)
        for fold in range(2)
        for site, parts in cohort.parts(job, Layout("source", 5), fold).items()
        for records in parts.values()
        for record in records
    }
    assert len(homes) == 37
    assert {site for _, site in homes} == {"a-1", "a-2", "a-3", "b-1", "b-2"}
    assert all(patient.endswith(f"@{site[0]}") for patient, site in homes)
    with pytest.raises(UserError, match="37 patients cannot fill 40 sites"):
        cohort.parts(job, Layout("patients", 40), 0)


def test_one_patient_sites_only_train(tables):
    cohort, job = cohort_of(tables)
    sites = dict(cohort.parts(job, Layout("one_patient"), 0))
    assert not sites.pop(HELD_OUT)["train"]
    assert all(len(own["train"]) == 1 and not own["validation"] + own["test"] for own in sites.values())


def test_label_skew_sets_the_sites_classes_apart(tables):
    def gap(skew):
        cohort, job = cohort_of(tables, skew=skew)
        sites = cohort.parts(job, Layout("label_skew", 2), 0).values()
        return np.ptp([np.concatenate([record.classes for record in own["train"]]).mean() for own in sites])

    assert gap(1) > 0.15 > gap(0)


def test_a_stratified_split_deals_every_row_once_and_leaks(tables):
    cohort, job = cohort_of(tables)
    sites = cohort.parts(job, Layout("stratified", 2), 0)
    dealt = [np.column_stack(record.rows()) for own in sites.values() for side in own.values() for record in side]
    whole = [np.column_stack(record.rows()) for own in cohort.records(job).values() for record in own]
    assert sorted(map(tuple, np.concatenate(dealt))) == sorted(map(tuple, np.concatenate(whole)))
    assert len(ids(sites, "train") & ids(sites, "test")) > 20
    shares = [np.concatenate([record.classes for record in own["train"]]).mean() for own in sites.values()]
    assert np.ptp(shares) < 0.02


def test_a_data_sets_name_cuts_it_and_so_is_part_of_the_fingerprint(polyp_sites):
    named = (cohort_of({name: polyp_sites["site-1"]}, "polyp", settings={"image_size": 32})[0] for name in "ab")
    assert len({cohort.fingerprint for cohort in named}) == 2


def test_a_copy_of_an_external_image_is_not_trained_on(polyp_sites, tmp_path):
    external = shutil.copytree(polyp_sites["site-3"], tmp_path / "external")
    for number in range(11, 61):
        for name in (f"{number}.tiff", f"p{number}.tiff"):
            (external / name).unlink()
    data = {"own": polyp_sites["site-3"], "other": external}
    cohort, job = cohort_of(data, "polyp", external="other", settings={"image_size": 32})
    assert sum(map(len, cohort.parts(job, Layout("source"), 0)["own"].values())) == 50
