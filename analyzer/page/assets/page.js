// The verdict, the findings, and the order of the pictures.

const SEVERITY_SYMBOLS = { error: "✕", warning: "!", note: "•" };

function headlineOf(finding) {
    const names = { cuda: "CUDA", gil: "GIL", gpu: "GPU", jit: "JIT", nccl: "NCCL", oom: "OOM", ptx: "PTX" };
    return capitalized(finding.kind.split("-").map((word) => names[word] ?? word).join(" "));
}

function severityView(severity) {
    return html(`span.severity.${severity}`, `${SEVERITY_SYMBOLS[severity]} ${severity}`);
}

const captionOf = (party) => `${party.who} ${party.role}`;

function verdictView(finding) {
    const isHealthy = !finding || finding.severity === "note";
    const isUnfinished = ["killed", "still-running"].includes(finding?.kind);
    return html(
        `section.verdict.${isHealthy && !isUnfinished ? "healthy" : finding.severity}`,
        { id: "verdict" },
        html(
            "h1",
            isHealthy
                ? `${isUnfinished ? "" : "✓ "}No errors or warnings`
                : [severityView(finding.severity), headlineOf(finding)],
        ),
        finding && html("p.summary", isHealthy && "Note: ", prose(finding.summary)),
        finding && html("p.advice", html("strong", "What to do: "), prose(finding.advice)),
    );
}

function partyView(party, badge) {
    const site = callSiteOf(framesOf(party.stack));
    return inspectable(
        "row.party",
        {},
        () => ({ title: party.who, exhibits: [{ caption: party.role, stack: party.stack }] }),
        badge,
        html(
            "span",
            html("strong", party.who),
            ` ${party.role}`,
            party.others > 0 && ` (and ${party.others} more)`,
        ),
        site && placeView(placeOf(site), "span.place.amount"),
    );
}

function findingSection({ list, omitted }) {
    const views = list.map((finding, i) =>
        html(
            "details.finding",
            { open: (i === 0 || (i < 4 && finding.severity !== "note")) && "" },
            html(
                "summary",
                severityView(finding.severity),
                html("strong", headlineOf(finding)),
                html("span.hint", finding.summary),
            ),
            i > 0 &&
                [
                    html("p", prose(finding.summary)),
                    html("p", html("strong", "What to do: "), prose(finding.advice)),
                ],
            finding.culprits.map((party) =>
                partyView(party, finding.severity !== "note" && html("span.badge", "▲ cause"))
            ),
            finding.victims.map((party) =>
                partyView(party, finding.severity !== "note" && html("span.badge.quiet", "affected"))
            ),
            finding.omitted > 0 && html("p.hint", `And ${counted(finding.omitted, "more stack")}.`),
        )
    );
    return section(
        "findings",
        "Findings",
        `Most important first.${omitted > 0 ? ` ${omitted} more are left out.` : ""}`,
        views,
    );
}

function jobSection(job) {
    const row = (term, values) =>
        values.some((value) => value) && [html("dt", term), values.map((value) => html("dd", value))];
    return section(
        "job",
        "This run",
        "",
        html(
            "dl",
            row("Command", [job.command]),
            row("Life", [job.life]),
            row("Profiler", [job.profiler]),
            row("Run", [job.run]),
            row("Trace", [job.folders]),
            row("Suppressed", job.suppressed),
            row("Blind spots", job.blind_spots),
        ),
    );
}

// The picture that explains the verdict comes first.
function sectionsInOrder(verdict) {
    const { waits, ranks, charts, lanes, locks, findings } = data;
    const isAboutOrder = verdict?.kind.includes("lock-order");
    const isAboutAmount = charts?.list[0].explains_verdict;
    const isAboutRanks = ranks?.groups.some(isOddOneOut);
    const isAboutOneStack = verdict && verdict.severity !== "note" &&
        !(isAboutAmount || isAboutRanks || isAboutOrder || waits);
    const entries = [
        [0, isAboutOneStack && pathSection(verdict)],
        [isAboutAmount ? 0 : 6, charts && chartSection(charts)],
        [isAboutRanks ? 1 : 5, ranks && rankSection(ranks)],
        [isAboutOrder ? 0 : 7, locks && lockSection(locks)],
        // With no finding the job has finished, and what still waited then is of no interest.
        [
            2,
            verdict && waits && !(isAboutAmount && waits.arrows.every((arrow) => arrow.inferred)) &&
            waitSection(waits),
        ],
        [3, lanes && laneSection(lanes)],
        [4, findings.list.length > 0 && findingSection(findings)],
        [8, jobSection(data.job)],
    ];
    return entries.filter(([, view]) => view).sort(([a], [b]) => a - b).map(([, view]) => view);
}

function themeButton() {
    const root = document.documentElement;
    const system = matchMedia("(prefers-color-scheme: dark)");
    const follow = () => root.classList.toggle("dark", system.matches);
    system.addEventListener("change", follow);
    follow();
    return html("button.plain", {
        click: () => root.classList.toggle("dark"),
        "aria-label": "Switch between light and dark",
    }, "◐");
}

function showPage() {
    const verdict = data.findings.list[0];
    const sections = sectionsInOrder(verdict);
    const links = sections.map((view) =>
        html("a", { href: `#${view.id}` }, view.querySelector("h2").textContent)
    );
    const parties = verdict
        ? [...verdict.culprits, ...verdict.victims.slice(0, verdict.culprits.length > 1 ? 0 : 1)]
        : [];
    inspect({
        title: parties.length > 0 ? "Where to look" : "Stacks",
        facts: ["Select any box, arrow, bar or row for its stack."],
        exhibits: parties.map((party) => ({ caption: captionOf(party), stack: party.stack })),
    });
    const isAlarming = verdict && verdict.severity !== "note";
    document.title = `${isAlarming ? headlineOf(verdict) : "No errors or warnings"} · gputrace`;
    document.addEventListener(
        "keydown",
        (event) => event.key === "Escape" && inspector.classList.remove("raised"),
    );
    // Last, so that the plain report stays if anything above fails.
    document.getElementById("plain").replaceWith(
        html(
            "header.top",
            html("strong", "gputrace"),
            html("span.command", data.job.command),
            html("nav", links),
            themeButton(),
        ),
        html("div.columns", html("main", verdictView(verdict), sections), inspector),
    );
}

showPage();
