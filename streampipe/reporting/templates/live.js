const token = new URLSearchParams(location.search).get("token");
const byId = id => document.getElementById(id);
const pause = ms => new Promise(done => setTimeout(done, ms));
const now = () => performance.now() / 1000;
const ms = value => value == null ? "-" : value.toFixed(value < 10 ? 1 : 0);
const PATIENCE_MS = 3000, ASK_EVERY_MS = 300;
const OLD_S = 2, OLD_INTERVALS = 2.5;  // A picture is old after both of these together.
const OFF = ["down", "never connected", "connecting", "failed", "ended"];

const tiles = new Map();
let opened = null;  // the tile that is shown large
let silence = "";  // why nothing on the page is live, if so

function ask(path, query) {
  const headers = token ? {Authorization: "Bearer " + token} : {};
  return fetch(path + "?" + new URLSearchParams(query), {headers, signal: AbortSignal.timeout(PATIENCE_MS)});
}

// Strings become text nodes, so a camera's name is never read as markup.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), {className});
  made.append(...children);
  return made;
}

function duration(seconds) {
  return seconds < 120 ? `${seconds.toFixed(0)} s` : seconds < 7200 ? `${(seconds / 60).toFixed(0)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

class Tile {
  serial = 0;
  bornS = null;

  constructor(name) {
    this.name = name;
    this.image = Object.assign(element("img", ""), {alt: ""});
    [this.alarm, this.rates] = [element("div", "alarm"), element("div", "rates")];
    this.figure = element("figure", "", this.image, this.alarm, element("figcaption", "", name), this.rates);
    this.figure.tabIndex = 0;
    this.figure.onclick = () => enlarge(opened === this ? null : this);
    this.figure.onkeydown = event => event.key === "Enter" && this.figure.click();
  }

  // Its age is counted from when it was asked for, so a slow answer makes it older and never newer.
  showPicture(url, serial, bornS) {
    URL.revokeObjectURL(this.image.src);
    Object.assign(this, {serial, bornS});
    this.image.src = url;
  }

  refresh() {
    const {state, cause, fps, p99_ms, lost, interval_s} = this.facts;
    const ageS = this.bornS == null ? null : now() - this.bornS;
    const reason = silence || (OFF.includes(state) ? state : "");
    const isOld = Boolean(reason) || ageS == null || ageS > OLD_S + OLD_INTERVALS * interval_s;
    const title = [reason, ageS == null ? !reason && "no picture yet" : `${duration(ageS)} old`].filter(Boolean).join(", ");
    this.figure.classList.toggle("old", isOld);
    this.figure.classList.toggle("doubtful", state === "degraded" || lost > 0.01);
    this.alarm.replaceChildren(...isOld ? [element("b", "", title), element("small", "", cause)] : []);
    const figures = [`${fps.toFixed(fps < 10 ? 1 : 0)} fps`, p99_ms != null && `p99 ${ms(p99_ms)} ms`, lost > 0.01 && `${(100 * lost).toFixed(0)}% lost`];
    this.rates.textContent = [state === "connected" ? !isOld && "live" : state, ...figures].filter(Boolean).join(" · ");
    this.rates.hidden = Boolean(reason);
  }
}

// As many columns as make 16:9 pictures largest.
function layOut() {
  const wall = byId("wall"), count = opened ? 1 : tiles.size || 1;
  const width = columns => Math.min(wall.clientWidth / columns, wall.clientHeight / Math.ceil(count / columns) * 16 / 9);
  const best = Array.from({length: count}, (_, i) => i + 1).reduce((a, b) => width(b) > width(a) ? b : a);
  wall.style.gridTemplateColumns = `repeat(${best}, minmax(0, 1fr))`;
}

async function enlarge(tile) {
  opened?.figure.classList.remove("open");
  opened = tile;
  tile?.figure.classList.add("open");
  byId("wall").classList.toggle("one", Boolean(tile));
  layOut();
  const turn = enlarge.turn = Symbol();
  for (let after = 0; tile && enlarge.turn === turn && silence !== "the run has ended";) {
    const answer = document.hidden ? null : await ask("picture", {source: tile.name, after}).catch(() => null);
    const heardS = now(), blob = answer?.status === 200 && await answer.blob().catch(() => null);
    if (blob && enlarge.turn === turn) {
      after = answer.headers.get("X-Serial");
      tile.showPicture(URL.createObjectURL(blob), 0, heardS - answer.headers.get("X-Age-Seconds"));
    } else if (answer?.status !== 204) {
      await pause(ASK_EVERY_MS);
    }
  }
}

function showTiles(allFacts, askedS) {
  const names = new Set(allFacts.map(facts => facts.name));
  for (const [name, tile] of tiles) {
    if (names.has(name)) continue;
    if (opened === tile) enlarge(null);
    tile.figure.remove();
    tiles.delete(name);
  }
  for (const facts of allFacts) {
    if (!tiles.has(facts.name)) tiles.set(facts.name, new Tile(facts.name));
    const tile = Object.assign(tiles.get(facts.name), {facts}), picture = facts.picture;
    if (picture) tile.showPicture("data:image/jpeg;base64," + picture.jpeg, picture.serial, askedS - picture.age_s);
  }
  const wall = byId("wall"), figures = allFacts.map(facts => tiles.get(facts.name).figure);
  if (figures.some((figure, at) => wall.children[at] !== figure)) wall.replaceChildren(...figures);
  layOut();
}

// A table is left alone while its rows stay the same, so that a click on it is not lost.
function fill(id, rows, makeRow, heads = []) {
  const table = byId(id), key = JSON.stringify(rows);
  if (table.key === key) return;
  table.key = key;
  const lines = rows.length ? rows.map(makeRow) : [[element("td", "quiet", "None.")]];
  table.replaceChildren(...[heads, ...lines].map(cells => element("tr", "", ...cells)));
}

function clipRow(clip) {
  const url = "clip?" + new URLSearchParams({number: clip.number, ...token && {token}});
  const play = element("button", "", "play"), save = Object.assign(element("a", "", "download"), {href: url, download: clip.name});
  play.onclick = () => {
    byId("unplayable").hidden = true;
    Object.assign(byId("player"), {hidden: false, autoplay: true, src: url});
  };
  return [element("td", "name", clip.source, element("small", "", clip.name)), element("td", "", play), element("td", "", save)];
}

function showLists(report) {
  const timeOf = event => new Date(showLists.beganMs + 1000 * event.time_s).toLocaleTimeString();
  showLists.beganMs ??= Date.now() - 1000 * report.duration_s;
  byId("notes").replaceChildren(...report.notes.map(line => element("li", "", line)));
  byId("notes-section").hidden = !report.notes.length;
  fill("events", report.events, event => [element("td", "", timeOf(event)), element("td", "words prose", event.message)]);
  fill("clips", report.clips, clipRow);
  fill("stages", report.stages, stage => [
    element("td", "name", stage.name, element("small", "", stage.meaning)),
    ...[ms(stage.p50_ms), ms(stage.p99_ms), stage.budget, stage.breaches].map(cell => element("td", "", cell)),
  ], ["stage", "p50", "p99", "budget", "over"].map(head => element("th", "", head)));
}

function showHeader(state, verdict, tone) {
  byId("state").textContent = "streampipe: " + state;
  byId("verdict").textContent = verdict;
  document.querySelector("header").className = tone;
}

async function follow() {
  for (; silence !== "the run has ended"; await pause(ASK_EVERY_MS)) {
    const askedS = now(), have = [...tiles.values()].map(tile => tile.serial).join();
    try {
      const report = await (await ask("figures", opened || document.hidden ? {} : {have})).json();
      const tone = GRAVE.includes(report.trouble) ? "bad" : report.trouble ? "doubtful" : "good";
      silence = report.has_ended ? "the run has ended" : "";
      showHeader(`${report.has_ended ? "ended after" : "running for"} ${duration(report.duration_s)}`,
        (report.has_ended ? "The run has ended. " : "") + report.verdict, tone);
      showTiles(report.tiles, askedS);
      showLists(report);
    } catch {
      silence = "no answer";
      showHeader("not answering", "The host has stopped answering. Nothing here is live.", "bad");
    }
    tiles.forEach(tile => tile.refresh());
  }
}

byId("player").onerror = () => byId("unplayable").hidden = false;
addEventListener("resize", layOut);
addEventListener("keydown", event => event.key === "Escape" && enlarge(null));
setInterval(() => tiles.forEach(tile => tile.refresh()), 250);
follow();
