"""Finding a site's seizure lists, of whatever kind."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedward.core.errors import UserError, some_of
from fedward.core.tables import has_columns, is_table
from fedward.tasks.seizure import table_lists, text_lists
from fedward.tasks.seizure.listings import Listing
from fedward.tasks.withdrawal.patients import active_withdrawals

TABLE_SUFFIXES = (".csv", ".tsv", ".xls", ".xlsx", ".ods")


@dataclass
class Lists:
    listings: list[Listing]
    tables: list[Path] = field(default_factory=list)
    """Tables of seizures. A recording below one that it omits has none."""
    unread: list[Path] = field(default_factory=list)
    """Other tables, any of which might be a seizure list that we failed to recognise."""


def is_seizure_table(path: Path) -> bool:
    tabular = is_table(path) or path.suffix.lower() == ".txt"
    return tabular and has_columns(path, table_lists.LIST_COLUMNS, table_lists.LIST_ALIASES)


def is_list(path: Path) -> bool:
    named = text_lists.CHBMIT_NAME.fullmatch(path.name) or text_lists.SIENA_NAME.fullmatch(path.name)
    return bool(named) or is_seizure_table(path)


def read_lists(files: Sequence[Path], recordings: Sequence[Path], only: Path | None = None) -> Lists:
    """`only` is the one list to read, where the site named it."""
    lists = Lists(table_lists.read_bids([] if only else files, [] if only else recordings))
    for path in files:
        own = _read_unless_withdrawn(path, recordings) if only in (None, path) else None
        lists.listings += own or []
        if own is not None and is_seizure_table(path):
            lists.tables.append(path)
        elif (
            own is None and not _is_part_of_a_layout(path) and (path.suffix.lower() in TABLE_SUFFIXES or is_list(path))
        ):
            lists.unread.append(path)
    by_name = {str(path).casefold(): path for path in recordings}
    for listing in lists.listings:
        listing.path = by_name.get(str(listing.path).casefold(), listing.path)
    return lists


def _read_unless_withdrawn(path: Path, recordings: Sequence[Path]) -> list[Listing] | None:
    """Read a list. One that is damaged does no harm if its name or its folder's is a withdrawn patient's."""
    try:
        return _read_list(path, recordings)
    except UserError:
        withdrawals = active_withdrawals()
        if withdrawals.covers(patient := table_lists.tusz_patient(path)):
            return [Listing(path.with_suffix(".edf"), patient)]
        if withdrawals.covers(path.parent.name):
            return [Listing(file, path.parent.name) for file in recordings if file.parent == path.parent]
        raise


def _read_list(path: Path, recordings: Sequence[Path]) -> list[Listing] | None:
    if match := text_lists.CHBMIT_NAME.fullmatch(path.name):
        return text_lists.read_chbmit(path, match[1])
    if match := text_lists.SIENA_NAME.fullmatch(path.name):
        return text_lists.read_siena(path, match[1])
    if path.suffix.lower() == ".csv_bi":
        return table_lists.read_tusz(path)
    if not _is_part_of_a_layout(path) and is_seizure_table(path):
        return _located(table_lists.read_seizure_table(path), path, recordings)
    return None


def _is_part_of_a_layout(path: Path) -> bool:
    return path.name.startswith(("sub-", "participants.")) or path.with_suffix(".csv_bi").exists()


def _located(listings: list[Listing], table: Path, recordings: Iterable[Path]) -> list[Listing]:
    """A bare name will do. A misspelt one is an error, as it would leave its file looking seizure-free."""
    by_name = defaultdict(list)
    for path in recordings:
        for name in (str(path), path.name, path.stem, str(path.with_suffix(""))):
            by_name[name.casefold()].append(path)
    for listing in listings:
        bare = listing.path.name.casefold() if listing.path.parent == table.parent else ""
        found = by_name.get(str(listing.path).casefold()) or by_name.get(bare, [])
        found = [path for path in found if path.parent.name == listing.patient] or found
        owners = [listing.patient] if listing.patient else set(listing.path.parent.parts) - set(table.parent.parts)
        if not found and (withdrawn := next(filter(active_withdrawals().covers, owners), None)):
            listing.patient = withdrawn
            continue
        if len(found) != 1:
            fits = f"fits {some_of(found)}" if found else "is not among the recordings"
            raise UserError(f"{table} names {listing.path.name}, which {fits}. Give its path from the table's folder.")
        listing.path = found[0]
    return listings
