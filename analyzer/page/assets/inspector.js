// The panel that shows the stacks and source lines of whatever is selected.

const inspector = html("aside.inspector", { "aria-label": "Stacks of the selection", "aria-live": "polite" });
let selected = null;

const framesOf = (stack) => (data.stacks[stack] ?? []).map((index) => data.frames[index]);

// The user's own frames; failing that the Python ones, or all.
function tellingFrames(frames) {
    const choices = [frames.filter((frame) => frame.own), frames.filter((frame) => frame.python)];
    return choices.find((choice) => choice.length > 0) ?? frames;
}

// "refill (pool.cpp:12)"
function placeOf(frame) {
    return /:\d+$/.test(frame.at) ? `${frame.name} (${frame.at.replace(/.*\//, "")})` : frame.name;
}

// A verdict about memory looks past a pool or wrapper to its caller, and the page follows it.
function isNamedByVerdict(frame) {
    return data.charts?.list[0].explains_verdict && data.findings.list[0].summary.includes(placeOf(frame));
}

function callSiteOf(frames) {
    const telling = tellingFrames(frames);
    return telling.slice(0, 4).find(isNamedByVerdict) ?? telling[0];
}

// When it is short of room, the function gives way and the line stays.
function placeView(place, selector = "span.place") {
    const [, name, line] = place.match(/^(.*?)( \([^()]*\))?$/);
    return html(selector, { title: place }, html("span", name), line);
}

// A sentence that ends with the place is shown above that place.
const withoutPlace = (words, place) =>
    words.endsWith(` in ${place}`) ? words.slice(0, -` in ${place}`.length) : words;

function sourceView({ first, line, lines }) {
    const margin = Math.min(...lines.filter((text) => text).map((text) => text.search(/[^ ]/)));
    const rows = lines.map((text, i) =>
        html(
            first + i === line ? "div.here" : "div",
            html("span.number", `${first + i === line ? "▶ " : ""}${first + i}`),
            html("span", text.slice(margin)),
        )
    );
    return html("div.source", rows);
}

function frameView(frame, isOpen) {
    const name = frame.name.length > 70 ? `${frame.name.slice(0, 68)}…` : frame.name;
    const at = frame.at.length > 36 ? frame.at.replace(/^.+(\/[^/]*\/[^/]*)$/, "…$1") : frame.at;
    const words = [
        html("span.function", { title: frame.name }, name),
        " ",
        html("span.at", { title: frame.at }, at),
    ];
    if (!frame.source) return html(frame.own ? "div.frame.own" : "div.frame", words);
    return html(
        "details.frame.own",
        { open: isOpen && "" },
        html("summary", words),
        sourceView(frame.source),
    );
}

// Innermost first, with each run of library frames folded.
function stackView(stack) {
    if (stack === null) return html("p.hint", "This stack is left out, to keep the page small.");
    const frames = framesOf(stack);
    if (frames.length === 0) return html("p.hint", "No stack was recorded.");
    const telling = new Set(tellingFrames(frames));
    const site = frames.indexOf(callSiteOf(frames));
    const rows = [];
    for (let i = 0; i < frames.length;) {
        let end = i;
        while (end < frames.length && !telling.has(frames[end])) ++end;
        const run = frames.slice(i, Math.max(end, i + 1));
        const views = run.map((frame) => frameView(frame, i === site));
        const summary = `${counted(run.length, "library frame")}${i === 0 ? `, in ${run[0].name}` : ""}`;
        rows.push(run.length > 1 ? html("details.folded", html("summary", summary), views) : views);
        i += run.length;
    }
    return html("div.stack", rows);
}

function inspect({ title, facts = [], exhibits = [] }) {
    const close = html("button.plain.close", { click: () => inspector.classList.remove("raised") }, "Close");
    const views = exhibits.map(({ caption, stack }) =>
        html(
            "div.exhibit",
            caption && html("p", prose(capitalized(caption))),
            stack !== undefined && stackView(stack),
        )
    );
    const notes = facts.map((fact) => fact && html("p.hint", fact));
    inspector.replaceChildren(html("div", close, html("h2", title), notes, views));
    inspector.scrollTop = 0;
}

// A button that fills the panel with what `describe` returns.
function inspectable(selector, attributes, describe, ...children) {
    const click = (event) => {
        selected?.removeAttribute("aria-current");
        selected = event.currentTarget;
        selected.setAttribute("aria-current", "true");
        inspector.classList.add("raised");
        inspect(describe());
    };
    return html(`button.${selector}`, { ...attributes, click }, children);
}
