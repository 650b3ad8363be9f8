// Runs the Play screen's requests one after another, so that quick key presses all count, in order.

import { Refusal } from "./api.js";
import { byId, element, setText } from "./dom.js";

const BUSY_AFTER_MS = 400;

// Walking into a wall is part of playing, so the keys that follow it still count.
export class IllegalMove extends Refusal {}

let last = Promise.resolve();
let failures = 0;

function showNotice(message, traceback) {
  const details = element("details", {}, element("summary", {}, "Traceback"), element("pre", {}, traceback));
  byId("notice").replaceChildren(message, traceback ? details : "");
  byId("notice").hidden = false;
  byId("notice").scrollIntoView({ block: "nearest" });
}

export function run(task, busyText = "Waiting for the server…") {
  const failuresBefore = failures;
  last = last.then(async () => {
    // After an error, drop the tasks that were already waiting: they assumed that the failed one would succeed.
    if (failures !== failuresBefore) return;
    const timer = setTimeout(() => setText(byId("busy"), busyText), BUSY_AFTER_MS);
    try {
      await task();
      byId("notice").hidden = true;
    } catch (error) {
      if (!(error instanceof IllegalMove)) failures += 1;
      showNotice(error.message, error.traceback);
      if (!(error instanceof Refusal)) console.error(error);
    } finally {
      clearTimeout(timer);
      setText(byId("busy"), "");
    }
  });
  return last;
}
