// What this browser remembers, in all its tabs.

const MOST_TRIALS = 50;

export const token = () => localStorage.getItem("token");
export const signIn = (text) => localStorage.setItem("token", text);
export const signOut = () => ["token", "host", "trials"].forEach((key) => localStorage.removeItem(key));

// A host may open the other pages. A guest has nothing but a seat.
export const isHost = () => localStorage.getItem("host") !== null;
export const noteHost = () => localStorage.setItem("host", "yes");

// Of a trial that was started or joined here: `keys` of one's own seats, and the `setup` that it was started with.
const trials = () => new Map(JSON.parse(localStorage.getItem("trials") ?? "[]"));
export const ownKeys = (id) => trials().get(id)?.keys ?? {};
export const setupOf = (id) => trials().get(id)?.setup;

export function remember(id, keys, setup = setupOf(id)) {
  const all = trials().set(id, { keys: { ...ownKeys(id), ...keys }, setup });
  localStorage.setItem("trials", JSON.stringify([...all].slice(-MOST_TRIALS)));
}
