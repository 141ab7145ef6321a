// Talks to the server. The page only ever asks, so a slow browser leaves nothing queued for it.

import { fill, problem, search } from "./dom.js";
import * as saved from "./saved.js";

const STOPPED = "The server has been stopped, which ends the games that were played through it.";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

let isStopped = false; // it said so, which explains why it can no longer be reached

async function ask(path, options = {}) {
  const isSeat = path.startsWith("seats/");
  const token = !isSeat && saved.token();
  const headers = { ...options.headers, ...(token && { authorization: `Bearer ${token}` }) };
  const reply = await fetch(`api/${path}`, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Refusal(503, isStopped ? STOPPED : "Cannot reach the server. Is trialyard web still running?");
  });
  const body = await reply.json().catch(() => {
    const why = reply.status === 500 ? "The server failed: its terminal says why." : `The server gave no readable answer (status ${reply.status}).`;
    throw new Refusal(reply.status === 500 ? 500 : 503, why);
  });
  isStopped = body?.stopped === true;
  if (!reply.ok) throw new Refusal(reply.status, isStopped ? STOPPED : body.error);
  if (!isSeat) saved.noteHost();
  return body;
}

const keepSign = (_key, value) => (Object.is(value, -0) ? JSON.rawJSON("-0.0") : value);

export const get = (path, query, signal) => ask(`${path}?${search(query ?? {})}`, { signal });
export const post = (path, body) =>
  ask(path, { method: "POST", body: JSON.stringify(body, keepSign), headers: { "content-type": "application/json" } });

// Calls `step` until it returns null or the view is left, waiting the milliseconds that it returns.
// An outage is shown and outlasted.
export async function keepUp(signal, step) {
  const banner = document.getElementById("connection");
  for (let pause = 0; pause !== null && !signal.aborted; ) {
    try {
      pause = await step();
      banner.hidden = true;
    } catch (error) {
      if (signal.aborted) return;
      if (error.status !== 503) throw error;
      banner.textContent = isStopped ? error.message : `${error.message} Trying again…`;
      banner.hidden = false;
      pause = 1000;
    }
    if (pause) await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

// An event handler that runs once at a time, and shows a refusal in `place`.
export function attempt(place, work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault?.();
    if (busy) return;
    busy = true;
    fill(place);
    try {
      await work(event);
    } catch (error) {
      fill(place, problem(error.message));
      (error.element?.querySelector("input, select, textarea") ?? error.element)?.focus({ preventScroll: true });
      place.scrollIntoView({ block: "nearest" });
    }
    busy = false;
  };
}
