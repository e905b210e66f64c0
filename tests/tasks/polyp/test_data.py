import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from fedward.core.errors import UserError
from fedward.site.splits import split_records
from fedward.tasks.images import read_rgb
from fedward.tasks.polyp.data import read_mask
from fedward.tasks.polyp.layouts import find_pairs
from helpers import read_data, save_image

SQUARE = np.pad(np.ones((13, 13), bool), ((9, 10), (13, 14)))


def write_pair(folder, image, mask, seed=0):
    save_image(folder / image, np.random.default_rng(seed).integers(0, 255, (32, 40, 3), np.uint8))
    save_image(folder / mask, SQUARE.astype(np.uint8) * 255)


def read(path):
    return read_data("polyp", path, image_size=32)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/a{}.jpg", "masks/a{}.jpg"),
        ("Image/a{}.JPG", "Masks/A{}.png"),
        ("Original/{}.tif", "Ground Truth/{}.tif"),
        ("{}.tiff", "p{}.tif"),
        ("{}.tif", "Ground Truth/p{}.tif"),
        ("ETIS-LaribPolypDB/{}.tif", "Ground Truth/p{}.tif"),
        ("Kvasir-SEG/images/p{}.png", "Kvasir-SEG/masks/p{}.png"),
    ],
)
def test_layouts(image, mask, tmp_path):
    for index in (1, 2):
        write_pair(tmp_path, image.format(index), mask.format(index), index)
    for litter in (".DS_Store", "Thumbs.db", "._1.tif"):
        ((tmp_path / image).parent / litter).write_text("litter")
    pairs, skipped = find_pairs(tmp_path)
    assert [pair.files for pair in pairs] == [(tmp_path / image.format(n), tmp_path / mask.format(n)) for n in (1, 2)]
    assert not skipped
    assert [record.entry.facts["area"] for record in read(tmp_path).records] == [SQUARE.mean()] * 2


def test_outlines_and_strays_are_listed_and_duplicates_linked(tmp_path):
    write_pair(tmp_path, "1.tiff", "p1.tiff")
    write_pair(tmp_path, "2.png", "p2.tiff")
    write_pair(tmp_path, "cp1.tiff", "p9.tiff")
    (tmp_path / "notes.txt").write_text("")
    dataset = read(tmp_path)
    assert dataset.skipped == {
        "not an image": ["notes.txt"],
        "outline, not a mask": ["cp1.tiff"],
        "mask without an image": ["p9.tiff"],
    }
    assert dataset.records[0].keys == dataset.records[1].keys
    assert dataset.details["duplicates"] == 1


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("zero-one.png", SQUARE.astype(np.uint8)),
        ("bits.png", SQUARE),
        ("deep.png", SQUARE.astype(np.uint16) * 65535),
        ("float.tif", SQUARE.astype(np.float32)),
        ("blue.png", (SQUARE[..., None] * [0, 0, 128]).astype(np.uint8)),
        ("opaque.png", np.dstack([SQUARE * 255] * 3 + [SQUARE * 0 + 255]).astype(np.uint8)),
        ("alpha.png", np.dstack([SQUARE * 0] * 3 + [SQUARE * 255]).astype(np.uint8)),
        ("ripples.jpg", np.dstack([SQUARE * 255] * 3).astype(np.uint8)),
    ],
)
def test_masks_are_thresholded_at_half_their_range(name, pixels, tmp_path):
    np.testing.assert_array_equal(read_mask(save_image(tmp_path / name, pixels)), SQUARE)


def test_faint_masks(tmp_path):
    faint = np.random.default_rng(0).integers(0, 3, (16, 16), np.uint8) * 3
    assert not read_mask(save_image(tmp_path / "noise.jpg", faint)).any()
    with pytest.raises(UserError, match=r"labels \[0, 3, 6\]"):
        read_mask(save_image(tmp_path / "classes.png", faint))


def test_a_tiff_that_claims_grey_keeps_its_colours(tmp_path):
    colours = np.random.default_rng(0).integers(0, 255, (8, 9, 3), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", colours, photometric="minisblack", planarconfig="contig")
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.tif"), colours)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "masks/b.png").unlink(), r"No mask for .*images/b\.png"),
        (lambda root: (root / "images/b.png").write_text("text"), r"images/b\.png is not a readable image"),
        (lambda root: (root / "masks/b.png").write_bytes((root / "images/a.png").read_bytes()[:200]), r"masks/b\.png"),
        (lambda root: save_image(root / "masks/b.png", SQUARE[1:]), r"b\.png is 40×32 but its mask .* is 40×31"),
        (lambda root: Image.new("1", (9000, 9000)).save(root / "masks/b.png"), "over the limit of 64 megapixels"),
        (lambda root: save_image(root / "masks/b.bmp", SQUARE), "same name"),
        (lambda root: shutil.rmtree(root / "masks"), "no masks/"),
        (lambda root: [shutil.rmtree(folder) for folder in list(root.iterdir())], "holds no polyp images"),
        (lambda root: (root / "sequences.csv").write_text("frame,sequence\na.png,1\n"), r"no sequence for b\.png"),
    ],
)
def test_faults_name_the_file(spoil, message, tmp_path):
    for name in "ab":
        write_pair(tmp_path, f"images/{name}.png", f"masks/{name}.png")
    spoil(tmp_path)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_manifest(tmp_path):
    tmp_path /= "export"
    for name in "abc":
        write_pair(tmp_path, f"i/{name}.png", f"m/{name}.png", ord(name))
    rows = ["i\\a.png;007;m/a.png", f"{tmp_path}/i/b.png;7;m/b.png", "i/c.png;007;m/c.png", "i/c.png;007;m/c.png"]
    (tmp_path / "manifest.csv").write_text("\n".join(["Ward 3", "Path;Patient ID;Label", *rows]))
    for path in (tmp_path, tmp_path / "manifest.csv", tmp_path.parent):
        assert [record.patient for record in read(path).records] == ["007", "7", "007"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.png,1,m.png", r"line 3: the path .*gone\.png does not exist"),
        ("m.png,1,gone.png", r"line 3: the mask .*gone\.png does not exist"),
        ("m.png,,m.png", "line 3 has no patient"),
        ("i.png,2,m.png", "lines 2 and 3"),
    ],
)
def test_faults_in_a_manifest_name_the_line(row, message, tmp_path):
    write_pair(tmp_path, "i.png", "m.png")
    (tmp_path / "list.csv").write_text(f"path,patient,mask\ni.png,1,m.png\n{row}\n")
    with pytest.raises(UserError, match=message):
        read(tmp_path / "list.csv")


def test_real_clinicdb_splits_by_sequence_with_or_without_its_table(real_data, tmp_path):
    clinic = real_data / "polyp" / "CVC-ClinicDB"
    for name in ("Original", "Ground Truth"):
        (tmp_path / name).symlink_to(clinic / name)
    assert [pair.sequence for pair in find_pairs(tmp_path)[0]] == [pair.sequence for pair in find_pairs(clinic)[0]]
    dataset = read(clinic)
    parts = split_records(dataset.records, b"secret", 0.1, 0.15, tmp_path).values()
    assert sum(map(len, parts)) == 612
    assert sum(len({record.links[0] for record in part}) for part in parts) == dataset.details["sequences"] == 29


def test_real_clinicdb_tiffs_equal_their_png_copies(real_data):
    for pair in find_pairs(real_data / "polyp" / "CVC-ClinicDB-tiff")[0]:
        copy = real_data / "polyp" / "CVC-ClinicDB" / "Original" / f"{pair.image.stem}.png"
        np.testing.assert_array_equal(read_rgb(pair.image), read_rgb(copy))
        np.testing.assert_array_equal(read_mask(pair.mask), read_mask(copy.parents[1] / "Ground Truth" / copy.name))


def test_real_kvasir(real_data):
    facts = read(real_data / "polyp" / "Kvasir-SEG").describe()
    assert (facts["samples"], facts["patients"], facts["classes"]["empty"], facts["skipped"]) == (1000, 0, 0, {})
