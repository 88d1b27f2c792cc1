// The operator's page, on the ops port.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { launch, openTab, Server, until } from "./harness.js";
import { deadLetterAll, markup, PHONE, range } from "./scenario.js";

const browser = await launch();
after(() => browser.close());

/** A server of its own for each test, since the list shows every org. Any fault in the tab fails it. */
function scenario(name, body, options) {
  test(name, async (context) => {
    const server = await Server.start("[quotas]\ntopics = 100");
    context.after(() => server.stop());
    const token = server.run("token", "--operator");
    const { page, faults } = await openTab(browser, `${server.ops}/console/`, options);
    try {
      await body(operatorOf(page, server, token));
    } catch (error) {
      context.diagnostic(`The page said: ${await page.locator("body").innerText()}`.slice(0, 3000));
      throw error;
    } finally {
      await page.context().close();
    }
    assert.deepEqual(faults, []);
  });
}

function operatorOf(page, server, token) {
  const dialog = page.locator("dialog[open]");
  const button = (name, within = page) => within.getByRole("button", { name, exact: true });
  const press = (name, within) => button(name, within).click();
  const see = (text, within = page) => within.getByText(text).first().waitFor();
  const visit = (hash) => page.goto(`${server.ops}/console/#${hash}`);
  const row = (key) => page.locator(`tbody tr[data-key="${key}"]`);
  const texts = (locator) => locator.allTextContents();

  /** The bodies of the page's writes, and the queries of its listings. */
  const [writes, listings] = [[], []];
  page.on("request", (request) => {
    const { pathname, search } = new URL(request.url());
    if (request.method() === "PUT") writes.push(request.postDataJSON());
    if (pathname.endsWith("/v1/operator/orgs")) listings.push(search);
  });

  async function seeTexts(locator, expected) {
    await until(`the texts ${expected}`, async () => `${await texts(locator)}` === `${expected}`);
  }

  return {
    page,
    server,
    token,
    dialog,
    writes,
    listings,
    button,
    press,
    see,
    visit,
    row,
    seeTexts,
    seeOrgs: (names) => seeTexts(page.locator("tbody a"), names),
    seeCells: (key, expected) => seeTexts(row(key).locator("td"), expected),
    seeToast: (text) => see(text, page.locator("#toasts")),
    async signIn(route) {
      await visit(`token=${token}`);
      await page.locator('.live[data-state="ready"]').waitFor();
      if (route) await visit(route);
    },
    async saveQuotas(values) {
      if (!(await dialog.count())) await press("Edit quotas");
      for (const [label, text] of Object.entries(values)) {
        await dialog.getByLabel(label, { exact: true }).fill(text);
      }
      await press("Save");
    },
    /** Reads an org, or changes it, without the page. */
    async call(org, change) {
      const response = await fetch(`${server.ops}/v1/operator/orgs/${org}`, {
        method: change ? "PUT" : "GET",
        headers: { authorization: `Bearer ${token}` },
        body: JSON.stringify(change),
      });
      assert.equal(response.status, 200);
      return response.json();
    },
  };
}

/** Waits until a tenant's call is refused with this code, or with none. */
function untilOutcome(code, call) {
  const outcome = () =>
    call().then(
      () => null,
      (error) => error.message.match(/"code":"(\w+)"/)[1],
    );
  return until(`the outcome ${code}`, async () => (await outcome()) === code);
}

/** Five orgs, each the largest by one order. */
async function furnish(server) {
  const [stored, cached, behind, rejecting, broken] = "stored cached behind rejecting broken"
    .split(" ")
    .map((org) => server.tenant(org));
  await stored.publish("files", ["x".repeat(300_000)]);
  await stored.post("mq/stream", { name: "files", subjects: ["files.>"] });
  await stored.post("kv/settings");
  await cached.post("mq/stream", { name: "HOT", subjects: ["hot"], storage: "memory" });
  await cached.post("pubsub/publish", { subject: "hot", data: "x".repeat(5000) });
  await behind.publish("jobs", range(40));
  await rejecting.publish("jobs", range(3));
  await deadLetterAll(rejecting, "jobs");
  await broken.put("queue/topic/full", { maxBytes: 10 });
  await broken.put("queue/schedule/tick", { cron: "@every 1s", topic: "full", payload: "tick" });
}

scenario(
  "an empty server, signed in to by a link",
  async ({ page, server, signIn, see, press }) => {
    await signIn();
    await see("No orgs yet");
    assert.equal(page.url(), `${server.ops}/console/#/`);
    assert.equal(await page.evaluate(() => localStorage.length), 0);
    await page.reload();
    await see("No orgs yet");

    await press("Sign out");
    await see("Sign in as the operator");
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  },
);

scenario("only the operator's token signs in", async (operator) => {
  const { page, server, token, listings, see, press, visit } = operator;
  const tenant = server.tenant();
  const offer = async (text) => {
    await page.getByLabel("Token").fill(text);
    await press("Sign in");
  };
  await offer(tenant.token);
  await see("That is not the operator's token");
  await offer("password");
  await see("That is not a token");
  assert.deepEqual(listings, []);

  await visit(`token=${tenant.token}`);
  await see("That is not the operator's token");
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);

  await offer(token);
  await see("No orgs yet");
  server.run("token", "revoke", token);
  await until("the sign-in page", async () => {
    // The button may go at any moment, so the page presses it.
    await page.evaluate(() => document.querySelector(".heading button")?.click());
    return page.getByLabel("Token").isVisible();
  });
  await see(/You were signed out: .*revoked/);
});

scenario("the list shows use against limit, in each order", async (operator) => {
  const { page, server, call, signIn, press, see, row, seeTexts } = operator;
  await furnish(server);
  await call("stored", { quotas: { disk_bytes: "320KiB" } });
  await call("behind", { suspended: true, quotas: { topics: 1, memory_bytes: "unlimited" } });
  await until("the schedule to fail", async () => (await call("broken")).failing);
  await signIn();

  await see("5 orgs");
  await see(/^29\d(\.\d)? KiB of 320 KiB$/, row("stored"));
  await see("0 B with no limit", row("behind"));
  await seeTexts(row("stored").locator(".badge"), ["active", "Disk nearly full"]);
  await seeTexts(row("behind").locator(".badge"), ["suspended", "Topics full"]);

  for (const [label, org, figure] of [
    ["Memory", "cached", /KiB of 1 GiB$/],
    ["Backlog", "behind", /^40$/],
    ["Dead letters", "rejecting", /^3$/],
    ["Failing", "broken", /^1$/],
    ["Disk", "stored", /of 320 KiB$/],
  ]) {
    await press(label);
    await seeTexts(page.locator("th[aria-sort]"), [label]);
    assert.equal(await page.locator("tbody a").first().textContent(), org);
    assert.match(await row(org).locator(`[data-label="${label}"]`).textContent(), figure);
  }

  await row("stored").getByRole("link").click();
  await see(/^29\d(\.\d)? KiB$/, row("topic/files"));
  await see("files", row("stream/files"));
  await see("settings", row("bucket/settings"));
  await operator.visit("/orgs/broken");
  await operator.seeCells("schedule/tick", ["tick", "schedule"]);
});

scenario("the list is paged by the server, and its address keeps the place", async (operator) => {
  const { page, listings, call, signIn, press, see, visit, seeOrgs } = operator;
  const names = range(120).map((number) => `org-${String(number).padStart(3, "0")}`);
  for (const name of names) await call(name, { quotas: { topics: 5 } });
  await signIn();
  await seeOrgs(names.slice(0, 50));
  await press("Next");
  await seeOrgs(names.slice(50, 100));
  await see("51–100 of 120 orgs");
  assert.deepEqual(listings, ["?sort=disk&offset=0&limit=50", "?sort=disk&offset=50&limit=50"]);

  await page.getByRole("link", { name: "org-060" }).click();
  await see("Edit quotas");
  await page.goBack();
  await seeOrgs(names.slice(50, 100));

  await press("Backlog");
  await seeOrgs(names.slice(0, 50));
  await press("Previous");
  await see("101–120 of 120 orgs");

  await visit("/?sort=nonsense&page=99");
  await operator.seeTexts(page.locator("th[aria-sort]"), ["Disk"]);
  await seeOrgs(names.slice(100));
  await press("Previous");
  await seeOrgs(names.slice(50, 100));
});

scenario("the list is read once a minute, or when asked for", async (operator) => {
  const { page, listings, call, signIn, press, seeOrgs } = operator;
  await page.clock.install();
  await signIn();
  await call("first", { suspended: true });
  await page.clock.pauseAt(await page.evaluate(() => Date.now() + 30_000));
  await press("Refresh");
  await seeOrgs(["first"]);
  assert.equal(listings.length, 2);

  await call("second", { suspended: true });
  await page.clock.runFor(60_000);
  await seeOrgs(["first", "second"]);
  assert.equal(listings.length, 3);
});

scenario("changed quotas are sent alone, and bind the tenant", async (operator) => {
  const { page, server, dialog, writes, signIn, saveQuotas, seeCells, seeToast, see } = operator;
  const tenant = server.tenant("acme");
  await tenant.put("queue/topic/first", {});
  await signIn("/orgs/acme");
  await see("configured", operator.row("topics"));
  const { limits } = await tenant.get("usage");
  assert.equal(await page.locator(".limits tbody tr").count(), Object.keys(limits).length);

  await saveQuotas({ Topics: "1", Disk: "50GiB", Streams: "Unlimited", Buckets: "30,000" });
  await seeToast("Changed 4 quotas of acme");
  await seeCells("topics", ["Topics", "1", "1", "Full", "stored"]);
  await seeCells("streams", ["Streams", "0", "unlimited", "", "stored"]);
  const changed = {
    ...limits,
    topics: 1,
    disk_bytes: 50 * 2 ** 30,
    streams: null,
    buckets: 30_000,
  };
  await until("the limit", async () => (await tenant.get("usage")).limits.topics === 1);
  assert.deepEqual((await tenant.get("usage")).limits, changed);
  await assert.rejects(tenant.put("queue/topic/second", {}), /quota_exceeded/);

  await operator.press("Edit quotas");
  assert.equal(await dialog.getByLabel("Disk").inputValue(), "50 GiB");
  await saveQuotas({});
  await seeToast("Nothing was changed");

  await saveQuotas({ Topics: "" });
  await seeCells("topics", ["Topics", "1", "100", "1%", "configured"]);
  await untilOutcome(null, () => tenant.put("queue/topic/second", {}));
  assert.deepEqual(writes, [
    { quotas: { disk_bytes: "50GiB", topics: "1", streams: "unlimited", buckets: "30000" } },
    { quotas: { topics: null } },
  ]);
});

scenario("a refused value names its field, and nothing is stored", async (operator) => {
  const { dialog, call, signIn, saveQuotas, see } = operator;
  await signIn("/orgs/acme");
  await see("This org holds nothing and has nothing set");
  await saveQuotas({ Topics: "7", Disk: "lots" });
  await see("Disk: write a positive number of bytes", dialog);
  assert.equal(await dialog.locator(":focus").inputValue(), "lots");
  await saveQuotas({ Disk: "", Triggers: "unlimited" });
  await see("Triggers: at most 1000.", dialog);
  assert.deepEqual((await call("acme")).quotas, {});

  await saveQuotas({ Triggers: "0" });
  await operator.seeCells("triggers", ["Triggers", "0", "0", "", "stored"]);
  assert.deepEqual((await call("acme")).quotas, { topics: 7, triggers: 0 });
});

scenario("an org is found, suspended and resumed by keyboard", async (operator) => {
  const { page, server, dialog, writes, signIn, button, see, seeToast } = operator;
  const tenant = server.tenant("acme");
  await tenant.publish("jobs", ["kept"]);
  await signIn();
  await page.keyboard.press("j");
  assert.equal(await page.locator(":focus").textContent(), "acme");
  await page.keyboard.press("/");
  await page.keyboard.type("a b\n");
  await see("Org: write 1 to 64 of", dialog);
  await page.keyboard.press("ControlOrMeta+a");
  await page.keyboard.type("acme\n");

  // The focus starts on Cancel, so a second Enter suspends nothing.
  await button("Suspend").press("Enter");
  await see("its tokens are refused on every endpoint", dialog);
  await page.keyboard.press("Enter");
  await dialog.waitFor({ state: "detached" });
  assert.deepEqual(writes, []);

  for (const key of ["Enter", "Tab", "Enter"]) await page.keyboard.press(key);
  await seeToast("Suspended acme");
  await see("This org is suspended");
  await untilOutcome("suspended", () => tenant.get("usage"));

  await page.keyboard.press("Enter");
  await seeToast("Resumed acme");
  await see("active", page.locator(".heading"));
  await untilOutcome(null, () => tenant.get("usage"));
  assert.equal((await tenant.consume("jobs"))[0].payload, "kept");
  assert.deepEqual(writes, [{ suspended: true }, { suspended: false }]);
});

scenario("a server that is down is not said to have done anything", async (operator) => {
  const { page, server, dialog, signIn, press, see } = operator;
  await signIn("/orgs/acme");
  await press("Suspend");
  await server.pause();
  await press("Suspend", dialog);
  await see("may or may not have been done", dialog);
  await see("The server cannot be reached. This is what was last seen");
  assert.equal(await page.locator(".toast").count(), 0);
});

scenario("an import, a partial reading and names with markup", async (operator) => {
  const { page, call, signIn, button, see, row, seeTexts } = operator;
  // One healthy node reports none of these, so its answers are altered.
  const org = {
    ...(await call("acme", { suspended: true })),
    importing: true,
    partial: true,
    failing: 21,
    failures: [{ kind: "trigger", name: markup("trigger") }],
    largest: [{ kind: "stream", name: markup("stream"), bytes: 1, messages: 1 }],
  };
  await page.route(/\/orgs\?/, (route) => route.fulfill({ json: { orgs: [org], total: 1 } }));
  await page.route(/\/v1\/operator\/orgs\/acme/, (route) => route.fulfill({ json: org }));
  await signIn();
  await seeTexts(row("acme").locator(".badges .badge"), ["importing", "partial"]);

  await row("acme").getByRole("link").click();
  await see("An import into this org has not ended");
  await see("Some of this org could not be read");
  await see(markup("trigger"));
  await see(markup("stream"));
  await see("and 20 more");
  assert.equal(await button("Resume").or(button("Suspend")).count(), 0);
});

scenario(
  "under a path prefix, on a phone",
  async ({ page, server, token, call, press, see, saveQuotas, seeToast }) => {
    const [org, prefix, strays] = ["o".repeat(64), `${server.ops}/tools/ops`, []];
    await server.tenant(org).publish("t".repeat(100), [1]);
    await page.route("**", async (route) => {
      const url = route.request().url();
      if (!url.startsWith(`${prefix}/`)) strays.push(url);
      await route.fulfill({
        response: await route.fetch({ url: url.replace(prefix, server.ops) }),
      });
    });
    const fits = () => page.evaluate(() => document.documentElement.scrollWidth <= innerWidth);

    await page.goto(`${prefix}/console/#token=${token}`);
    await press("Failing");
    await page.locator("th[aria-sort]", { hasText: "Failing" }).waitFor();
    assert(await fits());
    await page.getByRole("link", { name: org }).click();
    await saveQuotas({ "Requests a second": "500" });
    await seeToast("Changed 1 quota");
    await see(/^stored$/);
    assert(await fits());
    assert.equal(page.url(), `${prefix}/console/#/orgs/${org}`);
    assert.deepEqual((await call(org)).quotas, { requests_per_second: 500 });
    assert.deepEqual(strays, []);
  },
  PHONE,
);

scenario("the API's port serves none of the operator's files", async ({ page, server }) => {
  const loaded = await page.evaluate(() =>
    performance.getEntriesByType("resource").map(({ name }) => new URL(name).pathname),
  );
  const own = ["/console/operator.html", ...loaded.filter((path) => path.includes("operator"))];
  assert(own.includes("/console/operator/main.js"));
  for (const path of own) {
    assert.equal((await fetch(server.ops + path)).status, 200, path);
    assert.equal((await fetch(server.url + path)).status, 404, path);
  }
});
