"""Discourse, `messages` and addressee JSON: as JSON Lines, one array or indented objects."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import ijson
import msgspec
from msgspec import Struct

from tst_train.corpora.dialogue import Dialogue, Link, addressee_links
from tst_train.corpora.text import LONGEST

_DEEPEST = 1000
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_TOO_DEEP = "the JSON is nested too deeply"


class _Unit(Struct, gc=False):
    speaker: str | int
    text: str


class _Relation(Struct, gc=False):
    x: int
    y: int
    type: str | None = None


class _Part(Struct, gc=False):
    text: str | None = None


class _Message(Struct, gc=False):
    role: str
    content: str | list[_Part] | None
    name: str | None = None

    def unit(self) -> _Unit:
        parts = self.content if isinstance(self.content, list) else [_Part(self.content)]
        return _Unit(self.name or self.role, "\n".join(part.text for part in parts if part.text))


class _Record(Struct, gc=False):
    """The keys of all the formats; which are present tells them apart."""

    id: str | int | None = None
    edus: list[_Unit] | None = None
    messages: list[_Message] | None = None
    relations: list[_Relation] | None = None
    context: list[str] | None = None
    answer: str | None = None
    ctx_spk: list[int] | None = None
    ctx_adr: list[int] | None = None
    ans_spk: int | None = None
    ans_adr: int | None = None
    ans_idx: int = -1
    relation_at: list[tuple[int, int]] | None = None
    relation_user: list[tuple[int, int]] = []


def read_json_lines(lines: Iterable[str], oddities: Counter[str]) -> Iterator[Dialogue]:
    """One record on each line that is not blank."""
    decode = msgspec.json.Decoder(_Record).decode
    try:
        for line in lines:
            if line.strip():
                yield _dialogue(decode(line), oddities)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def from_record(record: object, oddities: Counter[str]) -> Dialogue:
    """A record that is already made of Python's dicts and lists."""
    return _dialogue(msgspec.convert(record, _Record), oddities)


def json_shape(head: str) -> Literal["lines", "array", "objects"] | None:
    """How a file that begins with `head` holds its records, if it is JSON."""
    start = head.lstrip()
    if not re.match(r'\[\s*([{\]]|$)|\{\s*(["}]|$)', start):
        return None
    first, more, _ = start.partition("\n")
    if start[0] == "[":
        return "array"
    return "objects" if more and first.rstrip()[-1] in "{[," else "lines"


def json_items(chunks: Iterable[str], *, array: bool) -> Iterator[Any]:
    """The items of an array, or objects that span several lines, without holding the file."""
    size = 0

    def source() -> Iterator[bytes]:
        nonlocal size
        for chunk in filter(None, chunks):
            if (size := size + len(chunk)) > LONGEST:
                raise ValueError(f"the record has over {LONGEST:,} characters")
            yield chunk.encode()

    def events() -> Iterator[tuple[str, Any]]:
        depth = 0
        for event in ijson.basic_parse(ijson.from_iter(source()), multiple_values=True):
            if (depth := depth + _NESTING.get(event[0], 0)) > _DEEPEST:
                raise ValueError(_TOO_DEEP)
            yield event

    try:
        for item in ijson.items(ijson.parse(events()), "item" if array else ""):
            yield item
            size = 0
    except ijson.JSONError as error:
        raise ValueError(f"JSON is malformed: {str(error).splitlines()[0]}") from error


def discourse_json(dialogue: Dialogue) -> dict[str, Any]:
    """The dialogue as a discourse JSON record."""
    units = zip(dialogue.speakers, dialogue.texts, strict=True)
    return {
        "id": dialogue.id,
        "edus": [{"speaker": speaker, "text": text} for speaker, text in units],
        "relations": [
            {"x": x, "y": y, "type": label} | ({} if chance is None else {"probability": chance})
            for x, y, label, chance in dialogue.scored_links()
        ],
    }


def _dialogue(record: _Record, oddities: Counter[str]) -> Dialogue:
    if record.edus is not None:
        return _discourse(record, record.edus, oddities)
    if record.messages is not None:
        return _discourse(record, [message.unit() for message in record.messages], oddities)
    if record.context is None or record.answer is None:
        raise ValueError("it has neither `edus`, nor `messages`, nor `context` and `answer`")
    texts = [*record.context, record.answer]
    if record.ctx_spk is None and record.relation_at is not None:
        return _without_speakers(record, record.relation_at, texts)
    return _addressee(record, texts, oddities)


def _discourse(record: _Record, units: list[_Unit], oddities: Counter[str]) -> Dialogue:
    if not units:
        raise ValueError(f"`{'messages' if record.edus is None else 'edus'}` is empty")
    links: list[Link] = [(r.x, r.y, r.type or None) for r in record.relations or ()]
    _check_range("relations", links, len(units))
    pairs = {(parent, child) for parent, child, _ in links}
    oddities["repeated pairs"] += len(links) - len(pairs)
    oddities["extra parents"] += len(pairs) - len({child for _, child in pairs})
    oddities["backward links"] += sum(parent > child for parent, child in pairs)
    oddities["self-links"] += sum(parent == child for parent, child in pairs)
    return Dialogue([str(u.speaker) for u in units], [u.text for u in units], links, record.id)


def _addressee(record: _Record, texts: list[str], oddities: Counter[str]) -> Dialogue:
    if None in (record.ans_spk, record.ans_adr) or record.ctx_spk is None or record.ctx_adr is None:
        keys = ("ctx_spk", "ctx_adr", "ans_spk", "ans_adr")
        raise ValueError(
            "it lacks " + ", ".join(f"`{k}`" for k in keys if getattr(record, k) is None)
        )
    if not len(record.ctx_spk) == len(record.ctx_adr) == len(texts) - 1:
        raise ValueError(
            f"`context` has {len(texts) - 1} utterances, but `ctx_spk` has "
            f"{len(record.ctx_spk)} entries and `ctx_adr` {len(record.ctx_adr)}"
        )
    speakers = [*record.ctx_spk, record.ans_spk]
    if -1 in speakers:
        raise ValueError("a speaker number is -1, which only an addressee may be")
    links = addressee_links(speakers, [*record.ctx_adr, record.ans_adr], oddities)
    return Dialogue(list(map(str, speakers)), texts, links, record.id)


def _without_speakers(
    record: _Record, replies: list[tuple[int, int]], texts: list[str]
) -> Dialogue:
    """Hu's first release: `relation_user` pairs the utterances of one speaker."""
    links: list[Link] = [(parent, child, None) for child, parent in replies if parent != -1]
    if record.ans_idx != -1:
        links.append((record.ans_idx, len(texts) - 1, None))
    _check_range("relation_at` or `ans_idx", links, len(texts))
    _check_range("relation_user", record.relation_user, len(texts))
    speakers = list(range(len(texts)))
    for one, other in record.relation_user:
        kept, merged = sorted((speakers[one], speakers[other]))
        speakers = [kept if speaker == merged else speaker for speaker in speakers]
    return Dialogue([str(s + 1) for s in speakers], texts, list(dict.fromkeys(links)), record.id)


def _check_range(key: str, pairs: Iterable[tuple[Any, ...]], units: int) -> None:
    for one, other, *_ in pairs:
        if not (0 <= one < units and 0 <= other < units):
            raise ValueError(
                f"`{key}` links units {one} and {other}, but the units are 0 to {units - 1}"
            )
