// The wait graph and the lock-order graph: where Graphviz put them, or else as a list.

function badgeOf(box) {
    if (box.on_cycle) return "↻ cycle";
    return { cause: "▲ cause", victim: "affected" }[box.mark];
}

function boxView(box, style) {
    const describe = () => ({
        title: box.title,
        facts: [box.alike && `The same: ${box.alike}.`],
        exhibits: box.exhibits,
    });
    return inspectable(
        `box.${box.on_cycle ? "cause" : box.mark}`,
        { style },
        describe,
        html(
            "span.words",
            html("span.title", html("strong", box.title), badgeOf(box) && html("span.badge", badgeOf(box))),
            box.detail && html("span", withoutPlace(box.detail, box.place)),
            box.place && placeView(box.place),
            box.code && html("span.code", box.code.trim()),
        ),
    );
}

function labelView(diagram, arrow, style) {
    const [from, to] = [diagram.boxes[arrow.from].title, diagram.boxes[arrow.to].title];
    return inspectable(
        arrow.highlighted ? "label.highlighted" : "label",
        { style, "aria-label": `${from}: ${arrow.label}: ${to}` },
        () => ({ title: `${from} → ${to}`, exhibits: arrow.exhibits }),
        arrow.label,
    );
}

function arrowView(arrow, describe) {
    const [start, ...rest] = arrow.curve;
    const [x, y] = rest.at(-1);
    const angle = (Math.atan2(arrow.tip[1] - y, arrow.tip[0] - x) * 180) / Math.PI;
    const d = `M${start} C${rest.join(" ")}`;
    return svg(
        "g",
        {
            class: `arrow ${arrow.highlighted ? "highlighted" : ""} ${arrow.inferred ? "inferred" : ""}`,
            click: describe,
        },
        svg("path", { class: "reach", d }),
        svg("path", { class: "line", d }),
        svg("path", {
            class: "head",
            d: "M0,0 L-12,-5.5 L-12,5.5 Z",
            transform: `translate(${arrow.tip}) rotate(${angle})`,
        }),
    );
}

function drawnDiagram(diagram) {
    const margin = 12;
    const [width, height] = diagram.size.map((length) => length + 2 * margin);
    const placed = ({ at, size }) => ({
        left: `${margin + at[0] - size[0] / 2}px`,
        top: `${margin + at[1] - size[1] / 2}px`,
        width: `${size[0]}px`,
        height: `${size[1]}px`,
    });
    const labels = diagram.arrows.map((arrow) => labelView(diagram, arrow, placed(arrow)));
    const canvas = html(
        "div.canvas",
        { style: { width: `${width}px`, height: `${height}px` } },
        svg(
            "svg",
            { width, height, viewBox: `${-margin} ${-margin} ${width} ${height}`, "aria-hidden": true },
            diagram.arrows.map((arrow, i) => arrowView(arrow, () => labels[i].click())),
        ),
        // Each box is followed by its own arrows, for the keyboard and for screen readers.
        diagram.boxes.map((
            box,
            i,
        ) => [boxView(box, placed(box)), labels.filter((_, j) => diagram.arrows[j].from === i)]),
    );
    const frame = html("div.diagram", canvas);
    // It shrinks to fit while it stays legible, and then scrolls.
    new ResizeObserver(() => {
        canvas.style.zoom = Math.min(Math.max(frame.clientWidth / width, 0.72), 1);
    }).observe(frame);
    return frame;
}

function listedDiagram(diagram) {
    const rows = diagram.arrows.map((arrow) =>
        html(
            "li",
            boxView(diagram.boxes[arrow.from], {}),
            html(
                "div",
                labelView(diagram, arrow, {}),
                html("div.pointer", arrow.highlighted ? "━━━▶" : "───▷"),
            ),
            boxView(diagram.boxes[arrow.to], {}),
        )
    );
    return [
        html("ol.links", rows),
        html("p.hint", "With Graphviz's dot on the PATH, this is drawn as one graph."),
    ];
}

const diagramView = (diagram) => (diagram.size ? drawnDiagram(diagram) : listedDiagram(diagram));

function waitSection(diagram) {
    const isInferred = diagram.arrows.every((arrow) => arrow.inferred);
    const hasCycle = diagram.boxes.some((box) => box.on_cycle);
    const hasCause = diagram.arrows.some((arrow) => arrow.highlighted);
    return section(
        "waits",
        isInferred ? "Cause and effect" : "Wait graph",
        hasCycle
            ? "The heavy arrows are the cycle."
            : hasCause
            ? "The heavy arrows lead to the cause."
            : "As the trace ends.",
        diagramView(diagram),
        diagram.omitted > 0 && html("p.hint", `Not drawn: ${counted(diagram.omitted, "more arrow")}.`),
    );
}

function lockSection(diagram) {
    const cycles = diagram.has_cycle ? "" : `No cycle among ${counted(diagram.locks, "lock")}. `;
    const omitted = `Not drawn: ${counted(diagram.omitted, "order")}, which \`gputrace locks\` lists.`;
    return section(
        "locks",
        "Lock order",
        diagram.arrows.length > 0 && "A → B means that B was asked for while A was held.",
        diagram.arrows.length > 0 && diagramView(diagram),
        html("p.hint", cycles, diagram.omitted > 0 && prose(omitted)),
    );
}
