"""Finding image and mask pairs in the layouts of the public polyp sets, or in a manifest."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fedward.core.errors import UserError, some_of
from fedward.core.files import visible_entries
from fedward.core.tables import LINE, column_name, read_table
from fedward.tasks.data import SYNTHETIC_MARKER, Notes
from fedward.tasks.images import is_image
from fedward.tasks.manifest import find_manifest, listed_file, read_manifest
from fedward.tasks.withdrawal.lists import LIST_NAME, data_root

IMAGE_FOLDERS = ("images", "image", "original")
MASK_FOLDERS = ("masks", "mask", "ground_truth", "groundtruth")
SEQUENCE_TABLES = ("sequences.csv", "sequences.xlsx")
# The last frame of each of CVC-ClinicDB's 29 sequences (Bernal et al. 2015). Its download has no table of them.
CLINICDB_SEQUENCE_ENDS = (
    25, 50, 67, 78, 103, 126, 151, 177, 199, 205, 227, 252, 277, 297, 317,
    342, 363, 383, 408, 428, 447, 466, 478, 503, 528, 546, 571, 591, 612,
)  # fmt: skip


@dataclass(frozen=True)
class Pair:
    image: Path
    mask: Path
    patient: str | None = field(default=None, repr=False)
    sequence: str | None = field(default=None, repr=False)

    @property
    def files(self) -> tuple[Path, Path]:
        return self.image, self.mask


def find_pairs(path: Path) -> tuple[list[Pair], dict[str, list[str]]]:
    """The pairs, and the files left out for each reason."""
    if manifest := find_manifest(path):
        rows = read_manifest(manifest, "mask", {"label": "mask", "mask_path": "mask"})
        return [
            Pair(row["path"], listed_file(manifest, row, "mask"), row["patient"], row.get("sequence") or None)
            for row in rows
        ], {}
    skipped: Notes = defaultdict(list)
    root = data_root(path)
    if column_name(root.name) in IMAGE_FOLDERS and root != path:
        root = root.parent
    images, masks = _images_and_masks(root, skipped)
    if not images:
        raise UserError(
            f"{path} holds no polyp images. Expected images/ beside masks/, Original/ beside Ground Truth/, "
            "N.tif beside pN.tif, or a manifest with the columns path, patient and mask."
        )
    if unmasked := [image for stem, image in images.items() if stem not in masks]:
        raise UserError(f"No mask for {some_of(unmasked)}. Add a mask of the same name for each, or remove the image.")
    if unused := [mask.name for stem, mask in masks.items() if stem not in images]:
        skipped["mask without an image"] = unused
    sequences = _sequences(root, images)
    return [Pair(image, masks[stem], None, sequences.get(stem)) for stem, image in images.items()], dict(skipped)


def _images_and_masks(root: Path, skipped: Notes) -> tuple[dict[str, Path], dict[str, Path]]:
    folders = {column_name(entry.name): entry for entry in visible_entries(root) if entry.is_dir()}
    mask_folder = next((folders.pop(name) for name in MASK_FOLDERS if name in folders), None)
    image_folder = next((folders[name] for name in IMAGE_FOLDERS if name in folders), None)
    if mask_folder is None:
        if image_folder:
            raise UserError(f"{root} has {image_folder.name}/ but no masks/ or Ground Truth/ folder beside it.")
        return _one_folder(_by_stem(root, skipped), skipped)
    if image_folder is None:  # ETIS-Larib: the images lie loose, or in the only other folder
        loose = any(map(is_image, visible_entries(root)))
        image_folder = next(iter(folders.values())) if len(folders) == 1 and not loose else root
    images, masks = _by_stem(image_folder, skipped), _by_stem(mask_folder, skipped)
    return images, {stem if stem in images else stem.removeprefix("p"): mask for stem, mask in masks.items()}


def _one_folder(files: dict[str, Path], skipped: Notes) -> tuple[dict[str, Path], dict[str, Path]]:
    """CVC-ColonDB: the image N, its mask pN and its outline cpN."""
    images, masks = {}, {}
    for stem, file in files.items():
        if re.fullmatch(r"cp\d+", stem):
            skipped["outline, not a mask"].append(file.name)
        elif re.fullmatch(r"p\d+", stem):
            masks[stem[1:]] = file
        else:
            images[stem] = file
    return images, masks


def _by_stem(folder: Path, skipped: Notes) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in visible_entries(folder):
        if is_image(file):
            if (twin := files.setdefault(file.stem.casefold(), file)) != file:
                raise UserError(f"{twin} and {file.name} have the same name, so their pairing is unclear. Keep one.")
        elif file.name != SYNTHETIC_MARKER and column_name(file.name) not in (
            *MASK_FOLDERS,
            *SEQUENCE_TABLES,
            LIST_NAME,
        ):
            skipped["not an image"].append(file.name)
    return files


def _sequences(root: Path, images: dict[str, Path]) -> dict[str, str]:
    table = next((file for file in visible_entries(root) if file.name.lower() in SEQUENCE_TABLES), None)
    if table is None:
        return _clinicdb_sequences(root, images)
    sequences: dict[str, str] = {}
    for row in read_table(table, ["frame", "sequence"], {"frame_id": "frame", "sequence_id": "sequence"}).rows():
        frame = Path(row["frame"])
        stem = (frame.stem if is_image(frame) else row["frame"]).casefold()
        if row["sequence"] and sequences.setdefault(stem, row["sequence"]) != row["sequence"]:
            raise UserError(f"{table}, line {row[LINE]} puts frame {row['frame']} in a second sequence.")
    if unlisted := [image.name for stem, image in images.items() if stem not in sequences]:
        raise UserError(f"{table} gives no sequence for {some_of(unlisted)}. Add a row for each.")
    return sequences


def _clinicdb_sequences(root: Path, stems: Iterable[str]) -> dict[str, str]:
    frames = {str(frame) for frame in range(1, CLINICDB_SEQUENCE_ENDS[-1] + 1)}
    if set(stems) == frames or ("clinicdb" in root.name.lower() and set(stems) <= frames):
        return {stem: str(bisect_left(CLINICDB_SEQUENCE_ENDS, int(stem)) + 1) for stem in stems}
    return {}
