"use strict";
// Stored text reaches the document only as text nodes, never as markup.
const { axes, facts, cells, shelves } = JSON.parse(document.getElementById("replies").textContent);
const [browser, choices, list, detail] = ["browser", "choices", "rows", "detail"].map((id) => document.getElementById(id));
const unpacked = new Map();

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function unpack(packed) {
  if (!unpacked.has(packed)) {
    const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
    unpacked.set(packed, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return unpacked.get(packed);
}

function menu(name) {
  const select = element("select");
  select.name = name;
  select.onchange = () => enqueue(showCell);
  choices.append(element("label", name, select));
  return select;
}

// Offer these values, keep the choice if it is among them, and return it.
function offer(select, values) {
  const distinct = [...new Set(values)];
  const chosen = distinct.includes(select.value) ? select.value : distinct[0];
  select.replaceChildren(...distinct.map((value) => new Option(value, value, false, value === chosen)));
  return chosen;
}

const menus = axes.map(menu);
const outcomes = menu("outcome");
let all = [];
let rows = [];
let queue = Promise.resolve();

// One update at a time, so that a slow unpacking cannot overwrite a later choice.
function enqueue(update) {
  queue = queue.then(update).catch((error) => detail.replaceChildren(`This browser cannot show the replies: ${error}`));
}

async function showCell() {
  let matching = cells;
  menus.forEach((select, axis) => {
    const chosen = offer(select, matching.map((cell) => cell.values[axis]));
    matching = matching.filter((cell) => cell.values[axis] === chosen);
  });
  all = await unpack(matching[0].rows);
  const outcome = offer(outcomes, ["all", ...all.map((row) => row.outcome)]);
  rows = all.filter((row) => outcome === "all" || row.outcome === outcome);
  const name = (row) => (axes.length > 1 ? row.id.split("/").pop() : row.id) + (row.turn ? `, turn ${row.turn + 1}` : "");
  list.replaceChildren(...rows.map((row) => Object.assign(new Option(`${name(row)} · ${row.outcome}`), { className: row.outcome })));
  list.selectedIndex = 0;
  await showRow();
}

// Earlier turns go into one box, so that a long conversation does not push the reply out of sight.
function continueConversation(messages, row) {
  const history = all.filter((other) => other.id === row.id).slice(0, row.turn);
  const box = messages.at(-1);
  for (const earlier of history) box.append(earlier.question, element("i", earlier.text));
  box.append(element("mark", row.question));
}

async function showRow() {
  const row = rows[list.selectedIndex];
  const [shelf, ...places] = row.prompt;
  const spans = await unpack(shelves[shelf]);
  const messages = [];
  places.forEach((place, number) => {
    const ownPart = places.length > 1 && number === places.length - 1 && !row.turn && !row.question;
    for (const [role, text] of spans[place]) {
      if (role !== null) messages.push(element("h3", `Prompt (${role})`), element("pre"));
      messages.at(-1).append(ownPart ? element("mark", text) : text);
    }
  });
  if (row.turn !== undefined) continueConversation(messages, row);
  const known = facts.flatMap((name, at) => (row.facts[at] === null ? [] : [` · ${name.replaceAll("_", " ")} ${row.facts[at]}`]));
  const outcome = Object.assign(element("b", row.outcome), { className: row.outcome });
  const answered = !["overflow", "error", "pending"].includes(row.outcome);
  const reply = Object.assign(element("pre", row.text), { id: "reply" });
  detail.replaceChildren(element("p", outcome, ...known), ...messages, element("h3", answered ? "Reply" : "Not answered"), reply);
  const mark = detail.querySelector("mark");
  if (mark) mark.parentNode.scrollTop = mark.offsetTop - mark.parentNode.offsetTop - 130;
  browser.dataset.shown = row.id;
}

list.onchange = () => enqueue(showRow);
enqueue(showCell);
