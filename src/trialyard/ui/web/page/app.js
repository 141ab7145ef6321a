// Chooses the view from the address, after the #.

import { empty, field, fill, h, loading, problem } from "./dom.js";
import * as saved from "./saved.js";
import { evaluation, evaluations, games } from "./views/evaluations.js";
import { seat } from "./views/seat.js";
import { services } from "./views/services.js";
import { start } from "./views/start.js";
import { trial } from "./views/trial.js";
import { trials } from "./views/trials.js";

const VIEWS = { trials, trial, start, seat, evaluations, evaluation, games, services };
const main = document.querySelector("main");
let leaving = new AbortController();

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, query] = location.hash.slice(2).split("?");
  const name = path || "trials";
  const root = h("div", loading());
  fill(main, root);
  document.title = "Trialyard";
  document.getElementById("connection").hidden = true;
  document.querySelector("nav").hidden = name === "seat" && !saved.isHost();
  document.getElementById("sign-out").hidden = !saved.token();
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash.startsWith(`#/${name}`) ? "page" : null;
  }
  try {
    if (!Object.hasOwn(VIEWS, name)) return fill(root, empty("There is no such page", h("a", { href: "#/trials" }, "See the trials")));
    await VIEWS[name](root, Object.fromEntries(new URLSearchParams(query)), signal);
  } catch (error) {
    if (signal.aborted) return;
    const isGone = error.status === 404;
    const elsewhere = name === "seat" ? h("p", "Ask for a new link.") : h("a.button", { href: "#/trials" }, "See the trials");
    const again = isGone ? elsewhere : h("button", { onclick: route }, "Try again");
    fill(root, error.status === 401 ? signIn(error) : h("div.empty", problem(error.message), again));
  }
}

function signIn(error) {
  const token = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    saved.signIn(token.value.trim());
    route();
  };
  return h(
    "form.card.narrow.stack",
    { onsubmit },
    h("h1", "This server needs its token"),
    field("Token", token, "The TRIALYARD_TOKEN that it was started with."),
    saved.token() && problem(error.message),
    h("button.primary", "Go on"),
  );
}

const applyTheme = () => (document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "");
document.getElementById("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.setItem("theme", (localStorage.getItem("theme") ?? system) === "dark" ? "light" : "dark");
  applyTheme();
};
applyTheme();
document.getElementById("sign-out").onclick = () => {
  saved.signOut();
  route();
};
// Another tab has signed in or out. A seat needs no token, and may have a move half typed.
addEventListener("storage", ({ key }) => key === "token" && !location.hash.startsWith("#/seat") && route());
addEventListener("hashchange", () => {
  route();
  main.focus({ preventScroll: true });
});
route();
