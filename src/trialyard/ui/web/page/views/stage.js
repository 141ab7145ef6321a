// The board of a trial that is watched. A picture that the record lacks is fetched apart, so that nothing waits for it.

import { get, post } from "../api.js";
import { drawBoard } from "../board.js";
import { fill, h, number, refill } from "../dom.js";

export function stage(id, signal) {
  const [board, remark] = [h("div.stage"), h("small", { role: "status" })];
  let [wanted, isFetching] = [null, false];
  let mayRun = false; // the user's own game may have effects, so it is run again only after a click on this page

  function put(view, why) {
    const drawn = drawBoard(view);
    refill(board, view, () => drawn.element);
    board.ariaBusy = false;
    fill(remark, why && !drawn.isOwn && `Showing the observation, with no picture: ${why}.`);
  }

  async function fetchPictures() {
    isFetching = true;
    while (wanted && !signal.aborted) {
      const view = wanted;
      const query = { id, tick: String(view.tick), seat: view.seat };
      const asking = mayRun ? post("draw", query) : get("picture", query, signal);
      const picture = await asking.catch((error) => ({ problem: error.message }));
      if (view !== wanted || picture.is_pending) continue;
      wanted = null;
      put({ ...view, ...picture }, picture.problem);
      if (picture.must_ask) offerToDraw(view);
    }
    isFetching = false;
  }

  function offerToDraw(view) {
    const onclick = () => {
      mayRun = true;
      draw(view);
    };
    const button = h("button", { type: "button", onclick }, "Run the game again to draw it");
    fill(remark, "The record has no picture. Drawing one repeats the trial's actions, with any effects that they have. ", button);
  }

  function draw(view) {
    // The last picture stays, faded, so that the controls below it do not jump.
    board.ariaBusy = true;
    fill(remark, `Drawing tick ${number(view.tick)}…`);
    wanted = view;
    if (!isFetching) fetchPictures();
  }

  let shown;
  function show(info, tick, seat) {
    const key = JSON.stringify([seat, tick.views[seat]?.tick, Boolean(info.end)]);
    if (key === shown) return;
    [shown, wanted] = [key, null];
    if (!tick.views[seat]) {
      board.ariaBusy = false;
      fill(remark);
      return refill(board, seat, () => h("p.muted", `${seat} has seen nothing yet.`));
    }
    const players = info.actors.filter((actor) => !actor.observer).map((actor) => actor.name);
    const view = { ...tick.views[seat], environment: info.environment, seat, seats: players, legal: null, names: null, playing: false, action: null, act: null };
    if (!drawBoard(view).lacksAids) return put(view);
    if (!info.end) return put(view, "it can be drawn once the trial has ended");
    if (!board.drawn) put(view);
    draw(view);
  }

  return { element: h("div", board, h("p.remark", remark)), show };
}
