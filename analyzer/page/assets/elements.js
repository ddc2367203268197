"use strict";
// Building elements and wording numbers. assets.S joins this file and the others into one script.
// A string from the trace only ever becomes a text node or an attribute's value, never markup.

const data = JSON.parse(document.getElementById("data").textContent);

function fill(element, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) {
        if (name === "style") Object.assign(element.style, value);
        else if (typeof value === "function") element.addEventListener(name, value);
        else if (value !== false && value != null) element.setAttribute(name, value);
    }
    for (const child of children.flat(Infinity)) {
        if (child) element.append(child);
    }
    return element;
}

// html("button.box.cause", {title: "..."}, children...); the attributes may be left out.
function html(selector, ...children) {
    const [tag, ...classes] = selector.split(".");
    const attributes = children[0]?.constructor === Object ? children.shift() : {};
    return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

function svg(tag, attributes, ...children) {
    return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const percent = (fraction) => `${(100 * fraction).toFixed(3)}%`;
const rounded = (value) => String(value >= 1000 ? Math.round(value) : Number(value.toPrecision(3)));
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function bytes(count) {
    const units = ["B", "KiB", "MiB", "GiB", "TiB"];
    const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
    return `${rounded(count / 1024 ** power)} ${units[power]}`;
}

function timeUnit(seconds) {
    const units = [[86400, "days"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]];
    return units.find(([size]) => seconds >= (size > 1 ? 2 * size : size)) ?? [1e-6, "µs"];
}

function duration(seconds) {
    const [size, unit] = timeUnit(seconds);
    return `${rounded(seconds / size)} ${unit}`;
}

// A point in time, with the digits that tell it from one `step` later.
function moment(seconds, step) {
    const [size, unit] = timeUnit(seconds);
    const digits = Math.min(Math.max(Math.ceil(-Math.log10(step / size) - 1e-9), 0), 9);
    return seconds === 0 ? "0" : `${Number((seconds / size).toFixed(digits))} ${unit}`;
}

// 1, 2 or 5 times a power of ten, and at least `least`.
function roundStep(least) {
    const power = 10 ** Math.floor(Math.log10(least));
    return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= least);
}

// A sentence, with its source locations and commands set apart.
function prose(text) {
    const code = /(`[^`]+`|[\w:<>.~]+ \([^\s()]+:\d+\)|[\w.-]+\.[a-zA-Z]+:\d+)/;
    return text.split(code).map((part, i) => (i % 2 ? html("code", part.replace(/^`|`$/g, "")) : part));
}

function section(id, title, hint, ...children) {
    return html("section", { id }, html("header", html("h2", title), html("p.hint", hint)), children);
}

// Makes a group of buttons one stop for Tab, and the arrow keys move within it.
function withArrowKeys(group, buttons, first = buttons[0]) {
    for (const button of buttons) button.tabIndex = button === first ? 0 : -1;
    group.addEventListener("keydown", (event) => {
        const here = buttons.indexOf(event.target);
        const moves = { ArrowLeft: here - 1, ArrowRight: here + 1, Home: 0, End: buttons.length - 1 };
        if (here < 0 || !(event.key in moves)) return;
        event.preventDefault();
        const next = buttons[moves[event.key]];
        if (!next) return;
        for (const button of buttons) button.tabIndex = button === next ? 0 : -1;
        next.focus();
        next.click();
    });
    return group;
}
