// What was held over time, stacked by call site, with the limit and the failure marked.

const PLOT = { width: 880, height: 270, left: 68, right: 14, top: 30, bottom: 26 };

const nameOfChart = (chart) => capitalized(chart.what) + (chart.where ? `, ${chart.where}` : "");
const bandClass = (series, i) => (series.blamed ? "blamed" : series.is_rest ? "rest" : `colour${i % 7}`);

function describeSeries(chart, series, wordAmount) {
    const fact = `${wordAmount(series.levels[chart.peak])} at the ${chart.failure ? "failure" : "peak"}`;
    return {
        title: series.label,
        facts: [
            `${fact}${series.who ? `, in ${series.who}` : ""}.${series.growing ? " It kept growing." : ""}`,
        ],
        exhibits: "stack" in series ? [{ caption: "Acquired here", stack: series.stack }] : [],
    };
}

function axesView(chart, x, y, top, wordAmount) {
    const [begin, end] = [chart.times[0], chart.times.at(-1)];
    const parts = [];
    const amountStep = chart.in_bytes ? 2 ** Math.ceil(Math.log2(top / 5)) : roundStep(top / 5);
    for (let level = 0; level <= top; level += Math.max(amountStep, 1)) {
        parts.push(svg("path", { class: "grid", d: `M${x(begin)},${y(level)} H${x(end)}` }));
        parts.push(
            svg("text", { x: PLOT.left - 8, y: y(level) + 4, "text-anchor": "end" }, wordAmount(level)),
        );
    }
    const [unit] = timeUnit(end);
    const step = roundStep((end - begin) / unit / 7) * unit;
    for (let i = Math.ceil(begin / step); step > 0 && i * step <= end && parts.length < 40; ++i) {
        parts.push(svg("path", { class: "grid", d: `M${x(i * step)},${y(0)} v5` }));
        const anchor = x(i * step) > PLOT.width - 40 ? "end" : "middle";
        parts.push(
            svg("text", { x: x(i * step), y: y(0) + 19, "text-anchor": anchor }, moment(i * step, step)),
        );
    }
    return parts;
}

// Each band is named where it is thick enough, and otherwise has its number in the legend.
function bandLabel(chart, i, lower, upper, x, y) {
    const series = chart.series[i];

    const right = x(chart.times[chart.peak]) < PLOT.width / 2
        ? PLOT.width - PLOT.right
        : x(chart.times[chart.peak]);
    const columnAt = (position) => Math.max(chart.times.findLastIndex((time) => x(time) <= position), 0);
    const texts = [`${series.blamed ? "▲ " : ""}${i + 1}  ${series.label.slice(0, 60)}`, String(i + 1)];
    const name = (text, middle) =>
        svg("text", { class: "name", x: right - 10, y: middle + 4, "text-anchor": "end" }, text);
    // The first culprit is named in full, beside its band if that grew too suddenly to hold the name.
    const isCause = i === chart.series.findIndex(({ blamed }) => blamed);
    for (const text of isCause ? texts.slice(0, 1) : texts) {
        const [first, last] = [right - 10 - 7.5 * text.length, right - 10].map(columnAt);
        const floor = y(Math.max(...lower.slice(first, last + 1)));
        const ceiling = y(Math.min(...upper.slice(first, last + 1)));
        if (floor - ceiling >= 14) return name(text, (floor + ceiling) / 2);
    }
    return isCause ? name(texts[0], (y(lower[chart.peak]) + y(upper[chart.peak])) / 2) : null;
}

// What holds still goes underneath, so that what grows has a level floor; what comes and goes, on top.
function stackingOrder(chart) {
    const layerOf = ({ levels, blamed, growing }) => {
        const fallen = levels.reduce((sum, level, i) => sum + Math.max((levels[i - 1] ?? 0) - level, 0), 0);
        return blamed || growing ? 1 : fallen > Math.max(...levels) ? 2 : 0;
    };
    return chart.series.map((series, i) => [layerOf(series), i]).sort(([a], [b]) => a - b).map(([, i]) => i);
}

function plotView(chart, wordAmount, legend) {
    const { times, limit, failure } = chart;
    const totals = times.map((_, column) =>
        chart.series.reduce((sum, series) => sum + series.levels[column], 0)
    );
    const highest = Math.max(...totals, 1);
    // A limit that is far off would flatten everything else.
    const showsLimit = limit && (failure || limit.level <= 4 * highest);
    const top = showsLimit ? Math.max(highest, limit.level) : highest * 1.05;
    const span = times.at(-1) - times[0] || 1;
    const x = (time) => PLOT.left + ((time - times[0]) / span) * (PLOT.width - PLOT.left - PLOT.right);
    const y = (level) => PLOT.height - PLOT.bottom - (level / top) * (PLOT.height - PLOT.top - PLOT.bottom);
    const steps = (levels, first) =>
        levels.flatMap((level, i) =>
            i < first ? [] : [times[i], times[i + 1] ?? times[i]].map((time) => `${x(time)},${y(level)}`)
        );

    let lower = times.map(() => 0);
    const bands = [];
    const names = [];
    for (const i of stackingOrder(chart)) {
        const series = chart.series[i];
        const upper = lower.map((level, column) => level + series.levels[column]);
        const first = Math.max(series.levels.findIndex((level) => level > 0), 0);
        const d = `M${[...steps(upper, first), ...steps(lower, first).reverse()].join(" ")}Z`;
        const click = () => legend[i].click();
        bands.push(
            svg("path", { class: `band ${bandClass(series, i)}`, d, click }, svg("title", {}, series.label)),
        );
        names.push(bandLabel(chart, i, lower, upper, x, y));
        lower = upper;
    }

    const peakX = x(times[chart.peak]);
    const isOnLeft = peakX < PLOT.width / 2;
    const peakText = failure ? `✕ ${failure.caption}` : `peak, ${wordAmount(totals[chart.peak])}`;
    const limitX = isOnLeft ? PLOT.width - PLOT.right : PLOT.left + 4;
    const summary = `${nameOfChart(chart)}: ${wordAmount(totals[chart.peak])} at the ${
        failure ? "failure" : "peak"
    }`;
    return [
        svg(
            "svg",
            {
                class: "plot",
                viewBox: `0 0 ${PLOT.width} ${PLOT.height}`,
                role: "img",
                "aria-label": summary,
            },
            svg(
                "pattern",
                {
                    id: "hatch",
                    width: 8,
                    height: 8,
                    patternUnits: "userSpaceOnUse",
                    patternTransform: "rotate(45)",
                },
                svg("rect", { class: "ground", width: 8, height: 8 }),
                svg("rect", { class: "stripe", width: 2, height: 8 }),
            ),
            axesView(chart, x, y, top, wordAmount),
            bands,
            names,
            showsLimit && [
                svg("path", {
                    class: "limit",
                    d: `M${PLOT.left},${y(limit.level)} H${PLOT.width - PLOT.right}`,
                }),
                svg("text", {
                    class: "name",
                    x: limitX,
                    y: y(limit.level) - 7,
                    "text-anchor": isOnLeft ? "end" : "start",
                }, limit.label),
            ],
            svg(
                "g",
                { class: failure ? "failure" : "peak" },
                svg("path", { d: `M${peakX},${y(0)} V6` }),
                svg("text", {
                    x: peakX + (isOnLeft ? 7 : -7),
                    y: 17,
                    "text-anchor": isOnLeft ? "start" : "end",
                }, peakText),
            ),
        ),
        limit && !showsLimit &&
        html("p.hint", `Above the chart, at ${wordAmount(limit.level)}: ${limit.label}.`),
    ];
}

function chartView(chart) {
    const wordAmount = chart.in_bytes ? bytes : (count) => count.toLocaleString("en");
    const legend = chart.series.map((series, i) =>
        inspectable(
            series.blamed || series.growing ? "row.wide" : "row",
            {},
            () => describeSeries(chart, series, wordAmount),
            html(`span.swatch.${bandClass(series, i)}`, String(i + 1)),
            placeView(series.label),
            series.blamed && html("span.badge", "▲ cause"),
            series.growing && html("span.hint", "↗ growing"),
            html("span.amount", wordAmount(series.levels[chart.peak])),
        )
    );
    const { failure } = chart;
    const describeFailure = () => ({ title: "The call that failed", exhibits: [failure] });
    const flame = chart.flame.length > 0 && flameView(chart.flame, wordAmount);
    return html(
        "div",
        plotView(chart, wordAmount, legend),
        html(
            "div.legend",
            legend,
            failure &&
                inspectable("row", {}, describeFailure, html("span.swatch.cross", "✕"), failure.caption),
        ),
        flame &&
            [
                html("header", html("h3", `Live at the ${failure ? "failure" : "peak"}`), flame.control),
                flame.graph,
            ],
    );
}

function chartSection({ list, omitted }) {
    const shown = html("div");
    const show = (chosen) => {
        tabs.forEach((tab, i) => tab.setAttribute("aria-pressed", i === chosen));
        shown.replaceChildren(chartView(list[chosen]));
    };
    const tabs = list.map((chart, i) => html("button.tab", { click: () => show(i) }, nameOfChart(chart)));
    show(0);
    return section(
        "held",
        "Held over time",
        `Stacked, with the largest named.${
            omitted > 0 ? ` Not drawn: ${counted(omitted, "more chart")}.` : ""
        }`,
        withArrowKeys(html("div.tabs", tabs), tabs),
        shown,
    );
}
