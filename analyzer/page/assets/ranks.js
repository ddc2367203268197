// The grid of ranks, host by host.

const RANK_SYMBOLS = { absent: "▲", failed: "✕", missing: "?", waiting: "…", working: "▶", finished: "✓" };

const isOddOneOut = (group) =>
    group.mark === "cause" || ["absent", "failed", "missing"].includes(group.state);

const PLURALS = { waits: "wait", is: "are", has: "have", was: "were" };
const inPlural = (words) => words.replace(/^\w+/, (verb) => PLURALS[verb] ?? verb);

function rankSection({ groups, hosts, source }) {
    const total = groups.reduce((sum, group) => sum + group.count, 0);
    const isRoomy = total <= 8;
    const styleOf = (group) => (isOddOneOut(group) ? "cause" : group.state);
    const symbolOf = (
        group,
    ) => (group.mark === "cause" && group.state !== "failed" ? "▲" : RANK_SYMBOLS[group.state]);
    const exhibitsOf = (group) => [{ caption: group.doing, stack: group.stack }];

    const cells = [];
    const cellView = (host, [number, pid, index]) => {
        const group = groups[index];
        const title = `Rank ${number} ${group.doing}`;
        const describe = () => ({
            title: `Rank ${number}`,
            facts: [pid && `Process ${pid} on ${host.name}.`],
            exhibits: exhibitsOf(group),
        });
        const words = isRoomy
            ? [
                html("strong", `${symbolOf(group)} Rank ${number}`),
                html("span", withoutPlace(group.doing, group.place)),
                placeView(group.place),
            ]
            : `${isOddOneOut(group) ? symbolOf(group) : ""}${number}`;
        cells.push(inspectable(`rank.${styleOf(group)}`, { title, "aria-label": title }, describe, words));
        return cells.at(-1);
    };
    const blocks = hosts.map((host) =>
        html(
            "div.host",
            hosts.length > 1 && html("span.hint", host.name || "no trace"),
            html("div", host.ranks.map((rank) => cellView(host, rank))),
        )
    );

    const ordered = [...groups].sort((a, b) => isOddOneOut(b) - isOddOneOut(a) || b.count - a.count);
    const legend = ordered.slice(0, 8).map((group) => {
        const title = `${group.count === 1 ? "Rank" : "Ranks"} ${group.ranks}`;
        const swatch = html(`span.swatch.rank.${styleOf(group)}`, symbolOf(group));
        return inspectable(
            "row",
            {},
            () => ({ title, exhibits: exhibitsOf(group) }),
            swatch,
            html("strong", title),
            withoutPlace(group.count === 1 ? group.doing : inPlural(group.doing), group.place),
            placeView(group.place, "span.place.amount"),
        );
    });
    return section(
        "ranks",
        "Ranks",
        `${counted(total, "rank")} as the trace ends, numbered ${
            source ? `by ${source}` : "in order of starting"
        }.`,
        !isRoomy && html("div.legend", legend),
        withArrowKeys(html(isRoomy ? "div.hosts.roomy" : "div.hosts", blocks), cells),
    );
}
