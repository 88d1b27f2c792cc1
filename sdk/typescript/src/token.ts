// Where a client's token comes from: a string, a variable, a file or a function.

import type * as files from "node:fs/promises";

export type Token = string | (() => string | Promise<string>);

/** In a constant, so that a bundler for a runtime without files does not look for it. */
const FILE_MODULE = "node:fs/promises";

/** Undefined if it is unset or blank, or the runtime has no environment. */
export function variable(name: string): string | undefined {
  const text = typeof process === "undefined" ? undefined : process.env[name]?.trim();
  return text === "" ? undefined : text;
}

/** Resolves `env:NAME` and `file:PATH`. The result is a function if the token can change. */
export function tokenSource(token: Token | undefined): Token {
  if (typeof token === "function") return token;
  const text = trimmed(token);
  if (text.startsWith("env:")) return checkToken(variable(text.slice("env:".length)));
  return text.startsWith("file:") ? tokenFile(text.slice("file:".length)) : checkToken(text);
}

/** `fetch` would quote a malformed token in its error, and so in a log. */
export function checkToken(token: unknown): string {
  const text = trimmed(token);
  if (/^[!-~]+$/.test(text)) return text;
  throw new TypeError(
    "token is missing or malformed: pass one or set BUSLANE_TOKEN; " +
      "`buslane token --org ORG` prints one",
  );
}

function trimmed(token: unknown): string {
  return typeof token === "string" ? token.trim() : "";
}

function tokenFile(path: string): () => Promise<string> {
  let last: string | undefined;
  return async () => {
    try {
      const { readFile } = (await import(FILE_MODULE)) as typeof files;
      last = checkToken(await readFile(path, "utf8"));
    } catch (error) {
      // The file may be missing or empty for a moment while it is replaced.
      if (last === undefined) throw error;
    }
    return last;
  };
}
