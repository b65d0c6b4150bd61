// Draws each chart of the History page with uPlot, from the JSON in its `data-chart` attribute.
(function () {
  const HEIGHT = 170;
  // These show on a light and a dark background, and no two are red and green.
  const COLOURS = ["#2b83d6", "#e07b12", "#c2559c"];
  const UNITS = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"], [0.001, "ms"]];
  // The steps between an axis's ticks, in seconds, so that each tick is a round duration.
  const TICKS = [
    ...[0.001, 0.01, 0.1].flatMap((unit) => [unit, 2 * unit, 5 * unit]),
    ...[1, 60].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((times) => times * unit)),
    ...[1, 2, 6, 12, 24, 48, 120, 240].map((hours) => hours * 3600),
  ];
  const drawn = new Map();

  const themed = (name) => () => getComputedStyle(document.body).getPropertyValue(name);
  const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
  const utc = (seconds) => new Date(seconds * 1000).toISOString();

  function withUnit(value, unit) {
    if (unit !== "seconds") return number(value) + unit;
    const [size, name] = UNITS.find(([size]) => value >= size) ?? UNITS.at(-1);
    return value ? number(value / size) + name : "0";
  }

  function optionsFor({ unit, series }, width) {
    const line = { stroke: themed("--bs-border-color"), width: 1 };
    const axis = { stroke: themed("--bs-secondary-color"), grid: line, ticks: line };
    const timeLabel = (at, step) => (step < 86400 && at % 86400 ? utc(at).slice(11, 16) : utc(at).slice(5, 10));
    return {
      width,
      height: HEIGHT,
      tzDate: (at) => uPlot.tzDate(new Date(at * 1000), "Etc/UTC"),
      cursor: { y: false, drag: { x: false } },
      scales: { y: { range: (_, least, most) => [0, 1.1 * most || 1] } },
      axes: [
        { ...axis, size: 30, values: (_, ticks, index, space, step) => ticks.map((at) => timeLabel(at, step)) },
        {
          ...axis,
          size: 76,
          space: 22,
          values: (_, ticks) => ticks.map((value) => withUnit(value, unit)),
          ...(unit === "seconds" && { incrs: TICKS }),
        },
      ],
      series: [
        { label: "UTC", value: (_, at) => (at == null ? "" : utc(at).slice(5, 16).replace("T", " ")) },
        ...series.map(({ label, isEarlier }, index) => ({
          label,
          stroke: isEarlier ? axis.stroke : COLOURS[index],
          width: isEarlier ? 1 : 2,
          dash: isEarlier ? [4, 4] : undefined,
          // A value between two gaps has no line, so it needs a dot.
          points: { show: true, size: isEarlier ? 2 : 4 },
          value: (_, value) => (value == null ? "" : withUnit(value, unit)),
        })),
      ],
    };
  }

  function drawAll() {
    for (const box of document.querySelectorAll("[data-chart]")) {
      const chart = JSON.parse(box.dataset.chart);
      const data = [chart.times, ...chart.series.map((each) => each.values)];
      if (!drawn.has(box)) drawn.set(box, new uPlot(optionsFor(chart, box.clientWidth), data, box));
      drawn.get(box).setData(data);
      drawn.get(box).setSize({ width: box.clientWidth, height: HEIGHT });
    }
  }

  document.addEventListener("tq-refreshed", drawAll);
  addEventListener("resize", drawAll);
  new MutationObserver(drawAll).observe(document.documentElement, { attributeFilter: ["data-bs-theme"] });
  addEventListener("load", drawAll);
})();
