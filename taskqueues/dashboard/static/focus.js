// An action loads the page again. This brings the operator back to where they pressed the button.
(function () {
  const live = document.getElementById("tq-live");
  const outcome = document.getElementById("tq-outcome");
  const storageKey = `tq-place ${location.pathname}${location.search}`;

  // A place is the `data-key` of a form and those of its ancestors, outermost first.
  function remember(form) {
    const keys = [];
    for (let node = form; node !== live; node = node.parentNode) {
      if ("key" in node.dataset) keys.unshift(node.dataset.key);
    }
    sessionStorage.setItem(storageKey, JSON.stringify({ keys, top: scrollY }));
  }

  // The action may have removed its own button, row or table. Then take the nearest thing left.
  function controlAt(keys) {
    for (let depth = keys.length; depth > 0; depth--) {
      const path = keys.slice(0, depth).map((key) => `[data-key="${CSS.escape(key)}"]`);
      const control = live.querySelector(`${path.join(" ")} :is([tabindex], button, a)`);
      if (control) return control;
    }
    return null;
  }

  // Keep the action's result in view until the operator goes on.
  function pinOutcome() {
    outcome.classList.add("tq-pinned");
    for (const name of ["wheel", "pointerdown", "keydown"]) {
      addEventListener(name, () => outcome.classList.remove("tq-pinned"), { once: true });
    }
  }

  function restore({ keys, top }) {
    const control = live.querySelector("[autofocus]") ?? controlAt(keys);
    (control ?? outcome)?.focus({ preventScroll: true });
    scrollTo({ top, behavior: "instant" });
    control?.scrollIntoView({ block: "nearest", behavior: "instant" });
    if (outcome) pinOutcome();
  }

  live.addEventListener("submit", (event) => {
    if (event.target.matches(".tq-action")) remember(event.target);
  });
  // If Enter is held down, it must not press the button again on the page that follows.
  live.addEventListener("keydown", (event) => {
    if (event.repeat && event.target.matches("button") && event.key === "Enter") {
      event.preventDefault();
    }
  });

  const place = JSON.parse(sessionStorage.getItem(storageKey));
  sessionStorage.removeItem(storageKey);
  const hasResult = outcome || live.querySelector("form [role=alert]");
  if (place && (hasResult || document.referrer.includes("/actions/"))) restore(place);
  else outcome?.focus();
})();
