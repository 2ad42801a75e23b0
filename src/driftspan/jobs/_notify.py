"""Send the outbox through Apprise: a thread for each receiver, so that none holds up anything."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from driftspan.errors import InputError, import_extra
from driftspan.jobs._events import Message
from driftspan.jobs._outbox import Outbox
from driftspan.jobs._wording import compose

# So many notifications go out as their messages come. Then there is one in each period, with all
# that has gathered meanwhile.
_BURST, _PERIOD_S, _GAP_S = 20, 15.0, 0.25
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0
_ANSWER_S = 30.0  # With Apprise's 4 s, a slow receiver would get the same message for ever.
_MOST_MERGED = 2000
_LEAST_ROOM = 60  # For a status, an id and a few words.
_LAST_CHANCE_S = 5.0  # At the end, the wait for a receiver that takes nothing.

_log = logging.getLogger("driftspan")


class Receiver:
    """One URL. `name` is its service and a count: any other part of a URL may be a secret."""

    def __init__(self, url: str, number: int, services: Counter[str]) -> None:
        self._client = import_extra("apprise", "notify").Apprise()
        with suppress(Exception):  # A plugin's complaint may quote the URL.
            self._client.add(url)
        if len(self._client) != 1:
            raise InputError(
                f"Apprise cannot use URL number {number} of --notify (not shown, as it may hold a "
                "secret). Examples: ntfys://ntfy.sh/TOPIC, mqtt://HOST/TOPIC, and for a webhook "
                "json://HOST/PATH or jsons://HOST/PATH."
            )
        service = self._client[0]
        if "rto=" not in url:
            service.socket_read_timeout = max(service.socket_read_timeout, _ANSWER_S)
        services[kind := str(service.service_name)] += 1
        self.name = kind if services[kind] == 1 else f"{kind} {services[kind]}"
        # Escaping for HTML or Markdown lengthens the text.
        self._room = max(_LEAST_ROOM, service.body_maxlen * 3 // 4)

    def send(self, messages: Sequence[Message]) -> int:
        """Send one notification; return how many of the messages it held, or 0 if it failed."""
        title, body, count = compose(messages, self._room)
        latest = {message["id"]: message for message in messages[:count]}.values()
        is_open = any(message["status"] != "closed" for message in latest)
        with suppress(Exception):
            level = "warning" if is_open else "info"
            if self._client.notify(body, title, notify_type=level, body_format="text"):
                return count
        return 0


def receivers(urls: Sequence[str]) -> list[Receiver]:
    # Apprise logs URLs and the answers of servers.
    logging.getLogger("apprise").disabled = True
    services: Counter[str] = Counter()
    return [Receiver(url, k + 1, services) for k, url in enumerate(dict.fromkeys(urls))]


@contextmanager
def sending(
    receivers: Sequence[Receiver], outbox: Outbox, is_kept: bool
) -> Iterator[Callable[[], None]]:
    """Deliver what the outbox holds and gains. Yields a function to call when it has gained."""
    senders = [_Sender(receiver, outbox) for receiver in receivers]

    def wake() -> None:
        for sender in senders:
            sender.has_news.set()

    for sender in senders:
        sender.start()
    try:
        yield wake
    finally:
        try:
            for sender in senders:
                sender.hurry()
            for sender in senders:
                sender.wait()
        finally:
            for sender in senders:
                sender.is_abandoned = True
        if count := outbox.count_unsent():
            fate = "The next run sends them." if is_kept else "With --state they would be kept."
            _log.warning(f"Messages that were not delivered: {count:,}. {fate}")


class _Sender(threading.Thread):
    def __init__(self, receiver: Receiver, outbox: Outbox) -> None:
        super().__init__(daemon=True)
        self._receiver, self._outbox = receiver, outbox
        self.has_news, self._is_ending = threading.Event(), threading.Event()
        self.is_abandoned = False
        self._free_at = self._sent_at = time.monotonic()
        self._n_failures = 0

    def hurry(self) -> None:
        self._sent_at = time.monotonic()
        self._is_ending.set()
        self.has_news.set()

    def wait(self) -> None:
        """Until all is sent, or nothing has been for a while."""
        while self.is_alive() and (left_s := self._sent_at + _LAST_CHANCE_S - time.monotonic()) > 0:
            self.join(left_s)

    def run(self) -> None:
        while not self.is_abandoned:
            self.has_news.clear()
            is_last = self._is_ending.is_set()
            try:
                if unsent := self._outbox.unsent(self._receiver.name, _MOST_MERGED):
                    self._pause(self._send(unsent))
                elif is_last:
                    return
                else:
                    self.has_news.wait()
            except OSError:  # A full disk, which the stream itself reports.
                self._pause(_LONGEST_RETRY_S)

    def _send(self, unsent: list[tuple[int, Message]]) -> float:
        """Return the time until the next attempt."""
        name = self._receiver.name
        if not (count := self._receiver.send([message for _, message in unsent])):
            if not self._n_failures:
                _log.warning(
                    f"Could not notify {name}; trying again until it works. To see why, run: "
                    "apprise -vv -b test URL"
                )
            self._n_failures += 1
            return min(_FIRST_RETRY_S * 1.5 ** min(self._n_failures - 1, 20), _LONGEST_RETRY_S)
        self._outbox.mark_sent(name, unsent[count - 1][0])
        if self._n_failures:
            _log.info(f"Notifying {name} works again.")
        self._n_failures, self._sent_at = 0, time.monotonic()
        self._free_at = max(self._free_at, self._sent_at) + _PERIOD_S
        return self._free_at - self._sent_at - _BURST * _PERIOD_S

    def _pause(self, seconds: float) -> None:
        time.sleep(_GAP_S)
        self._is_ending.wait(max(seconds - _GAP_S, 0))
