"""Event messages as a person reads them: one notification for as many as fit."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

from driftspan.jobs._events import Message, in_words

_MOST_IN_FULL = 10
_LEAST_SHARE = 9  # The characters that a message takes: half an id and a comma.
_LONGEST_NAME = 60
_OFFSETS = {
    "start": "From row {:,}.",
    "start_s": "From {:,.1f} s into the recording.",
    "start_sample": "From sample {:,.0f}.",
}
_NEWS = {"updated": " goes on", "closed": " is over"}
# In a chat, these would call people: a column named "@everyone" or "<!channel>".
_MENTION = re.compile(r"(?<![^\W_])@(?=\w)|<(?=[!@#])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def compose(messages: Sequence[Message], room: int) -> tuple[str, str, int]:
    """A title and a body of `room` characters together, and how many of the messages they cover.

    The first few events are told in full, and the others by status, kind and id.
    """
    count, n_in_full = min(len(messages), room // _LEAST_SHARE), _MOST_IN_FULL
    while True:
        by_event: dict[str, list[Message]] = defaultdict(list)
        for message in messages[:count]:
            by_event[message["id"]].append(message)
        stories = list(by_event.values())
        title = _title(stories)
        body = "\n\n".join([*map(_in_full, stories[:n_in_full]), *_in_short(stories[n_in_full:])])
        if len(title) + len(body) <= room:
            return title, body, count
        if count == 1:
            brief = f"{_status(stories[0])} {messages[0]['id']} {_plain(messages[0]['text'])}"
            return title[: room // 3], brief[: room - room // 3], 1
        if n_in_full > 2:
            n_in_full //= 2
        else:
            count = count * 3 // 4


def _status(story: list[Message]) -> str:
    statuses = dict.fromkeys(message["status"] for message in story)
    return " and ".join(s for s in statuses if s != "updated") or "updated"


def _kind(story: list[Message]) -> str:
    return str(story[-1]["kind"]).replace("_", " ")


def _source(story: list[Message]) -> str:
    name = _plain(story[-1]["source"])
    return name if len(name) <= _LONGEST_NAME else f"...{name[-_LONGEST_NAME:]}"


def _title(stories: list[list[Message]]) -> str:
    sources = set(map(_source, stories))
    where = sources.pop() if len(sources) == 1 else f"{len(sources):,} streams"
    if len(stories) == 1:
        return f"{where}: {_kind(stories[0])}{_NEWS.get(_status(stories[0]), '')}"
    kinds = Counter(map(_kind, stories)).most_common()
    return f"{where}: {len(stories):,} events ({', '.join(f'{n:,} {kind}' for kind, n in kinds)})"


def _in_full(story: list[Message]) -> str:
    latest = story[-1]
    lines = [_plain(latest["text"])]
    start = datetime.fromisoformat(latest["start_time"])
    when = f"{start:%Y-%m-%d %H:%M:%S %z}"
    if latest.get("time_is_estimated"):
        lines += [form.format(latest[name]) for name, form in _OFFSETS.items() if name in latest]
    elif not latest["end_time"]:
        lines.append(f"Since {when}.")
    elif seconds := (datetime.fromisoformat(latest["end_time"]) - start).total_seconds():
        lines.append(f"From {when}, for {in_words(seconds)}.")
    else:
        lines.append(f"At {when}.")
    if latest.get("interrupted"):
        lines.append("It may still be going on: the input broke off.")
    return "\n".join([*lines, f"{_source(story)}, {_kind(story)} {latest['id']}: {_status(story)}"])


def _in_short(stories: list[list[Message]]) -> list[str]:
    groups: dict[str, list[str]] = defaultdict(list)
    for story in stories:
        stream = story[-1].get("stream")
        place = f" ({_plain(stream)[:_LONGEST_NAME]})" if stream else ""
        groups[f"{_kind(story)} {_status(story)}"].append(story[-1]["id"] + place)
    return [f"{len(ids):,} more, {what}: {', '.join(ids)}" for what, ids in groups.items()]


def _plain(text: str) -> str:
    return _MENTION.sub("\\g<0>\N{WORD JOINER}", _CONTROL.sub(" ", text))
