"""Which stored tensor belongs to which weight, whatever either process had built before.

`group` holds the names of everything that was built with the entries: all of an agent's weights.
"""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from fluidrl.errors import StorageError
from fluidrl.legacy.checkpoints.entries import Entry
from fluidrl.legacy.checkpoints.names import Name, Numbering, afresh, as_built, copies, counts
from fluidrl.legacy.checkpoints.records import Record, scan

Matches = list[tuple[Entry, Record]]


def in_file_order(entries: Sequence[Entry], numbering: Numbering) -> list[Entry]:
    """Names are sorted as text, so `fc.w_10` comes before `fc.w_2`."""
    return sorted(entries, key=lambda entry: entry.text(numbering))


def match_file(path: Path, entries: Sequence[Entry], group: Sequence[Name]) -> Matches:
    """A combined file holds no names, so only its shapes can tell how its writer counted."""
    records = list(itertools.islice(scan(path), len(entries) + 1))
    fresh = afresh(group)
    numberings = (fresh, as_built, afresh(group, close_gaps=True))
    orders = [in_file_order(entries, numbering) for numbering in numberings]
    if len(records) == len(entries):
        fitting = [order for order in orders if all(map(Entry.fits, order, records))]
        if orders[1] in fitting and orders[1] != fitting[0]:
            _warn_of_two_readings(path)
        if order := fitting[0] if fitting else _shifted_order(path, orders[0], records, fresh):
            return list(zip(order, records, strict=True))
    count = f"It holds {len(records)} tensors, and the program has {len(entries)}."
    if len(records) > len(entries):
        count = f"It holds more tensors than the program's {len(entries)}."
    for number, (entry, record) in enumerate(zip(orders[0], records, strict=False), 1):
        if not entry.fits(record):
            problem = f"tensor {number} {_difference(entry.text(fresh), entry, record)}"
            raise _misfit(path, problem if len(records) == len(entries) else f"{problem} {count}")
    if len(records) < len(entries):
        raise _misfit(path, f"it ends before {orders[0][len(records)].text(fresh)}. {count}")
    raise _misfit(path, f"tensor {len(records)} has no weight to go to. {count}")


def _shifted_order(
    path: Path, order: list[Entry], records: list[Record], fresh: Numbering
) -> list[Entry] | None:
    """The order of a writer that had built other layers first, if the shapes leave just one.

    A family keeps its places in the file, and their order changes only where a count gains a digit.
    """
    result = list(order)
    for family, used in counts(fresh(entry.name) for entry in order).items():
        places = [place for place, entry in enumerate(order) if entry.name.family == family]
        members, stored = [order[place] for place in places], [records[place] for place in places]
        shifts = {max(10**digits - n, 0) for digits in (0, 1, 2, 3) for n in range(used[-1] + 2)}
        trials = {tuple(in_file_order(members, _shifted(fresh, shift))) for shift in shifts}
        fitting = [trial for trial in trials if all(map(Entry.fits, trial, stored))]
        if not fitting:
            return None
        if len(fitting) > 1 and tuple(members) not in fitting:
            raise StorageError(
                f"{path} was saved after other layers had been built, and its shapes fit the "
                f"{family} layers in several orders. Build the same things first, then restore."
            )
        for place, entry in zip(places, fitting[0] if len(fitting) == 1 else members, strict=True):
            result[place] = entry
    return result


def _shifted(numbering: Numbering, shift: int) -> Numbering:
    return lambda name: (fresh := numbering(name)).at(fresh.count + shift)


def match_folder(
    folder: Path, entries: Sequence[Entry], group: Sequence[Name], used: Sequence[Name]
) -> Matches:
    """Each tensor has a file of its name. `used` is the part of `group` that programs use."""
    if not folder.is_dir():
        raise StorageError(
            f"{folder} {'is not a folder' if folder.exists() else 'does not exist'}."
        )
    entries = [entry for entry in entries if entry.take]
    stored = _names_in(folder, used)
    attempts = []
    for numbering in _folder_numberings([entry.name for entry in entries], group, used, stored):
        renamed = _with_stored_copies(numbering, used, stored)
        attempts.append(_match_files(folder, in_file_order(entries, as_built), renamed))
        if attempts[-1][1] is None:
            if numbering is not as_built and _could_be_any_of_several(stored, group, entries):
                _warn_of_two_readings(folder)
            return attempts[-1][0]
    # A wrong numbering fails on a missing file, and says little.
    _, error = max(
        attempts, key=lambda attempt: (len(attempt[0]), "missing" not in str(attempt[1]))
    )
    raise error or AssertionError


def _names_in(folder: Path, known: Sequence[Name]) -> list[Name]:
    files = [
        os.path.join(part, file)
        for part in {os.path.dirname(str(name)) for name in known}
        if (folder / part).is_dir()
        for file in os.listdir(folder / part)
    ]
    forms = {name.kind.at(0) for name in known}
    return [name for form in forms for file in files if (name := form.read(file))]


def _folder_numberings(
    wanted: Sequence[Name], group: Sequence[Name], used: Sequence[Name], stored: Sequence[Name]
) -> Iterator[Numbering]:
    theirs = counts(stored)
    families = {name.family for name in wanted} - {None}
    for ours in (counts(used), counts(wanted)):
        # With as many layers as we have, they pair off in order.
        if all(len(theirs.get(family, ())) == len(ours[family]) for family in families):
            yield _paired(ours, theirs)
            return
    yield as_built
    yield afresh(group)


def _paired(ours: dict[str | None, list[int]], theirs: dict[str | None, list[int]]) -> Numbering:
    def renumber(name: Name) -> Name:
        family = name.family
        return name if family is None else name.at(theirs[family][ours[family].index(name.count)])

    return renumber


def _with_stored_copies(
    numbering: Numbering, used: Sequence[Name], stored: Sequence[Name]
) -> Numbering:
    """With as many copies of a weight as we have, they too pair off in order."""
    ours, theirs = copies(used), copies(stored)

    def renumber(name: Name) -> Name:
        twins, found = ours.get(name.kind, []), theirs.get(numbering(name).kind, [])
        return found[twins.index(name)] if found and len(found) == len(twins) else numbering(name)

    return renumber


def _could_be_any_of_several(
    stored: Sequence[Name], group: Sequence[Name], entries: Sequence[Entry]
) -> bool:
    theirs, ours = counts(stored), counts(group)
    families = {entry.name.family for entry in entries} - {None}
    return any(len(theirs[family]) >= 2 * len(ours[family]) for family in families)


def _match_files(
    folder: Path, entries: Sequence[Entry], numbering: Numbering
) -> tuple[Matches, StorageError | None]:
    """The entries that match, and the first mismatch."""
    matches, errors = [], []
    for entry in entries:
        text = entry.text(numbering)
        try:
            if not (folder / text).exists():
                raise _misfit(folder, f"the file {text} is missing.")
            records = list(itertools.islice(scan(folder / text), 2))
            if len(records) != 1:
                raise _misfit(
                    folder, f"{text} holds {'several tensors' if records else 'nothing'}."
                )
            if not entry.fits(records[0]):
                raise _misfit(
                    folder, f"the file {text} {_difference('its weight', entry, *records)}"
                )
            matches.append((entry, records[0]))
        except StorageError as error:
            errors.append(error)
    return matches, next(iter(errors), None)


def _difference(what: str, entry: Entry, record: Record) -> str:
    wanted = f"{entry.value.dtype}{list(entry.value.shape)}"
    return f"is {record.dtype}{list(record.shape)}, but {what} is {wanted}."


def _misfit(path: Path, problem: str) -> StorageError:
    return StorageError(f"{path} does not fit: {problem}")


def _warn_of_two_readings(path: Path) -> None:
    warnings.warn(
        f"{path} fits these layers in more than one way. It is read as if they had been the first "
        "that its writer built.",
        stacklevel=2,
    )
