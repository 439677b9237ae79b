// Plays one playlist in a <video>, through hls.js or else the browser's own HLS, and starts again
// when that fails.

const SCRIPT_TIMEOUT_MS = 4000;
const RETRY_MS = { network: 2000, native: 3000, codec: 10000 };
// A picture that stands still for this long is loaded anew. A slow link gets twice as long each time.
const MIN_STUCK_MS = 8000;
const MAX_STUCK_MS = 64000;
const CODEC_ERRORS = new Set([
  "manifestIncompatibleCodecsError",
  "bufferIncompatibleCodecsError",
  "bufferAddCodecError",
  "bufferAppendError",
  "fragParsingError",
  "mediaSourceRequiresReset",
]);
const NOTHING_USABLE = /^(Found no media|Unsupported)/;

export class Player {
  /** Whether hls.js is "loading", "loaded" or "missing". It may still come after that. */
  script = "loading";

  #video;
  #onChange;
  #hls = null;
  #source = null;
  #startedAt = null; // Null until the source has been given to the browser.
  #failure = null; // A key of RETRY_MS. It stands until the next attempt plays.
  #needsRestart = false;
  #isPaused = false; // By the viewer, or because the browser wants a click first.
  #hasPlayed = false;
  #isSilent = false;
  #position = 0;
  #movedAt = 0;
  #stuckMs = MIN_STUCK_MS;

  /** Calls `onChange` whenever `state` or `script` may have changed. */
  constructor(video, onChange) {
    this.#video = video;
    this.#onChange = onChange;
    const on = (event, handle) =>
      video.addEventListener(event, () => {
        handle?.();
        onChange();
      });
    on("play", () => {
      this.#isPaused = false;
      this.#movedAt = performance.now();
    });
    on("pause", () => {
      this.#isPaused = video.paused && !video.ended && !video.error && this.#hasPlayed;
    });
    on("playing", () => {
      this.#hasPlayed = true;
      if (!this.#needsRestart) this.#failure = null;
    });
    // A browser's own HLS has one error for a codec, a missing file and too short a playlist.
    on("error", () => this.#fail(this.#hls ? "codec" : "native"));
    for (const event of ["waiting", "ended", "resize"]) on(event);
  }

  /** Nothing waits for it, since on a closed network the request may never end. */
  loadScript(url, integrity) {
    const settle = () => {
      this.script = window.Hls ? "loaded" : "missing";
      this.#onChange();
    };
    const script = document.createElement("script");
    if (integrity) Object.assign(script, { integrity, crossOrigin: "anonymous" });
    Object.assign(script, { src: url, onload: settle, onerror: settle });
    document.head.append(script);
    setTimeout(settle, SCRIPT_TIMEOUT_MS);
  }

  /** A key of RETRY_MS, or "unable", "ended", "paused", "waiting", "sound", "silent" or "playing". */
  get state() {
    const video = this.#video;
    if (this.script !== "loading" && !this.#canPlay()) return "unable";
    if (this.#isPaused) return "paused";
    if (this.#failure) return this.#failure;
    if (video.ended) return "ended";
    if (!this.#hasPlayed || video.readyState < video.HAVE_FUTURE_DATA) return "waiting";
    if (video.videoWidth === 0) return "sound";
    return this.#isSilent ? "silent" : "playing";
  }

  /** Forgets the stream, and all that was learned of it. */
  reset() {
    this.#unload();
    this.#source = this.#startedAt = this.#failure = null;
    this.#needsRestart = this.#isPaused = false;
    this.#stuckMs = MIN_STUCK_MS;
  }

  /** The stream is gone. What is buffered plays on, but its numbering may not come back. */
  interrupt() {
    this.#needsRestart = this.#startedAt !== null;
  }

  /** Call it often while there is a stream. Its `state` is "live", "stalled" or "ended". */
  play(source, state) {
    const isLive = state === "live";
    const now = performance.now();
    const video = this.#video;
    if (video.currentTime !== this.#position && this.state !== "waiting") {
      this.#stuckMs = MIN_STUCK_MS;
    }
    if (video.currentTime !== this.#position || !isLive || document.hidden) this.#movedAt = now;
    this.#position = video.currentTime;
    if (this.script === "loading" || !this.#canPlay() || this.#isPaused) return;

    if (source !== this.#source) {
      this.#start(source);
    } else if ((this.#needsRestart && state !== "stalled") || (video.ended && isLive)) {
      if (now - this.#startedAt >= RETRY_MS[this.#failure ?? "network"]) this.#start(source);
    } else if (now - this.#movedAt > this.#stuckMs) {
      this.#stuckMs = Math.min(2 * this.#stuckMs, MAX_STUCK_MS);
      this.#start(source);
    }
  }

  #canPlay() {
    return (
      window.Hls?.isSupported() || this.#video.canPlayType("application/vnd.apple.mpegurl") !== ""
    );
  }

  #start(source) {
    this.#unload();
    this.#source = source;
    this.#startedAt = this.#movedAt = performance.now();
    this.#needsRestart = false;
    const { Hls } = window;
    if (Hls?.isSupported()) {
      // By default it keeps all that has been played, for as long as the page is open.
      this.#hls = new Hls({ backBufferLength: 90 });
      this.#hls.on(Hls.Events.ERROR, (_, error) => {
        // With nothing else to try, it would go through segment after segment before it gave up.
        const isHopeless =
          !this.#hasPlayed &&
          this.#hls?.levels.length === 1 &&
          (error.details === "bufferAddCodecError" || NOTHING_USABLE.test(error.reason));
        if (!error.fatal && !isHopeless) return;
        this.#fail(CODEC_ERRORS.has(error.details) ? "codec" : "network");
        this.#onChange();
      });
      // It drops a track whose codec the browser lacks, without an error.
      this.#hls.on(Hls.Events.BUFFER_CREATED, (_, { tracks }) => {
        this.#isSilent = !tracks.audio && !tracks.audiovideo;
      });
      this.#hls.loadSource(source);
      this.#hls.attachMedia(this.#video);
    } else {
      this.#video.src = source;
    }
    this.#video.play().catch((error) => {
      if (error.name !== "NotAllowedError") return;
      this.#isPaused = true;
      this.#onChange();
    });
  }

  /** What has played before is taken to be damaged, and not beyond this browser. */
  #fail(cause) {
    if (this.#startedAt === null || this.#needsRestart) return;
    this.#failure = this.#hasPlayed ? "network" : cause;
    this.#needsRestart = true;
    this.#hls?.stopLoad();
  }

  #unload() {
    this.#hasPlayed = this.#isSilent = false;
    this.#hls?.destroy();
    this.#hls = null;
    this.#video.removeAttribute("src");
    this.#video.load();
  }
}
