// Fetches the page again every few seconds, and patches only the parts that differ. Existing
// elements are reused, so a click in progress, the focus and scroll positions all survive.
(function () {
  const PAUSE = 3000;
  // After a slow fetch, wait this many times as long as it took, to spare the database.
  const REST = 9;
  // Update only once the pointer has been still for this many milliseconds, so that a row does not
  // move just as someone is about to click it.
  const STILL = 700;
  // While someone reads back in a log, the text that is kept for them grows up to this length.
  const LONGEST_LOG = 2_000_000;
  const live = document.getElementById("tq-live");
  const stale = document.getElementById("tq-stale");
  let fetchedAt = Date.now();
  let pointerAt = 0;
  let isPressed = false;

  const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.id ?? ""}`;
  const isSelecting = () => !document.getSelection().isCollapsed;

  // A form is not updated while someone is typing in it, or while it shows an error.
  function isInUse(node) {
    const isTouched = (input) =>
      input === document.activeElement ||
      input.value !== input.defaultValue ||
      input.checked !== input.defaultChecked;
    return (
      node instanceof HTMLFormElement &&
      (node.querySelector("[role=alert]") || [...node.querySelectorAll("input")].some(isTouched))
    );
  }

  function update(old, fresh) {
    if (old.isEqualNode(fresh) || isInUse(old)) return;
    if (!(old instanceof Element)) {
      old.nodeValue = fresh.nodeValue;
      return;
    }
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
    // Another script draws this element's children, from its attributes.
    if (old.hasAttribute("data-drawn")) return;

    const spare = new Map();
    for (const child of old.childNodes) {
      if (!spare.has(identity(child))) spare.set(identity(child), []);
      spare.get(identity(child)).push(child);
    }
    const children = [...fresh.childNodes].map((child) => {
      const twin = spare.get(identity(child))?.shift();
      if (twin) update(twin, child);
      return twin ?? child;
    });
    for (const gone of [...spare.values()].flat()) gone.remove();
    let next = old.firstChild;
    for (const child of children) {
      if (child === next) next = next.nextSibling;
      else old.insertBefore(child, next);
    }
  }

  // Return what `fresh` adds to the end of `old`, or null if the two do not overlap.
  function addedTo(old, fresh) {
    if (fresh.startsWith(old)) return fresh.slice(old.length);
    // The server may have cut the log inside a colour code, so its first characters can differ.
    const rest = fresh.slice(100);
    const start = rest.slice(0, 100);
    for (let at = start ? old.indexOf(start) : -1; at >= 0; at = old.indexOf(start, at + 1)) {
      if (rest.startsWith(old.slice(at))) return rest.slice(old.length - at);
    }
    return null;
  }

  // The server sends only the end of a long log. Someone who has scrolled back may be reading what
  // it has now cut off, so keep their text and only add to it. If the new text does not continue
  // theirs, it waits until they scroll to the end again.
  function keepStartOf(log, fresh) {
    const freshLog = fresh.querySelector(".tq-log");
    if (!freshLog) return;
    const text = log.textContent;
    const canGrow = log.getAttribute("aria-label") === freshLog.getAttribute("aria-label");
    const added = canGrow && text.length < LONGEST_LOG ? addedTo(text, freshLog.textContent) : null;
    if (added === null) freshLog.parentNode.replaceWith(log.parentNode.cloneNode(true));
    else freshLog.firstElementChild.textContent = text + added;
  }

  function endOutage() {
    const outcome = document.querySelector("[data-after-outage]");
    if (!outcome) return;
    outcome.textContent = outcome.dataset.afterOutage;
    outcome.classList.replace("alert-danger", "alert-secondary");
    outcome.setAttribute("role", "status");
    delete outcome.dataset.afterOutage;
  }

  function show(fresh) {
    const [focused, log] = [document.activeElement, live.querySelector(".tq-log")];
    const [logTop, logHeight] = [log?.scrollTop, log?.scrollHeight];
    fresh.dataset.refreshed = Number(live.dataset.refreshed ?? 0) + 1;
    if (logTop < 0) keepStartOf(log, fresh);
    document.title = fresh.ownerDocument.title;
    endOutage();
    update(live, fresh);
    // The log's scroll position is measured from its end, so new lines would shift the text that
    // someone has scrolled back to. Compensate for the added height.
    if (logTop < 0) log.scrollTop = logTop - (log.scrollHeight - logHeight);
    // Moving an element in the DOM takes the focus away from it.
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  }

  function showAge() {
    const age = document.getElementById("tq-age");
    if (!age) return;
    const seconds = Math.max(Number(age.dataset.seconds) + (Date.now() - fetchedAt) / 1000, 0);
    const span = seconds < 120 ? `${Math.round(seconds)}s` : `${Math.round(seconds / 60)}m`;
    const held = isSelecting() && "refreshes" in live.dataset;
    age.lastChild.textContent = `, ${span} ago${held ? "; paused while text is selected" : ""}`;
  }

  async function load() {
    // `location.href` may include a user name and password, and `fetch` rejects such a URL.
    const address = location.origin + location.pathname + location.search;
    const options = { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(30_000) };
    const response = await fetch(address, options).catch(() => null);
    const html = (await response?.text().catch(() => null)) ?? "";
    const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("tq-live");
    // On a server error, such as a database outage, keep the old figures and anything typed.
    if (fresh && response.status < 500) return fresh;
    const why = fresh?.lastElementChild.textContent ?? "Flower does not answer";
    stale.textContent = `This page is out of date. ${why}`;
    return null;
  }

  async function keepFresh() {
    // A confirmation page refreshes only during an outage, until it has loaded once.
    for (let pause = PAUSE; "refreshes" in live.dataset; ) {
      await sleep(pause);
      if (document.hidden || isSelecting()) continue;
      const began = Date.now();
      const fresh = await load();
      pause = Math.max(PAUSE, fresh ? REST * (Date.now() - began) : 0);
      stale.hidden = fresh !== null;
      while (isPressed || Date.now() - pointerAt < STILL) await sleep(100);
      if (fresh && !isSelecting()) {
        show(fresh);
        fetchedAt = began;
        showAge();
        document.dispatchEvent(new Event("tq-refreshed"));
      }
    }
  }

  for (const name of ["pointermove", "pointerdown", "pointerup", "pointercancel"]) {
    addEventListener(name, (event) => {
      [pointerAt, isPressed] = [Date.now(), event.buttons > 0 && name !== "pointercancel"];
    });
  }
  // Ignore the second click of a double click. The next page may already have loaded, with a
  // different button under the pointer.
  live.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
  });
  showAge();
  setInterval(showAge, 1000);
  keepFresh();
})();
