"""Makes a call on both servers, and raises unless they agree or differ in a listed way."""

import reprlib
import time

from client import COUNTS

from .side import Answer

_ABSENT = "(absent)"
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 90
_brief.maxdict = _brief.maxlist = 12


class Mismatch(Exception):
    pass


class Comparison:
    def __init__(self, reference, candidate, differences, verbose):
        self.reference, self.candidate, self._verbose = reference, candidate, verbose
        self._outcomes = {
            case: (row.buslane, row.elasticmq) for row in differences for case in row.cases
        }
        self._fields = {field for row in differences for field in row.fields}
        self._seen = set()
        self.history = []
        self.compared = 0

    def forget(self):
        self.reference.forget()
        self.candidate.forget()

    def unseen(self):
        return sorted((self._fields | set(self._outcomes)) - self._seen)

    def may_part(self, case):
        """Whether just one server carries this out, after which their queues differ."""
        return any(o == "ok" or o.startswith("entry") for o in self._outcomes.get(case, ()))

    def call(self, action, case=None, **parameters):
        """Returns the candidate's answer."""
        self._note(action, parameters)
        expected = self.reference.call(action, parameters)
        return self._compare(action, case, self.candidate.call(action, parameters), expected)

    def receive_all(self, queue, case=None, **parameters):
        """Takes all that is visible, since which messages one receive gets is a server's choice."""
        self._note("receive_message until empty", {"QueueUrl": queue, **parameters})
        # A FIFO receive may hold one message of a group or several.
        most = 1 if queue.endswith(".fifo") else 10
        parameters = {"QueueUrl": queue, "MaxNumberOfMessages": most, **parameters}
        expected = _drain(self.reference, parameters, 0)
        found = _drain(self.candidate, parameters, len(expected.fields.get("Messages", [])))
        return self._compare("receive_message", case, found, expected).fields.get("Messages", [])

    def counts(self, queue):
        """The counts are approximate, so they get some time to agree."""
        parameters = {"QueueUrl": queue, "AttributeNames": COUNTS}
        self._note("get_queue_attributes", parameters)
        deadline = time.monotonic() + 5
        while True:
            found = self.candidate.call("get_queue_attributes", parameters)
            expected = self.reference.call("get_queue_attributes", parameters)
            if found == expected or time.monotonic() > deadline:
                return self._compare("get_queue_attributes", None, found, expected)
            time.sleep(0.05)

    def _note(self, action, parameters):
        self.history.append(f"{action} {_brief.repr(parameters)}")
        if self._verbose:
            print(self.history[-1])

    def _compare(self, action, case, found, expected):
        self.compared += 1
        outcomes = found.outcome, expected.outcome
        if found.outcome == expected.outcome:
            self._compare_fields((action, case), [], found.fields, expected.fields)
        elif self._outcomes.get(case) == outcomes:
            self._seen.add(case)
        else:
            raise Mismatch("buslane: {}; ElasticMQ: {}".format(*outcomes))
        return found

    def _compare_fields(self, scopes, path, found, expected):
        if found == expected:
            return
        listed = self._fields & {f"{scope}: {key}" for scope in scopes for key in path[-1:]}
        if listed:
            self._seen |= listed
        elif isinstance(found, dict) and isinstance(expected, dict):
            for key in found | expected:
                inner = found.get(key, _ABSENT), expected.get(key, _ABSENT)
                self._compare_fields(scopes, [*path, key], *inner)
        elif isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
            for index, inner in enumerate(zip(found, expected, strict=True)):
                self._compare_fields(scopes, [*path, index], *inner)
        else:
            raise Mismatch(
                f"at {path}, buslane: {_brief.repr(found)}; ElasticMQ: {_brief.repr(expected)}"
            )


def _drain(side, parameters, due):
    """Waits for the messages that are due, and goes on until a receive is empty."""
    messages = []
    while True:
        answer = side.call(
            "receive_message", parameters | {"WaitTimeSeconds": 5 if len(messages) < due else 0}
        )
        if answer.outcome != "ok":
            return answer
        if not answer.fields.get("Messages"):
            return Answer("ok", {"Messages": sorted(messages, key=lambda m: m["MessageId"])})
        messages += answer.fields["Messages"]
