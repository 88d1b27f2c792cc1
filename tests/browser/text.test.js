// The console's modules that need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";

import * as format from "../../crates/endpoints/http/src/console/assets/format.js";
import {
  layOut,
  parseKeepingPayloads,
} from "../../crates/endpoints/http/src/console/assets/json.js";

const PAYLOADS = [
  "null",
  "18446744073709551617",
  '"a \\" , } ] \\\\"',
  '{"payload": {"payload": [1.0, {}, []]}, "2": 1e400, "1": ""}',
  '[ "payload" ,\n\t{ } ]',
];

test("a payload keeps its text wherever it stands in a message", () => {
  for (const payload of PAYLOADS) {
    const headers = '"headers":{"payload":"x"},"topic":"payload"';
    for (const message of [
      `{"payload":${payload},${headers}}`,
      `{${headers},"payload": ${payload} }`,
    ]) {
      const expected = { payload, headers: { payload: "x" }, topic: "payload" };
      assert.deepEqual(parseKeepingPayloads(message, 1), expected);
      const page = parseKeepingPayloads(`{"messages":[${message},${message}],"next":"1"}`, 3);
      assert.deepEqual(page, { messages: [expected, expected], next: "1" });
    }
  }
});

test("layout changes only white space, also of a text that is cut short", () => {
  const laidOut = (text) => [...layOut(text)].map(([, piece]) => piece).join("");
  const value = { a: [1, "b: c", {}], d: { e: [] } };
  assert.equal(laidOut(JSON.stringify(value)), JSON.stringify(value, null, 2));
  for (const payload of PAYLOADS) {
    for (let length = 0; length <= payload.length; length++) {
      const text = payload.slice(0, length);
      assert.equal(laidOut(text).replace(/\s/g, ""), text.replace(/\s/g, ""));
    }
  }
});

test("a setting that is shown and saved again is unchanged", () => {
  for (const value of [1, 999, 1024, 90_061_001, 604_800_000, 3 * 2 ** 40]) {
    assert.equal(format.parseDuration(format.duration(value)), value);
    assert.equal(format.parseSize(format.exactSize(value)), value);
  }
  for (const text of ["5", "-1s", "1 week", "s", "1e3s"]) {
    assert.throws(() => format.parseDuration(text), /a number and a unit/);
  }
});

test("a time that is shown is read back, and one that does not exist is refused", () => {
  const now = Math.floor(Date.now() / 1000) * 1000;
  for (let days = -400; days <= 400; days += 20) {
    const noon = new Date(now + days * 86_400_000).setHours(12);
    assert.equal(Date.parse(format.parseTime(format.clock(noon))), noon);
  }
  for (const text of ["2027-03-03T15:05:30+01:00", "1804082730", "1804082730000"]) {
    assert.equal(format.parseTime(text), "2027-03-03T14:05:30.000Z");
  }
  const exact = "2027-03-03T14:05:30.123456789Z";
  assert.equal(format.parseTime(exact), exact);
  for (const text of ["30 Feb 10:00", "2027-02-30T10:00:00Z", "24:00", "3 Foo 10:00", "17", ""]) {
    assert.throws(() => format.parseTime(text), /write a time/, text);
  }
});
