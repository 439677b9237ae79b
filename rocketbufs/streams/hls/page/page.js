// Lists the edge's streams, and plays the one that the address names after its "#".
// Names come from encoders, so they enter the page only as text.

import { Player } from "./player.js";

const REFRESH_MS = 1000;
const REQUEST_TIMEOUT_MS = 4000;

/** For each state: its tone, a headline, and what the viewer should know. */
const MESSAGES = {
  loading: ["", "Loading"],
  edgeDown: ["bad", "The edge does not answer", "This page keeps trying, and goes on by itself."],
  noUpstream: [
    "bad",
    "The edge cannot reach its ingest node",
    "No stream can arrive until that node runs at the address that the edge was given.",
  ],
  empty: ["", "No stream is live", "The first one will play here as soon as it starts."],
  absent: ["warn", "There is no such stream here", "It will play as soon as it starts."],
  starting: ["", "Starting", "The stream's first segments are on their way."],
  stalled: [
    "warn",
    "The stream has stalled",
    "Its encoder has fallen silent. Playing goes on by itself when it is back.",
  ],
  unable: [
    "bad",
    "This browser cannot play the stream",
    "It has no HLS of its own, and cannot use the player's script.",
  ],
  codec: [
    "bad",
    "This browser cannot decode the stream",
    "It lacks the stream's video or audio codec. Try another, or encode as H.264 (yuv420p) with AAC.",
  ],
  native: [
    "warn",
    "This browser's own player refuses the stream",
    "It may lack the stream's codec, or be waiting for more segments. Trying again.",
  ],
  network: ["warn", "The stream was interrupted", "Trying again."],
  incomplete: [
    "bad",
    "The stream has ended, and does not load",
    "The edge may no longer hold all of it.",
  ],
  ended: ["", "The stream has ended"],
  paused: ["", "Paused"],
  waiting: ["", "Buffering"],
  sound: [
    "warn",
    "Sound only",
    "The stream has no picture, or this browser lacks its video codec. H.264 plays everywhere.",
  ],
  silent: ["good", "Playing", "The stream has no sound, or this browser lacks its audio codec."],
  playing: ["good", "Playing"],
};
const TONES = { live: "good", stalled: "warn" };

const find = (selector) => document.querySelector(selector);
const video = find("video");
const list = find("ul");
const player = new Player(video, render);
const viewer = Math.random().toString(36).slice(2);
const rows = new Map();

let edge = "loading"; // Or "up" or "down".
let upstream = { connected: 1, configured: 1 };
let streams = new Map(); // By key, in the edge's order.
let chosen = { key: "", hasEnded: false };

/** The bytes that a name in a URL stands for, so that all its spellings are one key. */
function keyOf(spelling) {
  return spelling.replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
}

function textOf(key) {
  return new TextDecoder().decode(Uint8Array.from(key, (byte) => byte.charCodeAt(0)));
}

/** Writing the same words again would have a screen reader say them again. */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function stateOf(stream) {
  if (edge !== "up") return "unknown";
  if (stream.ended) return "ended";
  if (stream.stalled) return "stalled";
  return stream.playlist ? "live" : "starting";
}

/** Follows the address. If that names nothing, it is made to name the best stream there is. */
function choose() {
  if (location.hash === "") {
    const playable = [...streams.values()].filter((stream) => stream.playlist);
    const best =
      streams.get(chosen.key) ?? playable.find((each) => stateOf(each) === "live") ?? playable[0];
    if (best) history.replaceState(null, "", `#${best.name}`);
  }
  const key = keyOf(location.hash.slice(1));
  if (key === chosen.key) return;
  chosen = { key, hasEnded: false };
  player.reset();
}

function drivePlayer(stream) {
  if (edge !== "up") return;
  if (stream) chosen.hasEnded = stream.ended;
  if (stream?.playlist) {
    player.play(`./${stream.name}/${stream.playlist}?viewer=${viewer}`, stateOf(stream));
  } else {
    player.interrupt();
  }
}

/** The key of the message that matters most. */
function situation(stream) {
  if (edge !== "up") return edge === "down" ? "edgeDown" : "loading";
  if (!stream) {
    if (upstream.connected === 0) return "noUpstream";
    if (chosen.key === "") return streams.size === 0 ? "empty" : "starting";
    return chosen.hasEnded ? "ended" : "absent";
  }
  const state = stateOf(stream);
  if (state === "stalled" && upstream.connected === 0) return "noUpstream";
  if (!stream.playlist || state === "stalled") return state;
  if (state === "ended" && player.state === "network") return "incomplete";
  return player.state;
}

function notices() {
  const all = [];
  if (player.script === "missing") {
    all.push(
      `The player's script, hls.js, did not load from ${document.body.dataset.player}. ` +
        "On a closed network, start the edge with --hls-js FILE.",
    );
  }
  const { connected, configured } = upstream;
  if (edge === "up" && connected > 0 && connected < configured) {
    all.push(
      `The edge reaches ${connected} of its ${configured} nodes, so streams may be missing.`,
    );
  }
  return all.join(" ");
}

function renderStage(stream) {
  const state = situation(stream);
  const [tone, headline, detail = ""] = MESSAGES[state];
  const name = textOf(chosen.key);
  find("#status").dataset.tone = tone;
  setText(find("#headline"), headline);
  setText(find("#detail"), detail);
  setText(find("#notice"), notices());
  setText(find("#name"), name);
  find("#name").hidden = name === "";
  find("#how-to").hidden = streams.size > 0 || (state !== "empty" && state !== "absent");
  video.hidden = !stream && video.readyState === video.HAVE_NOTHING;
  video.setAttribute("aria-label", name);
  setText(find("title"), name ? `${name} · RocketStreams` : "RocketStreams");
}

function figuresOf({ bits_per_second: rate, lag_seconds: lag, viewers }) {
  return [
    rate < 1e6 ? `${(rate / 1e3).toFixed(0)} kb/s` : `${(rate / 1e6).toFixed(2)} Mb/s`,
    `${(lag * 1e3).toFixed(1)} ms lag`,
    viewers === 1 ? "1 viewer" : `${viewers} viewers`,
  ].join(" · ");
}

function makeRow(key, stream) {
  const row = find("template").content.firstElementChild.cloneNode(true);
  Object.assign(row.querySelector("a"), { href: `#${stream.name}`, textContent: textOf(key) });
  rows.set(key, row);
  return row;
}

/** A stream keeps its row, and no row is moved, so that the focus and a click outlast a refresh. */
function renderList() {
  for (const [key, row] of rows) {
    if (streams.has(key)) continue;
    if (row.contains(document.activeElement)) {
      const neighbour = row.nextElementSibling ?? row.previousElementSibling;
      neighbour?.querySelector("a").focus({ preventScroll: true });
    }
    row.remove();
    rows.delete(key);
  }
  let previous = null;
  for (const [key, stream] of streams) {
    const row = rows.get(key) ?? makeRow(key, stream);
    if (!row.isConnected) list.insertBefore(row, previous ? previous.nextSibling : list.firstChild);
    previous = row;
    const [link, badge, figures] = row.children;
    const state = stateOf(stream);
    if (key === chosen.key) link.setAttribute("aria-current", "true");
    else link.removeAttribute("aria-current");
    badge.dataset.tone = TONES[state] ?? "";
    setText(badge, state);
    // The space keeps the row's height, so that the rows below stay where they are.
    setText(figures, state === "live" ? figuresOf(stream) : "\u00a0");
  }
  find("nav").hidden = streams.size === 0;
}

function render() {
  choose();
  const stream = streams.get(chosen.key);
  drivePlayer(stream);
  renderStage(stream);
  renderList();
}

async function refresh() {
  try {
    const signal = AbortSignal.timeout?.(REQUEST_TIMEOUT_MS);
    const response = await fetch("streams.json", { signal });
    if (!response.ok) throw new Error(response.statusText);
    streams = new Map((await response.json()).map((stream) => [keyOf(stream.name), stream]));
    const nodes = response.headers.get("Upstream-Nodes") ?? "1/1"; // A proxy may drop it.
    const [connected, configured] = nodes.split("/").map(Number);
    upstream = { connected, configured };
    edge = "up";
  } catch {
    edge = "down";
  }
  setTimeout(refresh, REFRESH_MS);
  render();
}

// On a narrow screen the list is below the player, which may be far out of sight.
list.addEventListener("click", (event) => {
  if (!event.target.closest("a") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (find("#stage").getBoundingClientRect().top >= 0) return;
  setTimeout(() => {
    render();
    find("#stage").scrollIntoView();
    video.focus({ preventScroll: true });
  });
});
addEventListener("hashchange", render);
// Any sooner, and a script that never comes would keep the page loading for ever.
addEventListener("load", () => {
  player.loadScript(document.body.dataset.player, document.body.dataset.integrity);
});
refresh();
