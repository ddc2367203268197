// The flame graph of what was live at one moment. Callers are above what they call.

function flameTree(sites, showsLibraries) {
    const newNode = (frame, stack) => ({ frame, stack, amount: 0, blamed: false, children: new Map() });
    const root = newNode({ name: "all", at: "" });
    for (const [stack, amount, blamed] of sites) {
        const frames = showsLibraries ? framesOf(stack) : tellingFrames(framesOf(stack));
        const site = callSiteOf(framesOf(stack));
        let node = root;
        root.amount += amount;
        for (const frame of frames.length > 0 ? frames.reverse() : [{ name: "(no stack)", at: "" }]) {
            const key = `${frame.name}\n${frame.at}`;
            if (!node.children.has(key)) node.children.set(key, newNode(frame, stack));
            node = node.children.get(key);
            node.amount += amount;
            node.blamed ||= blamed && frame === site;
        }
    }
    return root;
}

function flameView(sites, wordAmount) {
    const rowHeight = 24;
    const graph = html("div");
    const libraries = html("input", { type: "checkbox", change: () => draw() });

    function draw() {
        const root = flameTree(sites, libraries.checked);
        const cells = [];
        let rows = 0;
        const add = (node, left, depth) => {
            const share = node.amount / root.amount;
            if (share < 0.002) return;
            rows = Math.max(rows, depth + 1);
            const amount = `${wordAmount(node.amount)}, ${rounded(100 * share)}%`;
            const place = node.frame.at.replace(/.*\//, "");
            const title = `${node.frame.name} ${place}`;
            const style = { left: percent(left), width: percent(share), top: `${depth * rowHeight}px` };
            const exhibits = depth === 0
                ? []
                : [{ caption: "The first stack through it", stack: node.stack }];
            cells.push(
                inspectable(
                    `cell.${node.blamed ? "cause" : node.frame.own ? "own" : ""}`,
                    { style, title: `${title}: ${amount}` },
                    () => ({ title, facts: [`${amount} of the total.`], exhibits }),
                    html("strong", `${node.blamed ? "▲ " : ""}${node.frame.name}`),
                    ` ${place} · ${wordAmount(node.amount)}`,
                ),
            );
            for (const child of [...node.children.values()].sort((a, b) => b.amount - a.amount)) {
                add(child, left, depth + 1);
                left += child.amount / root.amount;
            }
        };
        add(root, 0, 0);
        graph.replaceChildren(
            withArrowKeys(html("div.flame", { style: { height: `${rows * rowHeight}px` } }, cells), cells),
        );
    }

    draw();
    return { graph, control: html("label.hint", libraries, " library frames") };
}
