"""`Name: text` transcripts, with a blank line between dialogues."""

import re
from collections.abc import Iterable, Iterator

from tst_train.corpora.dialogue import Dialogue

_TIME = r"\d\d?:\d\d(?::\d\d)?"
_STAMP = (
    rf"\[[^\]]{{0,30}}{_TIME}[^\]]{{0,12}}\] +|[\d/.,\- ]{{0,14}}{_TIME}(?:\s?[APap][Mm])?(?: -)? +"
)
# The colon of a URL or of a time does not end a name.
_TURN = re.compile(
    rf"(?:{_STAMP})?([^\s:\uff1a][^:\uff1a]{{0,63}})(?::(?!//|(?<=\d:)\d\d)|\uff1a)[ \t]?(.*)"
)


def looks_like_transcript(line: str) -> bool:
    """Whether a file may begin with this line."""
    return bool(_TURN.match(line.lstrip()))


def read_transcript(lines: Iterable[str]) -> Iterator[Dialogue]:
    """A line that is indented further than the one with its speaker's name goes on with that."""
    speakers: list[str] = []
    texts: list[list[str]] = []
    margin = 0

    def finish() -> Iterator[Dialogue]:
        if speakers:
            yield Dialogue(speakers.copy(), list(map("\n".join, texts)), [])
            speakers.clear()
            texts.clear()

    for line in lines:
        body = line.removesuffix("\n").lstrip()
        indent = len(line) - len(line.lstrip())
        if not body:
            yield from finish()
        elif speakers and indent > margin:
            texts[-1].append(body)
        elif turn := _TURN.match(body):
            margin = indent
            speakers.append(turn[1].rstrip())
            texts.append([turn[2]])
        else:
            raise ValueError(
                f"expected `Name: text`, not {body[:30]!r}; indent a line that goes on with the "
                "message above it"
            )
    yield from finish()
