// A lane for each process and thread.

const LANE_HEIGHT = 28;
const SQUEEZED_WIDTH = 0.13;
const TAIL_WIDTH = 0.18;
const SYMBOLS = { spawn: "◆", failure: "✕", death: "✕", exit: "■" };

// A hang is a long stretch in which nothing begins or ends, and would push all else into one pixel. So the
// few longest are squeezed, and labelled with their length.
function timeScale({ begin, end, rows }) {
    const edges = rows.flatMap((row) => row.bars.flatMap((bar) => [bar.begin, bar.end]));
    const times = [...new Set([begin, end, ...edges.filter((time) => time > begin && time < end)])].sort((
        a,
        b,
    ) => a - b);
    const gaps = times.slice(1).map((time, i) => ({ from: times[i], to: time, length: time - times[i] }));
    const squeezed = [];
    let rest = end - begin;
    for (const gap of gaps.sort((a, b) => b.length - a.length).slice(0, Math.min(3, gaps.length - 1))) {
        if (gap.length < 0.5 * rest) break;
        squeezed.push(gap);
        rest -= gap.length;
    }
    // Waits that never ended run on past the last event, since the hang itself may have left none.
    const hasTail = rows.some((row) => row.bars.some((bar) => bar.unfinished && !row.is_gone));
    const room = hasTail ? 1 - TAIL_WIDTH : 1;
    const perSecond = (room - squeezed.length * SQUEEZED_WIDTH) / (rest || 1);
    const position = (unclamped) => {
        if (unclamped === Infinity) return 1;
        const time = Math.min(Math.max(unclamped, begin), end);
        return squeezed.reduce((sum, gap) => {
            const inside = Math.min(Math.max(time - gap.from, 0), gap.length);
            return sum + inside * (SQUEEZED_WIDTH / gap.length - perSecond);
        }, (time - begin) * perSecond);
    };
    return { position, squeezed, perSecond, begin, end };
}

function stretch(scale, from, to) {
    return { left: percent(scale.position(from)), width: percent(scale.position(to) - scale.position(from)) };
}

function rulerView(scale, zoom) {
    const step = roundStep(0.2 / scale.perSecond / zoom);
    const starts = [scale.begin, ...scale.squeezed.map((gap) => gap.to)].sort((a, b) => a - b);
    const ends = [...scale.squeezed.map((gap) => gap.from), scale.end].sort((a, b) => a - b);
    const ticks = [];
    starts.forEach((start, part) => {
        for (let i = Math.ceil(start / step); i * step < ends[part] && ticks.length < 500; ++i) {
            if (scale.position(ends[part]) - scale.position(i * step) < 0.11 / zoom) break;
            ticks.push(
                html(
                    "span.tick",
                    { style: { left: percent(scale.position(i * step)) } },
                    moment(i * step, step),
                ),
            );
        }
    });
    const gaps = scale.squeezed.map((gap) =>
        html("span.gap", { style: stretch(scale, gap.from, gap.to) }, `+${duration(gap.length)}`)
    );
    return [ticks, gaps].flat();
}

function barView(row, bar, scale) {
    const length = bar.end > bar.begin
        ? ` for ${bar.unfinished ? "at least " : ""}${duration(bar.end - bar.begin)}`
        : "";
    const label = bar.count ? `${counted(bar.count, "call")}, the last ${bar.label}` : bar.label;
    const when = `At ${moment(bar.begin, bar.begin / 1e5)}${length}.`;
    const exhibits = framesOf(bar.stack).length > 0 || bar.stack === null ? [{ stack: bar.stack }] : [];
    const isSymbol = bar.kind in SYMBOLS;
    const style = stretch(scale, bar.begin, bar.unfinished && !row.is_gone ? Infinity : bar.end);
    return inspectable(
        `bar.${bar.kind}.${isSymbol ? "symbol" : ""}.${bar.unfinished ? "unfinished" : ""}`,
        {
            style: isSymbol ? { left: style.left } : style,
            title: label + length,
            "aria-label": label + length,
        },
        () => ({ title: label, facts: [`${row.title}. ${when}`], exhibits }),
        isSymbol ? SYMBOLS[bar.kind] : bar.kind !== "call" && html("span", label),
    );
}

function laneView(row, scale) {
    // The driver's calls inside one of the runtime's would only cover its name.
    let coveredUntil = -Infinity;
    const isOutermost = (bar) => {
        if (bar.kind !== "cuda" || bar.count || bar.unfinished) return true;
        if (bar.end <= coveredUntil) return false;
        coveredUntil = bar.end;
        return true;
    };
    const bars = row.bars.sort((a, b) => a.begin - b.begin).filter(isOutermost).map((bar) =>
        barView(row, bar, scale)
    );
    const track = html(
        "div.track",
        { role: "group", "aria-label": `Calls of ${row.title}` },
        html("span.life.forgotten", { style: stretch(scale, row.begin, row.known_since) }),
        html("span.life", { style: stretch(scale, Math.max(row.begin, row.known_since), row.end) }),
        bars,
    );
    return withArrowKeys(track, bars, bars.at(-1));
}

function laneKey() {
    const sample = (classes, text) =>
        html("span", html(`span.sample.${classes}`, SYMBOLS[classes.split(".")[0]]), text);
    return html(
        "p.key.hint",
        sample("life", "running, or in no recorded call"),
        sample("wait", "waiting"),
        sample("cuda", "CUDA or NCCL"),
        sample("call", "other call"),
        sample("spawn.symbol", "fork or new thread"),
        sample("exit.symbol", "exit"),
        sample("death.symbol", "failure or death"),
        sample("life.forgotten", "no longer on record"),
        sample("squeezed", "time squeezed"),
    );
}

function laneSection(lanes) {
    const { rows } = lanes;
    // A crash ends a thread, also if nobody saw its process go.
    for (const row of rows) {
        row.is_gone ||= row.bars.some((bar) => bar.kind === "failure" && row.state.endsWith(bar.label));
    }
    const scale = timeScale(lanes);
    const ruler = html("div.ruler");
    const starts = rows.map((row, i) => {
        if (row.creator === null || row.begin < lanes.begin) return null;
        const [top, height] = [Math.min(i, row.creator) + 1.5, Math.abs(i - row.creator)].map((count) =>
            `${count * LANE_HEIGHT}px`
        );
        return html("span.start", { style: { left: percent(scale.position(row.begin)), top, height } });
    });
    const shades = scale.squeezed.map((gap) =>
        html("span.squeezed", { style: stretch(scale, gap.from, gap.to) })
    );
    const tracks = html("div.tracks", shades, starts, ruler, rows.map((row) => laneView(row, scale)));
    const view = html("div.view", tracks);

    let zoom = 1;
    const zoomBy = (factor) => {
        const right = (view.scrollLeft + view.clientWidth) / view.scrollWidth;
        zoom = Math.min(Math.max(zoom * factor, 1), 64);
        tracks.style.width = percent(zoom);
        ruler.replaceChildren(...rulerView(scale, zoom));
        view.scrollLeft = right * view.scrollWidth - view.clientWidth;
    };
    zoomBy(1);

    const describe = (row) => () => ({ title: row.title, facts: [row.facts], exhibits: row.exhibits });
    const names = rows.map((row) =>
        inspectable(
            `who.${row.mark}.${row.is_process ? "process" : ""}`,
            { title: row.title },
            describe(row),
            row.mark === "cause" && "▲ ",
            row.name,
        )
    );
    const states = rows.map((row, i) =>
        html(
            `div.state.${row.mark}`,
            { title: row.state, click: () => names[i].click() },
            html("span", row.state),
        )
    );
    const zooms = html(
        "div.zoom",
        html("button.plain", { click: () => zoomBy(0.5), "aria-label": "Zoom out" }, "−"),
        html("button.plain", { click: () => zoomBy(2), "aria-label": "Zoom in" }, "+"),
    );
    const omitted = lanes.omitted > 0 ? ` Not drawn: ${counted(lanes.omitted, "more thread")}.` : "";
    return section(
        "lanes",
        "Last moments",
        `The last ${duration(lanes.end - lanes.begin)}.${omitted}`,
        html(
            "div.lanes",
            html("div", zooms, names),
            view,
            html("div", html("div.state.heading", "At the end"), states),
        ),
        laneKey(),
    );
}
