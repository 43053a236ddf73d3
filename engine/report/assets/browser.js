"use strict";
// The reply browser. replies.py packs its content, and explains cells and shelves.
// Stored text reaches the document only as text nodes, never as markup.
const { axes, facts, cells, shelves } = JSON.parse(document.getElementById("replies").textContent);
const browser = document.getElementById("browser");
const choices = document.getElementById("choices");
const rowList = document.getElementById("rows");
const detail = document.getElementById("detail");

const NO_REPLY_OUTCOMES = ["overflow", "error", "pending"];
const PIXELS_ABOVE_MARK = 130;

const unpackedPieces = new Map();
let cellRows = []; // All the rows of the chosen cell.
let listedRows = []; // Those among them that have the chosen outcome.
let queue = Promise.resolve(); // Settles when every update so far has run.

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

// Return a promise of the value in a piece of gzipped JSON in Base64. Each piece is unpacked once.
function unpack(packed) {
  if (!unpackedPieces.has(packed)) {
    const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    unpackedPieces.set(packed, new Response(stream).json());
  }
  return unpackedPieces.get(packed);
}

// Run one update at a time, so that a slow unpacking cannot overwrite a later choice.
function enqueue(update) {
  queue = queue.then(update).catch((error) => {
    detail.replaceChildren(`This browser cannot show the replies: ${error}`);
  });
}

function addMenu(name) {
  const menu = element("select");
  menu.name = name;
  menu.onchange = () => enqueue(showCell);
  choices.append(element("label", name, menu));
  return menu;
}

// Make a menu offer these values, and return the chosen one. The earlier choice stays if it is among them.
function fillMenu(menu, values) {
  const distinct = [...new Set(values)];
  let chosen = distinct[0];
  if (distinct.includes(menu.value)) chosen = menu.value;
  menu.replaceChildren(...distinct.map((value) => new Option(value, value, false, value === chosen)));
  return chosen;
}

// List the rows that the menus choose. Each menu offers only what the menus before it leave.
async function showCell() {
  let matchingCells = cells;
  axisMenus.forEach((menu, axis) => {
    const chosen = fillMenu(menu, matchingCells.map((cell) => cell.values[axis]));
    matchingCells = matchingCells.filter((cell) => cell.values[axis] === chosen);
  });
  cellRows = await unpack(matchingCells[0].rows);

  const outcome = fillMenu(outcomeMenu, ["all", ...cellRows.map((row) => row.outcome)]);
  listedRows = cellRows.filter((row) => outcome === "all" || row.outcome === outcome);
  rowList.replaceChildren(...listedRows.map(listEntry));
  rowList.selectedIndex = 0;
  await showRow();
}

function listEntry(row) {
  let name = row.id;
  // The rest of a study's id repeats what the menus show.
  if (axes.length > 1) name = name.split("/").pop();
  if (row.turn) name += `, turn ${row.turn + 1}`;

  const entry = new Option(`${name} · ${row.outcome}`);
  entry.className = row.outcome;
  return entry;
}

// Show the chosen row's facts, prompt and reply.
async function showRow() {
  const row = listedRows[rowList.selectedIndex];
  const prompt = await promptElements(row);
  if (row.turn !== undefined) appendConversation(prompt.at(-1), row);

  let replyTitle = "Reply";
  if (NO_REPLY_OUTCOMES.includes(row.outcome)) replyTitle = "Not answered";
  const reply = element("pre", row.text);
  reply.id = "reply";
  detail.replaceChildren(factsLine(row), ...prompt, element("h3", replyTitle), reply);

  const mark = detail.querySelector("mark");
  if (mark) {
    const box = mark.parentNode;
    box.scrollTop = mark.offsetTop - box.offsetTop - PIXELS_ABOVE_MARK;
  }
  browser.dataset.shown = row.id;
}

function factsLine(row) {
  const outcome = element("b", row.outcome);
  outcome.className = row.outcome;
  const line = element("p", outcome);
  facts.forEach((name, index) => {
    const value = row.facts[index];
    if (value !== null) line.append(` · ${name.replaceAll("_", " ")} ${value}`);
  });
  return line;
}

// Return a heading and a box for each message of a row's prompt. What follows the shared prefixes is highlighted.
async function promptElements(row) {
  const [shelfNumber, ...positions] = row.prompt;
  const spans = await unpack(shelves[shelfNumber]);
  // In a conversation, the row's question is highlighted instead.
  const highlightsTail = positions.length > 1 && !row.turn && !row.question;

  const elements = [];
  positions.forEach((position, index) => {
    const isHighlighted = highlightsTail && index === positions.length - 1;
    for (const [role, text] of spans[position]) {
      if (role !== null) elements.push(element("h3", `Prompt (${role})`), element("pre"));
      const box = elements.at(-1);
      if (isHighlighted) box.append(element("mark", text));
      else box.append(text);
    }
  });
  return elements;
}

// Put all earlier turns into one box, so that a long conversation does not push the reply out of sight.
function appendConversation(box, row) {
  const earlierRows = cellRows.filter((other) => other.id === row.id).slice(0, row.turn);
  for (const earlier of earlierRows) box.append(earlier.question, element("i", earlier.text));
  box.append(element("mark", row.question));
}

const axisMenus = axes.map(addMenu);
const outcomeMenu = addMenu("outcome");
rowList.onchange = () => enqueue(showRow);
enqueue(showCell);
