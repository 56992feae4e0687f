"""Tables with a row for each message: which column is which, and how rows become dialogues."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tst_train.corpora.dialogue import Dialogue, Link, addressee_links

Columns = Mapping[str, str]
"""The user's own column name for some of the roles."""
Cells = Iterable[tuple[int, Sequence[str]]]
"""Numbered rows."""

_TALK = ("dialogue", "dialog", "conversation", "conv", "chat", "thread", "session")
ROLES = {
    "speaker": (
        "author",
        "user",
        "username",
        "name",
        "from",
        "sender",
        "nick",
        "role",
        "speakername",
    ),
    "text": ("message", "content", "utterance", "body", "msg", "messagetext"),
    "dialogue": (*_TALK, *(f"{word}id" for word in _TALK)),
    "id": ("messageid", "msgid", "utteranceid", "turnid"),
    "reply_to": ("replytoid", "inreplyto", "parent", "parentid"),
    "addressee": ("to", "recipient"),
    "label": ("relation", "relationtype"),
}
"""Each role, and the other names that it goes by."""
MESSAGE = ("speaker", "text")
"""The roles that a table of messages must have."""

EXPORTED = ["dialogue", "id", "speaker", "text", "reply_to", "relation", "probability"]
"""The header of the CSV that `parse` writes, whose cells have been through `guarded`."""
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_MANGLED = re.compile(r"\d([.,]\d+)?[Ee]\+\d+|#[A-Z/0]+[!?]?")
_NO_PARENT = ("", "-", "-1", "na", "n/a", "nan", "none", "null")


class Row(NamedTuple):
    """One message. A role that has no column is empty."""

    speaker: str
    text: str
    dialogue: str
    id: str
    reply_to: str
    addressee: str
    label: str
    number: int


def guarded(cell: str) -> str:
    """A spreadsheet would run a cell that looks like a formula; an apostrophe keeps it text."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", name.casefold())


def _matching(header: Sequence[str], role: str, columns: Columns) -> list[int]:
    """The role's own name beats its other names, and a column that the user named is taken."""
    names, taken = list(map(_plain, header)), set(map(_plain, columns.values()))
    if role in columns:
        return [n for n, name in enumerate(names) if name == _plain(columns[role])]
    free = [(n, name) for n, name in enumerate(names) if name not in taken]
    own = [n for n, name in free if name == _plain(role)]
    return own or [n for n, name in free if name in ROLES[role]]


def is_header(cells: Sequence[str], columns: Columns, needed: Sequence[str]) -> bool:
    """Whether these cells name a column for each of the `needed` roles."""
    return all(_matching(cells, role, columns) for role in needed)


def how_to_name(role: str) -> str:
    """The end of a message about a column."""
    return f"name it with --column {role}=NAME (in a recipe, columns.{role})"


def find_roles(
    header: Sequence[str],
    columns: Columns,
    needed: Sequence[str] = MESSAGE,
    wanted: Iterable[str] = ROLES,
) -> dict[str, int]:
    """The column of each `wanted` role that has one."""
    roles = {}
    for role in wanted:
        found = _matching(header, role, columns)
        if len(found) > 1:
            both = " and ".join(repr(header[n]) for n in found)
            raise ValueError(f"{both} could each be the {role} column; {how_to_name(role)}")
        if found:
            roles[role] = found[0]
        elif role in needed or role in columns:
            names = ", ".join(repr(name[:30]) for name in header[:12])
            missing = repr(columns[role]) if role in columns else role
            raise ValueError(f"no {missing} column among {names}; {how_to_name(role)}")
    if "reply_to" in roles and "id" not in roles:
        raise ValueError(f"a reply-to column needs a column of message ids; {how_to_name('id')}")
    return roles


def filled(header: Sequence[str], cells: Cells, needed: Iterable[int]) -> Cells:
    """The rows, each with its `needed` cells. Empty rows, and the header again, are skipped."""
    width = max((n for n, name in enumerate(header) if name.strip()), default=0) + 1
    first, last_needed = list(header), max(needed, default=0)
    for number, row in cells:
        if not "".join(row).strip() or list(row) == first:
            continue
        if len(row) > len(header) and "".join(row[width:]).strip():
            raise ValueError(f"{len(row)} cells under {width} headings; put quotes round such text")
        if len(row) <= last_needed:
            raise ValueError(
                f"only {len(row)} of {width} cells; a text with line breaks needs quotes"
            )
        yield number, row


def to_rows(header: Sequence[str], cells: Cells, columns: Columns) -> Iterator[Row]:
    """The rows' cells by role."""
    roles = find_roles(header, columns)
    places, exported = [roles.get(role) for role in ROLES], list(header) == EXPORTED
    for number, row in filled(header, cells, [roles[role] for role in MESSAGE]):
        values = (row[n] if n is not None and n < len(row) else "" for n in places)
        found = Row._make([*(map(_unguarded, values) if exported else values), number])
        for role in ("speaker", "dialogue"):
            if role in roles and not getattr(found, role).strip():
                raise ValueError(f"the {role} cell is empty")
        yield found


def read_table(rows: Callable[[], Iterable[Row]], oddities: Counter[str]) -> Iterator[Dialogue]:
    """Dialogues in the order in which they begin. Their rows may be interleaved.

    A first pass finds where each ends, so that only those under way are held in memory.
    """
    ends = {row.dialogue.strip(): row.number for row in rows()}
    begun: dict[str, list[Row]] = {}
    for row in rows():
        begun.setdefault(row.dialogue.strip(), []).append(row)
        while begun and ends[oldest := next(iter(begun))] <= row.number:
            yield _dialogue(begun.pop(oldest), oldest or None, oddities)


class RowError(ValueError):
    """A fault in a row that was read some time ago."""

    def __init__(self, row: Row, cause: str) -> None:
        super().__init__(cause)
        self.number = row.number


def _key(cell: str) -> str:
    """pandas writes the id 3 as 3.0 in a column that has gaps."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFKC", cell).strip())


def _dialogue(rows: list[Row], name: str | None, oddities: Counter[str]) -> Dialogue:
    replies = any(row.reply_to for row in rows)
    index: dict[str, int] = {}
    for unit, row in enumerate(rows):
        repeated = row.id.strip() and index.setdefault(_key(row.id), unit) != unit
        if repeated and (replies or not name):
            hint = (
                "" if name else f"; if that column tells dialogues apart, {how_to_name('dialogue')}"
            )
            raise RowError(row, f"the message id {row.id!r} occurs twice{hint}")
    links = [
        link
        for unit, row in enumerate(rows)
        if row.reply_to
        for link in _replies(row, unit, index, oddities)
    ]
    replied = {child for _, child, _ in links}
    speakers = [row.speaker.strip().casefold() for row in rows]
    addressees = [row.addressee.strip().removeprefix("@").casefold() or None for row in rows]
    for parent, child, _ in addressee_links(speakers, addressees, oddities):
        if child not in replied:
            links.append((parent, child, rows[child].label.strip() or None))
    return Dialogue([row.speaker for row in rows], [row.text for row in rows], links, name)


def _replies(row: Row, unit: int, index: dict[str, int], oddities: Counter[str]) -> Iterator[Link]:
    parents = [row.reply_to] if _key(row.reply_to) in index else row.reply_to.split(";")
    labels = row.label.split(";") if row.label.strip() else [""] * len(parents)
    if len(labels) != len(parents):
        raise RowError(row, f"{len(parents)} reply-to ids, but {len(labels)} relations")
    for parent, label in zip(map(_key, parents), map(str.strip, labels), strict=True):
        if parent in index:
            yield index[parent], unit, label or None
        elif parent.casefold() not in _NO_PARENT:
            if _MANGLED.fullmatch(parent):
                raise RowError(
                    row, f"a spreadsheet has changed the id {parent!r}; save ids as text"
                )
            if label:
                raise RowError(row, f"it replies to {parent!r}, which is no id in its dialogue")
            oddities["replies to absent messages"] += 1
