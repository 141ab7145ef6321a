import { get, keepUp } from "../api.js";
import { badge, empty, fill, h, loading, refill, table } from "../dom.js";

export async function services(root, _query, signal) {
  const list = h("div", loading());
  fill(root, h("div.title", h("h1", "Services")), list);
  await keepUp(signal, async () => {
    refill(list, await get("services", {}, signal), draw);
    return 1000;
  });
}

function draw(found) {
  if (!found.length) {
    return empty(
      "No services are connected",
      "The bundled games and actors need none. To add your own, start this page with ",
      h("code", "--orchestrator HOST:PORT"),
      " and run ",
      h("code", "trialyard serve --actor module:Class --orchestrator HOST:PORT"),
      ".",
    );
  }
  const state = (one) => (one.stalled ? badge("stalled", "loss") : one.draining ? badge("draining", "draw") : badge("ready", "win"));
  const rows = found.map((one) => [one.name, one.environments.join(", ") || "–", one.actors.join(", ") || "–", one.load, state(one)]);
  return h("div.card.flush", table(["Service", "Environments", "Actors", "Instances", "State"], rows));
}
