"""--notify, with real processes, a real broker and a webhook on loopback."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import driftspan as ds
from driftspan.jobs import _notify
from driftspan.jobs._wording import compose
from tests.live import DRIFTSPAN, FAULTS, Inbox, broker, faulty_plant, running, statuses, wait_for

TABLE = faulty_plant()
TEXT = TABLE.to_csv(index=False)
WATCH = "monitor", "-", "--events", "--state", "s"


@pytest.fixture
def inbox(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(_notify, "_GAP_S", 0.01)
    inbox = Inbox()
    yield inbox
    inbox.stop()


def pairs(outcome):
    return {(m["id"], m["status"]) for m in map(json.loads, outcome.stdout.splitlines())}


def append(text):
    with Path("log.csv").open("a") as log:
        log.write(text)


def rows_learnt():
    return ds.load("s").n_samples_seen_ if Path("s").exists() else 0


def check_prompt_alerts(inbox, send):
    """`send` delivers some rows. Each fault is held at the row that establishes it."""
    events = ds.Monitor().track(TABLE.drop(columns="time")).events
    assert [event.start for event in events] == list(FAULTS)
    done, delays = 0, []
    for number, event in enumerate(events):
        send(done, event.opened)
        wait_for(lambda event=event: rows_learnt() == event.opened)
        wait_for(lambda number=number: len(inbox.told()) == 2 * number)
        sent_at, done = time.monotonic(), event.opened + 1
        send(event.opened, done)
        wait_for(lambda number=number: len(inbox.told()) > 2 * number)
        (_, status), came_at = max(inbox.told().items(), key=lambda told: told[1])
        assert status == "opened"
        assert event.opened < event.end
        delays.append(came_at - sent_at)
    print("Seconds from the row to the receiver:", delays)
    assert min(delays) < 2  # A loaded machine may hold up one of them.


def test_a_fault_in_a_followed_log_is_told_while_it_lasts(cli, inbox):
    append(TABLE[:0].to_csv(index=False))
    options = "--follow", "--state", "s", "--checkpoint-seconds", 0.1, "--silent-after", "inf"
    with running(*DRIFTSPAN, "monitor", "log.csv", *options, "-o", "out", "--notify", inbox.url):
        check_prompt_alerts(
            inbox, lambda a, b: append(TABLE[a:b].to_csv(index=False, header=False))
        )
    title, body = (inbox.received[0][1][key] for key in ("title", "message"))
    assert title == "log.csv: deviation"
    assert "Out of line: flow (seen" in body
    assert "Since 2024-01-01 05:00:00" in body


def test_a_fault_that_comes_over_mqtt_is_told_while_it_lasts(cli, inbox, tmp_path):
    lines = TABLE.to_json(orient="records", lines=True).splitlines(keepends=True)
    options = "--checkpoint-seconds", 0.1, "--silent-after", "inf", "--notify", inbox.url
    with ExitStack() as stack:
        port = stack.enter_context(broker(tmp_path))
        server = "-h", "127.0.0.1", "-p", str(port), "-q", "1", "-t"

        def subscribe(topic):
            # A lasting session keeps the messages that come before its reader does.
            session = "mosquitto_sub", *server, topic, "-c", "-i", topic
            subprocess.run([*session, "-E"], check=True)
            return stack.enter_context(running(*session, stdout=subprocess.PIPE)).stdout

        def publish(start, stop):
            text = "".join(lines[start:stop]).encode()
            subprocess.run(["mosquitto_pub", *server, "readings", "-l"], input=text, check=True)

        readings, alerts = subscribe("readings"), subscribe("alerts")
        command = *DRIFTSPAN, *WATCH, *options, "--notify", f"mqtt://127.0.0.1:{port}/alerts?qos=1"
        stack.enter_context(running(*command, stdin=readings, stdout=subprocess.DEVNULL))
        check_prompt_alerts(inbox, publish)
        assert alerts.readline().strip() == b"standard input: deviation"


def test_kills_rotation_and_a_dead_receiver_lose_and_double_nothing(cli, inbox):
    rng, table = np.random.default_rng(0), faulty_plant(3000)
    for start in range(1100, 2900, 350):
        table.loc[start : start + 39, rng.choice(table.columns[1:])] += 5
    table.to_csv("whole.csv", index=False)
    whole = cli("monitor", "whole.csv", "-o", "whole", "--events", "--no-report")
    assert len(pairs(whole)) >= 2 * 7

    header, *lines = table.to_csv(index=False).splitlines(keepends=True)
    command = *DRIFTSPAN, "monitor", "log.csv", "--follow", "-o", "out", "--state", "s"
    command += "--checkpoint-seconds", 0.2, "--silent-after", "inf", "--notify", inbox.url
    append(header)

    def n_scored():
        return (
            Path("out/scores.csv").exists() and Path("out/scores.csv").read_text().count("\n") - 1
        )

    for life, first in enumerate(range(0, 3000, 500)):
        if life in (2, 4):
            inbox.stop() if life == 2 else inbox.start()
        with running(*command, stderr=subprocess.DEVNULL) as process:
            append("".join(lines[first : first + 150]))
            wait_for(lambda first=first: n_scored() == first + 150)
            killed_at, rotated_at = rng.choice(range(first + 150, first + 500, 10), 2)
            for row in range(first + 150, first + 500, 10):
                if row == rotated_at:
                    Path("log.csv").rename(f"log.csv-2024030{life + 1}")
                    append(header)
                text = "".join(lines[row : row + 10])
                append(text[:-7])
                time.sleep(rng.uniform(0, 0.05) * (row <= killed_at))
                if row == killed_at:
                    process.kill()
                append(text[-7:])
        assert process.returncode == -signal.SIGKILL
    with running(*command, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: n_scored() == 3000 and pairs(whole) <= inbox.told().keys())
        process.terminate()
        assert process.wait() == 0
    assert rows_learnt() == 3000
    assert {pair for pair in inbox.told() if pair[1] != "updated"} == pairs(whole)
    for name in "events.csv", "scores.csv", "cleaned.csv":
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


def test_messages_wait_for_a_receiver_and_its_secret_is_written_nowhere(
    cli, inbox, monkeypatch, caplog
):
    caplog.set_level(1)
    monkeypatch.setenv("DRIFTSPAN_NOTIFY", inbox.url)
    with monkeypatch.context() as patch:
        patch.setattr(_notify, "_LAST_CHANCE_S", 1)
        inbox.is_failing = True
        first = cli(*WATCH, "-o", "out", stdin=TEXT)
    assert "not delivered: 4. The next run sends them." in first.stderr
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    ours = [r.getMessage() for r in caplog.records if not r.name.startswith("urllib3")]
    assert b"hunter2" not in written + (first.stdout + first.stderr + "".join(ours)).encode()

    inbox.is_failing = False
    assert not cli(*WATCH, "-o", "out", stdin=TEXT).stdout
    assert inbox.told().keys() == pairs(first)
    count = len(inbox.received)
    cli(*WATCH, "-o", "out", stdin=TEXT)
    assert len(inbox.received) == count


def test_a_receiver_that_hangs_holds_up_neither_the_rows_nor_another(cli, inbox, monkeypatch):
    hung = Inbox()
    hung.is_released.clear()
    monkeypatch.setattr(_notify, "_LAST_CHANCE_S", 2)
    try:
        outcome = cli(*WATCH, "--notify", f"{hung.url}?rto=600", "--notify", inbox.url, stdin=TEXT)
        assert rows_learnt() == len(TABLE)
        wait_for(lambda: inbox.received)
        assert (hung.received, len(pairs(outcome))) == ([], 4)
    finally:
        hung.stop()


def test_a_flood_is_merged_and_every_id_arrives(cli, inbox):
    fleet = pd.concat(TABLE[:360].assign(device=f"pump {k}") for k in range(60))
    command = "monitor", "-", "--by", "device", "--events", "--notify", inbox.url
    outcome = cli(*command, stdin=fleet.to_csv(index=False))
    assert len(pairs(outcome)) == 120
    assert inbox.told().keys() == pairs(outcome)
    assert len(inbox.received) <= _notify._BURST + 1


def message(number, **entries):
    plain = {"status": "opened", "kind": "deviation", "source": "plant.csv", "text": "Out of line."}
    return (
        plain
        | {"id": f"{number:016x}", "start_time": "2024-01-01T00:00:00+00:00", "end_time": None}
        | entries
    )


@pytest.mark.parametrize("room", [60, 120, 1500, 24_000])
def test_each_notification_fits_its_service(room):
    left = [message(k, stream=f"pump {k}", text="Long. " * 20) for k in range(300)]
    expected, told = {(m["id"], "opened") for m in left}, set()
    while left:
        title, body, count = compose(left, room)
        assert len(title + body) <= room
        told, left = told | statuses(body), left[count:]
    assert told == expected


def test_a_users_text_stays_text(cli, inbox):
    names = {"flow": "<b>@everyone</b> <!channel>\x1b"}
    text = TABLE[:400].rename(columns=names).to_csv(index=False)
    cli("monitor", "-", "--events", "--notify", f"{inbox.url}?format=html", stdin=text)
    body = inbox.received[0][1]["message"]
    assert "&lt;b&gt;" in body
    assert not any(word in body for word in ("<b>", "@everyone", "&lt;!channel", "\x1b"))


def test_a_file_without_dates_is_told_by_its_rows(cli, inbox):
    TABLE[:400].drop(columns="time").to_csv("plant.csv", index=False)
    cli("monitor", "plant.csv", "--notify", inbox.url)
    assert "From row 300." in inbox.received[0][1]["message"]


def test_a_bad_url_is_refused_unseen_before_any_work(cli):
    outcome = cli(*WATCH, "-o", "out", "--notify", "nothing://ann:hunter2@x", stdin=TEXT, status=2)
    assert "URL number 1" in outcome.stderr
    assert "hunter2" not in outcome.stderr
    assert not any(Path(name).exists() for name in ("s", "out"))


def test_a_second_url_without_its_option_is_not_shown_as_an_input(cli):
    url = "json://ann:hunter2@127.0.0.1/hook?key=hunter2"
    message = cli("monitor", "plant.csv", url, "-o", "out", status=2).stderr
    assert "--notify of its own" in message
    assert "hunter2" not in message
