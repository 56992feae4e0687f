"""IRC logs and Ouchi and Tsuboi's raw files, and the ways of cutting them into dialogues."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cluster.errors import UserError
from tst_train.corpora.dialogue import Dialogue, Link, addressee_links

Cut = str | int
"""`threads`, `replies`, or the number of messages in a window."""

ALL_CUTS: tuple[Cut, ...] = ("threads", 5, 10, 15, "replies")
_IRC_LINE = re.compile(r"===|\[\d\d?:\d\d(?::\d\d)?\]")

_MESSAGE = re.compile(r"\[[\d:]+\] +<([^>]+)> ?(.*)", re.DOTALL)
_ADDRESS = re.compile(r"\s*([^\s:,]+) ?[:,](?!//)\s*")
_THREAD_SIZE, _THREAD_STRIDE, _SHORTEST_THREAD = 7, 3, 3
_OUCHI_WINDOW = 15


class Message(NamedTuple):
    """A line that somebody typed. `text` is `typed` without the addressee's name."""

    line: int
    speaker: str
    addressee: str | None
    text: str
    typed: str


def parse_cut(name: Cut) -> Cut:
    """The cut that a user named."""
    name = str(name).strip()
    if name in ("threads", "replies"):
        return name
    if name.isdecimal() and int(name) > 1:
        return int(name)
    raise UserError(f"a cut is `threads`, `replies` or a number of lines above 1, not {name!r}")


def looks_like_log(start: str) -> bool:
    """Whether a file that starts so is an IRC log. A transcript may have times too."""
    lines = (line for line in start.split("\n") if not re.match(r"===|\S+ +[*-]|\s*$", line))
    return bool(_IRC_LINE.match(start) and _MESSAGE.match(next(lines, "[0:00] <nobody>")))


def read_messages(lines: Iterable[str], oddities: Counter[str]) -> list[Message]:
    """The messages of an IRC log. Lines count from 0, system lines included."""
    messages = []
    nicks: set[str] = set()
    for number, line in enumerate(lines):
        line = line.rstrip("\r\n")
        if not (match := _MESSAGE.match(line)):
            if line.strip() and not _IRC_LINE.match(line):
                raise ValueError("expected `[HH:MM] <nick> text` or a `===` system line")
            oddities["system and action lines skipped"] += bool(line.strip())
            continue
        speaker, typed = match.groups()
        addressee, text = None, typed
        if (address := _ADDRESS.match(typed)) and address[1].casefold() in nicks:
            addressee, text = address[1].casefold(), typed[address.end() :]
        nicks.add(speaker.casefold())
        if typed.strip():
            messages.append(Message(number, speaker, addressee, text, typed))
        else:
            oddities["empty messages skipped"] += 1
    return messages


def read_replies(lines: Iterable[str], log_lines: int) -> list[tuple[int, int]]:
    """The (earlier, later) line numbers of an annotation file."""
    replies = []
    for line in filter(str.strip, lines):
        if not (match := re.fullmatch(r"\s*(\d+)\s+(\d+)\s+-\s*", line)):
            raise ValueError("expected `A B -`, where A and B are line numbers")
        one, other = int(match[1]), int(match[2])
        if max(one, other) >= log_lines:
            raise ValueError(
                f"it links line {max(one, other)}, but the log ends at {log_lines - 1}"
            )
        if one != other:
            replies.append((min(one, other), max(one, other)))
    return replies


def whole_log(messages: Sequence[Message], name: str) -> Dialogue:
    """The log as one dialogue to parse, each text as it was typed."""
    return Dialogue([m.speaker for m in messages], [m.typed for m in messages], [], name)


def cut_log(
    messages: Sequence[Message], replies: Iterable[tuple[int, int]], cuts: Sequence[Cut], name: str
) -> Iterator[Dialogue]:
    """The dialogues of each cut in turn. One with no link teaches nothing and is left out."""
    messages = [m for m in messages if m.text.strip()]
    index = {m.line: i for i, m in enumerate(messages)}
    addressed = addressee_links(
        [m.speaker.casefold() for m in messages], [m.addressee for m in messages], Counter()
    )
    replied: list[Link] = [
        (index[a], index[b], None) for a, b in replies if a in index and b in index
    ]
    for cut in cuts:
        parents = defaultdict(list)
        for parent, child, _ in replied if cut == "replies" else addressed:
            parents[child].append(parent)
        pieces = _windows(len(messages), cut) if isinstance(cut, int) else _threads(parents)
        for piece in pieces:
            slot = {i: n for n, i in enumerate(piece)}
            links: list[Link] = [
                (slot[p], slot[c], None) for c in piece for p in parents.get(c, ()) if p in slot
            ]
            if links:
                part = [messages[i] for i in piece]
                label = f"{name}:{cut}:{part[0].line}-{part[-1].line}"
                yield Dialogue([m.speaker for m in part], [m.text for m in part], links, label)


def read_ouchi(lines: Iterable[str], oddities: Counter[str]) -> Iterator[Dialogue]:
    """Each thread, in pieces of at most 15 lines."""
    rows: list[tuple[str, str | None, str]] = []

    def finish() -> Iterator[Dialogue]:
        if rows:
            speakers, addressees, texts = zip(*rows, strict=True)
            links = addressee_links(speakers, addressees, oddities)
            yield Dialogue(list(speakers), list(texts), links)
            rows.clear()

    for line in lines:
        fields = line.rstrip("\r\n").split("\t")
        if len(fields) < 6 or len(rows) == _OUCHI_WINDOW:
            yield from finish()
        if len(fields) >= 6:
            _, speaker, addressee, *candidates, answer = fields
            true = 0 if answer == "-" else int(answer) if answer.isdecimal() else len(candidates)
            if true >= len(candidates):
                raise ValueError(
                    f"the last field is {answer!r}, not `-` or a number below {len(candidates)}"
                )
            rows.append((speaker, None if addressee == "-" else addressee, candidates[true]))
    yield from finish()


def _windows(count: int, size: int) -> Iterator[Sequence[int]]:
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def _threads(parents: dict[int, list[int]]) -> Iterator[Sequence[int]]:
    """Overlapping pieces of each conversation; a message joins that of its latest parent."""
    thread_of: dict[int, list[int]] = {}
    threads = []
    for child in sorted(parents):
        parent = max(parents[child])
        if parent not in thread_of:
            threads.append(thread_of.setdefault(parent, [parent]))
        thread_of[child] = thread_of[parent]
        thread_of[child].append(child)
    for thread in threads:
        if len(thread) >= _SHORTEST_THREAD:
            last_start = max(len(thread) - _THREAD_SIZE, 0)
            for start in range(0, last_start + _THREAD_STRIDE, _THREAD_STRIDE):
                yield thread[start : start + _THREAD_SIZE]
