// Fetches the page again every few seconds, and swaps in the part that changes.
(function () {
  const PAUSE = 3000;

  async function refresh() {
    // Not while someone is selecting text, which the swap would take from under them.
    if (!document.hidden && document.getSelection().isCollapsed) {
      let fresh = null;
      try {
        const response = await fetch(location.origin + location.pathname + location.search);
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        fresh = page.getElementById("tq-live");
      } catch (error) {
        console.warn(error);
      }
      document.getElementById("tq-stale").hidden = fresh !== null;
      if (fresh) {
        fresh.dataset.refreshed = "yes";
        document.getElementById("tq-live").replaceWith(fresh);
      }
    }
    setTimeout(refresh, PAUSE);
  }

  setTimeout(refresh, PAUSE);
})();
