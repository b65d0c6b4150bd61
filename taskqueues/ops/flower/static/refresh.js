// Fetches the page again every few seconds, and swaps in the part that changes.
(function () {
  const PAUSE = 3000;
  const live = () => document.getElementById("tq-live");
  const stops = (part) => [...part.querySelectorAll("a, button, [tabindex]")];

  // The swap would take what someone is selecting or typing from under them.
  function isInUse() {
    const typed = [...live().querySelectorAll("input:not([type=hidden])")];
    const isEdited = (input) => input.value !== input.defaultValue;
    const typing = typed.some((input) => isEdited(input) || input === document.activeElement);
    return typing || !document.getSelection().isCollapsed;
  }

  // Rows come and go, so the focus goes back to the same link or the same job's button.
  function identity(stop) {
    const fields = stop.form ? [stop.form.action, ...new FormData(stop.form)] : [];
    const name = stop.href || (stop.ariaLabel || "").replace(/\d/g, "") || stop.textContent;
    return JSON.stringify([name, fields.filter((field) => field[0] !== "_xsrf")]);
  }

  function swap(fresh) {
    const scrolled = new Map(stops(live()).map((stop) => [identity(stop), stop.scrollLeft]));
    const log = live().querySelector(".tq-log");
    const [logTop, logHeight] = log ? [log.scrollTop, log.scrollHeight] : [0, 0];
    const focused = live().contains(document.activeElement) && identity(document.activeElement);
    const twins = (part) => stops(part).filter((stop) => identity(stop) === focused);
    const rank = twins(live()).indexOf(document.activeElement);
    fresh.dataset.refreshed = "yes";
    live().replaceWith(fresh);
    for (const stop of fresh.querySelectorAll("[tabindex]")) {
      stop.scrollLeft = scrolled.get(identity(stop)) || 0;
    }
    // A log is scrolled from its end, so new lines would move what someone has scrolled back to.
    const freshLog = fresh.querySelector(".tq-log");
    if (freshLog && logTop < 0) {
      freshLog.scrollTop = logTop - (freshLog.scrollHeight - logHeight);
    }
    (twins(fresh)[rank] || twins(fresh)[0])?.focus({ preventScroll: true });
  }

  async function refresh() {
    if (!document.hidden && !isInUse()) {
      let fresh = null;
      try {
        const response = await fetch(location.origin + location.pathname + location.search);
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        fresh = page.getElementById("tq-live");
      } catch (error) {
        console.warn(error);
      }
      document.getElementById("tq-stale").hidden = fresh !== null;
      if (fresh && !isInUse()) {
        swap(fresh);
      }
    }
    setTimeout(refresh, PAUSE);
  }

  setTimeout(refresh, PAUSE);
})();
