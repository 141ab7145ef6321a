// One gesture is one move: the second half of a double click, or a key that is held down, must not play the next turn.

const CALM_MILLISECONDS = 500; // the usual limit for a double click
let lastClick = -Infinity;

// Enter and Space on a button count as clicks too.
addEventListener("click", () => (lastClick = performance.now()), { capture: true });
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.target.matches("button, input") && event.preventDefault(), { capture: true });

export async function gestureOver() {
  for (let left; (left = lastClick + CALM_MILLISECONDS - performance.now()) > 0; ) {
    await new Promise((resolve) => setTimeout(resolve, left));
  }
}
