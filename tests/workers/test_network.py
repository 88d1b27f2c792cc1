"""Workers and readers, when the way to the server fails or the token changes."""

import itertools
import subprocess
import threading

import pytest
from harness import PATIENCE
from proxy import Answer
from scene import BUSLANE

row, only = pytest.mark.row, pytest.mark.only

FOREIGN = {
    "text-404": Answer(404, "text/plain", b"404 page not found"),
    "html-401": Answer(401, "text/html", b"<h1>Sign in</h1>"),
    "json-403": Answer(403, "application/json", b'{"status":403,"code":"waf","detail":"no"}'),
    "problem-410": Answer(410, "application/problem+json", b'{"type":"about:blank","status":410}'),
    "redirect": Answer(302, "text/plain", b""),
    "html-200": Answer(200, "text/html", b"<h1>Back soon</h1>"),
    "json-200": Answer(200, "application/json", b'{"status":"maintenance"}'),
}


def answer_once(scene, answer, *verbs):
    """The proxy answers the next request for each verb. Returns the verbs that are still to come."""
    waiting = set(verbs)

    def intercept(request):
        if request.verb not in waiting:
            return None
        waiting.discard(request.verb)
        return answer

    scene.proxy.intercept = intercept
    return waiting


@row("A proxy answers in buslane's place")
@pytest.mark.parametrize("answer", FOREIGN.values(), ids=FOREIGN)
def test_a_worker_and_a_reader_wait_out_a_proxy(scene, answer):
    scene.set_group(maxDeliveries=1)
    scene.publish("a", held=True)
    scene.work()
    scene.read()
    scene.until(lambda: scene.starts() and scene.names_read())

    waiting = answer_once(scene, answer, "ack", "nack", "consume", "stream", "message")
    scene.proxy.cut()
    scene.release("a")
    scene.publish("b", "fail")
    scene.until_settled()
    scene.until(lambda: scene.names_read() == ["a", "b"])
    assert waiting in ({"stream"}, {"message"})
    assert scene.deliveries() == [("a", 1), ("b", 1)]
    assert scene.dead_letters() == {"b": "max_deliveries"}


@row("A proxy answers in buslane's place")
def test_they_wait_it_out_at_their_start_too(scene):
    scene.publish("a")
    answer_once(scene, FOREIGN["text-404"], "consume", "stream", "t")
    scene.work()
    scene.read()
    scene.until_settled()
    scene.until(lambda: scene.names_read() == ["a"])


@row("A proxy answers in buslane's place")
def test_a_proxy_cannot_end_a_lease(scene):
    scene.set_group(leaseMs=9000)
    scene.publish("a", held=True)
    answer_once(scene, FOREIGN["text-404"], "extend")
    scene.work()
    scene.until(lambda: any(request.status == 200 for request in scene.proxy.seen("extend")))
    scene.release("a")
    scene.until_settled()
    assert scene.deliveries() == [("a", 1)]


@row("A proxy answers in buslane's place")
@only("command")
@pytest.mark.parametrize("answer", FOREIGN.values(), ids=FOREIGN)
def test_no_command_takes_it_for_a_result(scene, answer):
    scene.proxy.intercept = lambda _request: answer
    for words in [
        "publish t 1",
        "kv put b k v",
        "kv get b k",
        "stream publish s x",
        "topic delete t",
    ]:
        assert scene.run([BUSLANE, *words.split()]).wait(PATIENCE) == 5, words
    assert scene.text("stdout") == ""


@row("The server is away")
def test_a_worker_and_a_reader_outlive_a_crash(scene):
    scene.publish("a", held=True)
    scene.work()
    scene.read()
    scene.until(lambda: scene.starts() and scene.names_read())
    scene.server.kill()
    scene.release("a")
    scene.until(lambda: len(scene.proxy.seen("ack")) > 1)
    scene.server.start()
    scene.publish("b")
    scene.until_settled()
    scene.until(lambda: scene.names_read() == ["a", "b"])
    assert scene.deliveries() == [("a", 1), ("b", 1)]


@row("A connection is silent or slow")
@pytest.mark.parametrize("call", ["ack", "extend"])
def test_a_job_does_not_run_again_when_every_connection_is_dropped(scene, call):
    # Acks that overlap leave the worker more idle connections than it makes attempts.
    names = "abcdefgh"
    arrived, have_all_arrived = set(), threading.Event()

    def gather(request):
        if request.verb == "ack":
            arrived.add(request.body["deliveryToken"])
            if len(arrived) == len(names):
                have_all_arrived.set()
            have_all_arrived.wait(PATIENCE)

    scene.proxy.intercept = gather
    for name in names:
        scene.publish(name)
    scene.work(len(names))
    scene.until_settled()

    scene.set_group(leaseMs=9000)
    scene.publish("last", held=True)
    scene.until_started(len(names) + 1)
    scene.proxy.silence()
    if call == "extend":
        scene.until(lambda: any(request.status == 200 for request in scene.proxy.seen("extend")))
    scene.release("last")
    scene.until_settled()
    assert [start.delivery for start in scene.starts() if start.name == "last"] == [1]


@row("A connection is silent or slow")
def test_a_slow_attempt_is_not_given_up(scene):
    """The first extension passes only once a second was sent, and no other is ever answered."""
    scene.set_group(leaseMs=9000)
    scene.publish("a", held=True)
    numbers, has_company, test_ended = itertools.count(), threading.Event(), threading.Event()

    def delay(request):
        if request.verb == "extend":
            if next(numbers) == 0:
                has_company.wait(PATIENCE)
            else:
                has_company.set()
                test_ended.wait(PATIENCE)

    scene.proxy.intercept = delay
    scene.work()
    scene.until(has_company.is_set)
    scene.release("a")
    scene.until_settled()
    test_ended.set()
    assert scene.deliveries() == [("a", 1)]
    assert scene.proxy.seen("ack")[0].body != scene.proxy.seen("extend")[0].body


@row("The token's file changes")
def test_a_worker_and_a_reader_read_it_again(scene):
    file = scene.directory / "token"
    file.write_text(scene.token + "\n")
    scene.publish("a", held=True)
    scene.work(token="file:token")
    scene.read(token="file:token")
    scene.until(lambda: scene.starts() and scene.names_read())

    # It stands for a token that has expired before its successor is there.
    file.write_text("not.a.token")
    scene.proxy.cut()
    scene.release("a")
    scene.until(lambda: len({one.verb for one in scene.proxy.requests if one.status == 401}) == 2)
    renewed = scene.call("POST", "token", ttl="1h")["token"]
    file.write_text(renewed)
    scene.until_settled()
    scene.publish("b")
    scene.until(lambda: scene.names_read() == ["a", "b"])
    scene.until_settled()

    # While the file is being replaced, the last token serves.
    file.unlink()
    scene.publish("c")
    scene.until_settled()
    assert scene.deliveries() == [("a", 1), ("b", 1), ("c", 1)]
    assert scene.proxy.seen("ack")[-1].token == renewed


@row("The token's file changes")
@only("command")
def test_an_org_follows_the_signing_key(scene):
    key = ["--signing-key", "key.json"]
    org = scene.call("GET", "usage")["org"]
    scene.publish("a")
    scene.run([BUSLANE, "tail", "t", "--from-beginning", "--org", org, *key])
    scene.until(scene.names_read)
    for change in ("rotate", "retire"):
        assert (
            subprocess.run(
                [BUSLANE, "key", change, *key], cwd=scene.directory, check=False
            ).returncode
            == 0
        )

    def is_refused():
        scene.proxy.cut()
        return any(request.status == 401 for request in scene.proxy.requests)

    scene.until(is_refused)
    publish = [BUSLANE, "publish", "t", "b return", "--org", org, "--url", scene.server.url, *key]
    subprocess.run(publish, cwd=scene.directory, check=True)
    scene.until(lambda: scene.names_read() == ["a", "b"])


@row("buslane refuses the token or a name")
def test_a_refusal_ends_them_and_is_named(scene):
    programs = [scene.work(token="junk"), scene.read(token="junk"), scene.work(topic="a..b")]
    assert all(program.wait(PATIENCE) > 0 for program in programs)
    assert "401" in scene.text("stderr") and "400" in scene.text("stderr")


@row("buslane refuses the token or a name")
def test_running_handlers_are_settled_first(scene):
    scene.publish("a", held=True)
    worker = scene.work(2)
    scene.until_started(1)
    problem = b'{"type":"about:blank","status":403,"code":"forbidden","detail":"not this topic"}'
    waiting = answer_once(scene, Answer(403, "application/problem+json", problem), "consume")
    scene.until(lambda: not waiting)
    scene.release("a")
    assert worker.wait(PATIENCE) > 0
    assert scene.unsettled() == (0, 0)
