// For a crash or a stall in one thread: the way from the user's line, library by library, to where it was.

const MOST_STEPS = 6;

// Outermost first, from the user's innermost frame. A step is a run of frames in one library.
function stepsOf(frames) {
    const steps = [];
    for (const frame of frames.slice(0, frames.indexOf(callSiteOf(frames)) + 1).reverse()) {
        const name = frame.own
            ? "Your code"
            : frame.profiler
            ? `The profiler, ${frame.module}`
            : frame.python
            ? "Python libraries"
            : frame.module || "Generated code";
        // The interpreter is between any two Python frames.
        if (/^(lib)?python/.test(name) && frame !== frames[0]) continue;
        if (steps.at(-1)?.name !== name) steps.push({ name, frames: [] });
        steps.at(-1).frames.push(frame);
    }
    return steps;
}

function pathSection(finding) {
    const party = [...finding.culprits, ...finding.victims].find((each) => framesOf(each.stack).length > 0);
    if (!party) return null;
    const steps = stepsOf(framesOf(party.stack));
    const omitted = steps.splice(1, Math.max(steps.length - MOST_STEPS, 0)).length;
    const describe = () => ({ title: party.who, exhibits: [{ caption: party.role, stack: party.stack }] });
    const views = steps.map(({ name, frames }, i) => {
        const isLast = i === steps.length - 1;
        const frame = isLast ? frames.at(-1) : frames[0];
        const { first, line, lines } = frame.source ?? {};
        const words = html(
            "span.words",
            html("span.title", html("strong", name), isLast && html("span.badge", "▲ here")),
            isLast && html("span", party.role),
            placeView(placeOf(frame)),
            lines && html("span.code", lines[line - first].trim()),
        );
        return html(
            "li",
            inspectable(isLast ? "box.cause" : frame.own ? "box" : "box.library", {}, describe, words),
        );
    });
    const hint = `${party.who}, from caller to callee${
        omitted > 0 ? `, less ${counted(omitted, "step")}` : ""
    }.`;
    return section("path", "Call path", hint, html("ol.path", views));
}
