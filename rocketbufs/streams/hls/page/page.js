'use strict';
const video = document.querySelector('video');
const rows = document.querySelector('tbody');
const say = text => { document.querySelector('[role=status]').textContent = text; };
const viewer = Math.random().toString(36).slice(2);
let streams = [], playing = null, hls = null;

const loaded = new Promise(resolve => {
  const script = document.createElement('script');
  script.onload = script.onerror = resolve;
  script.src = document.body.dataset.player;
  document.head.append(script);
});

// The one asked for; else the one that is playing, to its end; else a live one; else any.
function chosen() {
  if (location.hash) return streams.find(stream => '#' + stream.name === location.hash);
  const current = streams.find(stream => stream.name === playing?.name);
  if (current && !video.ended) return current;
  return streams.find(stream => stream.playlist && !stream.ended) ?? current ??
    streams.find(stream => stream.playlist);
}

async function play(stream) {
  playing = stream;
  await loaded;
  hls?.destroy();
  hls = null;
  const source = `${stream.name}/${stream.playlist}?viewer=${viewer}`;
  if (window.Hls?.isSupported()) {
    hls = new Hls();
    hls.on(Hls.Events.ERROR, (event, error) => {
      if (!error.fatal) return;
      say(`${stream.name}: ${error.details}; trying again`);
      playing = null;
    });
    hls.loadSource(source);
    hls.attachMedia(video);
  } else if (video.canPlayType('application/vnd.apple.mpegurl')) {
    video.src = source;
  } else {
    say(`Cannot load hls.js from ${document.body.dataset.player}; see --hls-js.`);
  }
}

function show() {
  const stream = chosen();
  while (rows.rows.length > streams.length) rows.deleteRow(-1);
  streams.forEach((each, i) => {
    // Rows are kept, so that a click or the keyboard's focus outlasts a refresh.
    const row = rows.rows[i] ?? rows.insertRow();
    const link = row.querySelector('a') ?? row.insertCell().appendChild(document.createElement('a'));
    if (link.textContent !== each.name) link.href = '#' + (link.textContent = each.name);
    row.className = each === stream ? 'chosen' : '';
    [each.ended ? 'ended' : each.playlist ? 'live' : 'starting',
     `${(each.bits_per_second / 1e6).toFixed(2)} Mb/s`,
     `${(each.lag_seconds * 1e3).toFixed(1)} ms`, each.viewers,
    ].forEach((text, j) => { (row.cells[j + 1] ?? row.insertCell()).textContent = text; });
  });
  if (!stream?.playlist) {
    playing = null;
    say(location.hash ? `Waiting for ${location.hash.slice(1)}` : 'No stream is live.');
  } else if (playing?.name !== stream.name || playing.playlist !== stream.playlist ||
             (playing.ended && !stream.ended)) {
    play(stream);
  } else {
    playing = stream;
  }
}

async function refresh() {
  try {
    streams = await (await fetch('streams.json', {signal: AbortSignal.timeout?.(5000)})).json();
    show();
  } catch {
    playing = null;
    say('The edge does not answer; trying again.');
  }
  setTimeout(refresh, 1000);
}

video.onplaying = () => playing && say(`Playing ${playing.name}`);
video.onended = () => playing && say(`${playing.name} has ended`);
video.onerror = () => { playing = null; };
onhashchange = show;
refresh();
