// Polls state.json and draws it. Text reaches the page only as text nodes, never as markup.

const POLL_MS = 2000;
const $ = (id) => document.getElementById(id);

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child != null));
  return element;
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

const titled = (element, title) => Object.assign(element, { title });
const quiet = (text) => html("span", "quiet", text);
const tag = (tone, text) => html("span", `tag ${tone}`, text);

// Figures

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const count = (value) => compact.format(value);
const rate = (value) => count(value < 10 ? value.toFixed(1) : Math.round(value));
const notable = (tone, value) => (value > 0 ? html("span", `toned ${tone}`, count(value)) : quiet("0"));
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${Number((value / size).toPrecision(3))} ${unit}`;
}
const duration = (ms) => (ms == null ? "–" : scaled(Number(Number(ms).toFixed(2)), [[1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"]]));
const bytes = (size) => (size ? scaled(size, [[1, "B"], [2 ** 10, "KB"], [2 ** 20, "MB"], [2 ** 30, "GB"]]) : "–");

function meter(tone, share, ...label) {
  const fill = html("span");
  fill.style.width = `${Math.min(100, 100 * share)}%`;
  return html("span", `meter ${tone}`, html("span", "bar", fill), html("span", "", ...label));
}

// Charts

// Each series is a function of a few seconds of the timeline.
const growth = (span, counter) => span.at(-1)[counter] - span[0][counter];
const perSecond = (counter) => (span) => growth(span, counter) / growth(span, "at");
const mean = (sum, counter) => (span) => growth(span, sum) / (growth(span, counter) || 1);
const level = (gauge) => (span) => span.slice(1).reduce((sum, point) => sum + point[gauge], 0) / (span.length - 1);
const CHARTS = [
  { title: "Throughput", show: rate, series: [["statements/s", "blue", perSecond("statements")]] },
  { title: "Slots and queues", show: rate, series: [["running", "blue", level("running")], ["queued", "amber", level("queued")]] },
  { title: "Mean wait of those that queued", show: duration, series: [["", "amber", mean("wait_ms", "waits")]] },
  { title: "Refusals and cancels", show: rate, series: [["per second", "red", perSecond("refusals")]] },
];
const SPAN_SECONDS = 5;

/** The next 1, 2, 3 or 5 times a power of ten. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 3, 5, 10].map((step) => step * power).find((top) => top >= value);
}

function drawChart(chart, timeline) {
  const now = timeline.at(-1)?.at ?? 0;
  const minutes = Math.min(5, Math.max(1, Math.ceil((now - (timeline[0]?.at ?? 0)) / 60)));
  const points = timeline.slice(1).map((point, index) => ({
    x: Math.max(0, 1 - (now - point.at) / (minutes * 60)),
    age: Math.round(now - point.at),
    values: chart.series.map(([, , value]) => value(timeline.slice(Math.max(0, index + 1 - SPAN_SECONDS), index + 2))),
  }));
  const top = ceiling(Math.max(0, ...points.flatMap((point) => point.values)));

  const plot = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true });
  for (const y of [0, 0.5, 1]) plot.append(svg("line", { x1: 0, x2: 1, y1: y, y2: y }));
  chart.series.forEach(([, tone], index) => {
    if (!points.length) return;
    const trace = points.map(({ x, values }) => `${x} ${1 - values[index] / top}`).join("L");
    plot.append(svg("path", { class: `area ${tone}`, d: `M${points[0].x} 1L${trace}L1 1Z` }));
    plot.append(svg("path", { class: `trace ${tone}`, d: `M${trace}` }));
  });

  const pointed = chart.pointer == null ? null : points.find((point) => point.x >= chart.pointer);
  if (pointed) plot.append(svg("line", { class: "cursor", x1: pointed.x, x2: pointed.x, y1: 0, y2: 1 }));
  const shown = pointed ?? points.at(-1);
  const figure = ([label, tone], index) => html("span", tone, html("b", "", chart.show(shown?.values[index] ?? 0)), ` ${label}`);
  chart.card.replaceChildren(
    html("h2", "", chart.title, pointed && html("small", "", `${pointed.age} s ago`)),
    html("div", "figures", ...chart.series.map(figure)),
    html("div", "plot", html("div", "scale", chart.show(top)), plot),
    html("div", "scale", html("span", "", `${minutes} min ago`), html("span", "", "now")),
  );
}

// Tables

/** Each column is its heading, its class and a function from a row to the cell's content. */
function drawTable(id, columns, rows, whenEmpty) {
  const line = (row) => html("tr", "", ...columns.map(([, kind, cell]) => html("td", kind, cell(row))));
  const head = html("tr", "", ...columns.map(([heading, kind]) => html("th", kind, heading)));
  const empty = html("tr", "", html("td", "empty", whenEmpty));
  $(id).replaceChildren(...(rows.length ? [head, ...rows.map(line)] : [empty]));
}

function drawBlockers({ locks }) {
  $("locks").hidden = !locks;
  if (!locks) return;
  const state = (it) => (it.idle_ms == null ? tag("blue", it.state) : tag("amber", `idle for ${duration(it.idle_ms)}`));
  const pattern = (it) => (it.pattern ? titled(html("code", "", it.pattern), it.pattern) : quiet(it.proxied ? "–" : "outside the proxy"));
  drawTable("blockers", [
    ["Session", "", (it) => String(it.id)],
    ["User", "", (it) => html("span", "name", it.user)],
    ["State", "", state],
    ["Last pattern", "rest", pattern],
    ["Transaction", "number", (it) => duration(it.transaction_ms)],
    ["Blocking for", "number", (it) => duration(it.blocking_ms)],
    ["Blocked sessions", "number", (it) => notable("red", it.blocked)],
  ], locks.blockers, "The server does not say who holds the lock.");
  $("blockers-note").textContent = `${count(locks.waiters)} ${locks.waiters === 1 ? "session waits" : "sessions wait"} for a lock; wlm list_session has more`;
}

function drawGroups({ groups, group_count }) {
  const ancestors = [];
  const name = (group) => {
    ancestors[group.depth] = group.name;
    const own = group.depth ? group.name.slice(ancestors[group.depth - 1].length + 1) : group.name;
    const cell = titled(html("span", group.depth ? "name" : "name root", own), group.name);
    cell.style.paddingLeft = `${16 * group.depth}px`;
    return cell;
  };
  const most = (field) => Math.max(1, ...groups.map((group) => group[field]));
  const of = (limit) => (limit == null ? null : quiet(` of ${count(limit)}`));
  drawTable("groups", [
    ["Group", "", name],
    ["Running", "", (it) => meter("blue", it.running / (it.slots ?? most("running")) || 0, count(it.running), of(it.slots))],
    ["Queued", "", (it) => meter("amber", it.queued / (it.max_queued ?? most("queued")) || 0, count(it.queued), of(it.max_queued))],
    ["At its limit", "rest", (it) => it.limit_reached && tag(it.queued ? "amber" : "grey", it.limit_reached)],
    ["Memory", "number", (it) => bytes(it.memory)],
    ["Mean wait", "number", (it) => duration(it.mean_wait_ms)],
    ["Started", "number", (it) => count(it.started)],
    ["Turned away", "number", (it) => notable("red", it.refused)],
  ], groups, "No group is in use yet.");
  $("groups-note").textContent = group_count > groups.length ? `the busiest ${groups.length} of ${group_count}; wlm list_group has all` : "";
}

function drawServers({ servers, parked, pinned, logins_refused }) {
  const trouble = (it) => html("span", "", tag("red", it.is_replica ? "left out" : "no answer"), quiet(" wlm list_server has the cause"));
  const connections = (it) => {
    if (it.connections == null) return quiet("–");
    const share = it.connections / it.max_connections;
    return meter(share < 0.9 ? "blue" : "amber", share, count(it.connections), quiet(` of ${count(it.max_connections)}`));
  };
  drawTable("servers", [
    ["Server", "", (it) => html("span", "name", it.name)],
    ["State", "rest", (it) => (it.in_use ? tag("green", "in use") : trouble(it))],
    ["Connections", "", connections],
    ["Of this proxy", "number", (it) => count(it.own_connections)],
    ["Waiting for one", "number", (it) => notable("amber", it.waiting)],
    ["Running", "number", (it) => notable("blue", it.running)],
    ["Lag", "number", (it) => duration(it.lag_ms)],
  ], servers, "");
  $("servers-note").textContent = [
    parked != null && `sessions: ${count(parked)} parked, ${count(pinned)} pinned`,
    logins_refused > 0 && `logins refused for want of a connection: ${count(logins_refused)}`,
  ].filter(Boolean).join("; ");
}

function drawPatterns({ patterns }) {
  const heaviest = Math.max(...patterns.map((pattern) => Number(pattern.recent_time)), 0.001);
  if (!recipe.chosen) recipe.hash = patterns[0]?.pattern_hash;
  const choice = ({ pattern, pattern_hash }) => {
    const radio = Object.assign(html("input"), { type: "radio", name: "pattern", value: pattern_hash, checked: pattern_hash === recipe.hash });
    return titled(html("label", "", radio, html("code", "", pattern)), pattern);
  };
  const focused = $("patterns").contains(document.activeElement);
  drawTable("patterns", [
    ["Pattern", "rest", choice],
    ["Database", "", (it) => html("span", "name quiet", it.database ?? "–")],
    ["Server time", "", (it) => meter("violet", it.recent_time / heaviest, duration(it.recent_time))],
    ["Runs", "number", (it) => count(it.count)],
    ["Median", "number", (it) => duration(it.execution_time_p50)],
    ["p99", "number", (it) => duration(it.execution_time_p99)],
    ["Running", "number", (it) => notable("blue", it.running)],
    ["Queued", "number", (it) => notable("amber", it.queued)],
    ["Refused", "number", (it) => notable("red", it.refusals)],
    ["Killed", "number", (it) => notable("red", it.kills)],
  ], patterns, "No statement has come through yet.");
  if (focused) $("patterns").querySelector(":checked")?.focus({ preventScroll: true });
  drawRecipe();
}

function drawRules({ rules, rule_count }) {
  const tones = { KILL: "red", BLOCK_WITH_PROB: "red", EXEMPT: "green", LOG: "grey" };
  drawTable("rules", [
    ["Rule", "rest", (it) => titled(html("span", "", it.name, it.in_force === "1" ? null : quiet(" (not in force)")), it.name)],
    ["Action", "", (it) => tag(tones[it.action] ?? "blue", it.action.toLowerCase())],
    ["Hits", "number", (it) => count(it.hits)],
    ["Last hit", "number quiet", (it) => titled(html("span", "", it.last_hit ?? "–"), "in the proxy's time zone")],
  ], rules, "No rules yet. Copy one from a pattern above, or try wlm help add_rule.");
  $("rules-note").textContent = rule_count > rules.length ? `the ${rules.length} most hit of ${rule_count}` : "";
}

function drawEvents({ events }) {
  const tones = { refused: "red", cancelled: "red", closed: "red", fired: "grey", changed: "blue", warning: "amber" };
  const detail = ({ detail, rule }) => (rule && !detail.includes(rule) ? `${rule}: ${detail}` : detail);
  drawTable("events", [
    ["Time", "quiet", (it) => titled(html("span", "", clock(it.time)), new Date(it.time).toString())],
    ["Event", "", (it) => tag(tones[it.kind], it.times > 1 ? `${it.kind} ×${it.times}` : it.kind)],
    ["User", "", (it) => html("span", "name", it.user ?? "–")],
    ["Detail", "rest", (it) => titled(html("span", "", detail(it)), detail(it))],
  ], events, "Nothing has fired, been refused or changed yet.");
}

// A rule to copy

const RECIPES = [
  ["Log it, as a dry run", "log", "action=log priority=1000"],
  ["Lower its priority", "lower", `action=add_properties attrs='{"add_prop":{"query_priority":"lowest"}}'`],
  ["Refuse half of it", "halve", `action=block_with_prob attrs='{"block":{"prob":0.5}}'`],
  ["Kill it", "kill", "action=kill priority=1000"],
];
// The rule follows the heaviest pattern until the operator touches it, and then holds still.
const recipe = { hash: null, chosen: false };

function drawRecipe() {
  $("recipe").hidden = !recipe.hash;
  if (!recipe.hash) return;
  const [, verb, action] = RECIPES[$("recipe-action").selectedIndex];
  const name = `${verb}_${recipe.hash.replace("-", "").slice(0, 8)}`;
  const text = `wlm add_rule name=${name} ${action} predicate='pattern_hash=${recipe.hash}' valid_end='+30m';`;
  if ($("recipe-text").value === text) return;
  $("recipe-text").value = text;
  $("recipe-copy").textContent = "Copy";
}

// The page

let state = null;

function draw() {
  $("version").textContent = state.version;
  $("server").className = `dot ${state.connected ? "green" : "red"}`;
  $("server").textContent = state.server ? `Server ${state.server}` : "Server not reached yet";
  $("sessions").textContent = `${state.sessions.toLocaleString("en")} ${state.sessions === 1 ? "session" : "sessions"}`;
  if ($("alerts").textContent !== state.alerts.join("").replaceAll("`", "")) {
    const words = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", "", part) : part));
    $("alerts").replaceChildren(...state.alerts.map((text) => html("p", "", ...words(text))));
  }
  for (const chart of CHARTS) drawChart(chart, state.timeline);
  for (const drawPart of [drawBlockers, drawGroups, drawServers, drawPatterns, drawRules, drawEvents]) drawPart(state);
}

async function poll() {
  // A redraw would take away text that is being selected.
  const selecting = !getSelection().isCollapsed;
  if (!state || !(document.hidden || selecting)) {
    try {
      const reply = await fetch("state.json", { signal: AbortSignal.timeout(10000) });
      state = { ...(await reply.json()), received: Date.now() };
      draw();
      showFreshness("green", "Live");
    } catch {
      showFreshness("red", state ? `No answer from the proxy since ${clock(state.received)}` : "No answer from the proxy");
    }
  } else {
    showFreshness("grey", selecting ? "Held while text is selected" : "Held");
  }
  setTimeout(poll, POLL_MS);
}

function showFreshness(tone, text) {
  document.body.classList.toggle("stale", tone === "red");
  $("freshness").className = `dot ${tone}`;
  if ($("freshness").textContent !== text) $("freshness").textContent = text;
}

for (const chart of CHARTS) {
  chart.card = $("charts").appendChild(html("section"));
  const point = (event) => {
    const box = chart.card.querySelector("svg")?.getBoundingClientRect();
    if (!box) return;
    chart.pointer = event.type === "pointerleave" ? null : (event.clientX - box.left) / box.width;
    drawChart(chart, state.timeline);
  };
  chart.card.onpointermove = chart.card.onpointerleave = point;
}
$("recipe-action").append(...RECIPES.map(([label]) => html("option", "", label)));
$("recipe-action").onchange = drawRecipe;
$("recipe").addEventListener("focusin", () => (recipe.chosen = true));
$("patterns").onchange = (event) => {
  Object.assign(recipe, { hash: event.target.value, chosen: true });
  drawRecipe();
};
$("recipe-copy").onclick = () => {
  recipe.chosen = true;
  $("recipe-text").select();
  // The newer clipboard interface is missing from pages served over plain HTTP.
  if (document.execCommand("copy")) $("recipe-copy").textContent = "Copied";
};
poll();
