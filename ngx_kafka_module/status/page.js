"use strict";

// Clients choose the names in status.json, so they reach the document only as text nodes.

const POLL_MS = 2000;
const TIMEOUT_MS = 15000;
const SAMPLES = 60;
const PAGE_ROWS = 10;
const STATES = {
  offline: ["offline", "bad", 4],
  under_min_isr: ["too few in sync", "bad", 3],
  under_replicated: ["under-replicated", "warn", 2],
  moving: ["moving", "dim", 1],
  ok: ["ok", "good", 0],
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const tinted = (text, className) => element("span", { className }, text);
const sum = (items, value) => items.reduce((total, item) => total + Math.max(value(item), 0), 0);
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(share * 100)}%`;

// Each format takes a negative number or NaN for "unknown".
function scaled(step, units) {
  return (value) => {
    let unit = 0;
    for (; value >= 999.5 && unit < units.length - 1; unit++) value /= step;
    return value >= 0 ? `${Number(value.toPrecision(value < 1 ? 2 : 3))}${units[unit]}` : "–";
  };
}

const exact = (value) => (value >= 0 ? value.toLocaleString("en") : "–");
const amount = scaled(1000, ["", "k", "M", "G", "T"]);
const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
const duration = scaled(1000, [" ns", " µs", " ms", " s"]);
const perSecond = (format) => (value) => (value >= 0 ? `${format(value)}/s` : "–");

function chart(values) {
  const [svg, line] = ["svg", "polyline"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag));
  const known = values.filter((value) => value >= 0);
  const top = Math.max(...known, 0) || 1;
  svg.setAttribute("viewBox", `0 0 ${Math.max(known.length - 1, 1)} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  line.setAttribute("points", known.map((value, at) => `${at},${1 - value / top}`).join(" "));
  svg.append(line);
  return svg;
}

// The recent past of one service's figures. What a reading does not name is forgotten.
class History {
  series = new Map();

  // Counters are sums over the nodes that answered, so they compare only among the same nodes.
  begin(timeMs, nodes) {
    this.seconds = nodes === this.nodes ? (timeMs - this.timeMs) / 1000 : NaN;
    Object.assign(this, { timeMs, nodes, before: this.series, series: new Map() });
  }

  level(key, value, counter) {
    const values = this.before.get(key)?.values ?? [];
    if (values.push(value) > SAMPLES) values.shift();
    this.series.set(key, { values, counter });
    return values;
  }

  rate(key, counter) {
    return this.level(key, (counter - this.before.get(key)?.counter) / this.seconds, counter);
  }
}

// A column is [title, value of a row, format of that value and its row]. Numbers go to the right.
class Table {
  rows = [];
  page = 0;

  constructor(title, columns, order, searched) {
    Object.assign(this, { columns, order, searched });
    this.heading = element("h3", {}, title);
    this.search = element("input", { type: "search", placeholder: "Filter", hidden: !searched });
    this.search.setAttribute("aria-label", `Filter ${title}`);
    this.search.oninput = () => this.turn(0);
    this.place = tinted("", "dim");
    this.back = element("button", { onclick: () => this.turn(this.page - 1) }, "Previous");
    this.next = element("button", { onclick: () => this.turn(this.page + 1) }, "Next");
    this.heads = columns.map(([name], at) =>
      element("th", {}, element("button", { onclick: () => this.sortBy(at) }, name)));
    this.body = element("tbody");
    const pager = element("span", { className: "pager" }, this.place, this.back, this.next);
    const table = element("table", {}, element("thead", {}, element("tr", {}, ...this.heads)), this.body);
    this.root = element("div", { className: "card" },
      element("div", { className: "bar" }, this.heading, this.search, pager),
      element("div", { className: "scroll" }, table));
    this.root.dataset.table = title;
  }

  sortBy(column) {
    const isText = typeof (this.rows.length && this.columns[column][1](this.rows[0])) === "string";
    const [current, sign] = this.order[0];
    this.order = [[column, current === column ? -sign : isText ? 1 : -1]];
    this.turn(0);
  }

  show(rows) {
    this.rows = rows;
    this.turn(this.page);
  }

  compare = (a, b) => {
    for (const [column, sign] of this.order) {
      const [x, y] = [a, b].map((row) => this.columns[column][1](row) || 0);
      if (x !== y) return x < y ? -sign : sign;
    }
    return 0;
  };

  turn(page) {
    const wanted = this.search.value.trim().toLowerCase();
    const rows = this.rows.filter((row) => !wanted || this.searched(row).toLowerCase().includes(wanted));
    const pages = Math.ceil(rows.length / PAGE_ROWS);
    this.page = Math.max(Math.min(page, pages - 1), 0);
    const first = this.page * PAGE_ROWS;
    const shown = rows.sort(this.compare).slice(first, first + PAGE_ROWS);

    this.place.textContent = pages > 1 ? `${first + 1}–${first + shown.length} of ${exact(rows.length)}`
      : pages ? "" : "none";
    this.back.hidden = this.next.hidden = pages <= 1;
    this.back.disabled = this.page === 0;
    this.next.disabled = this.page >= pages - 1;
    this.heads.forEach((head, at) => {
      const [column, sign] = this.order[0];
      head.setAttribute("aria-sort", at !== column ? "none" : sign > 0 ? "ascending" : "descending");
    });
    this.body.replaceChildren(...shown.map((row) =>
      element("tr", {}, ...this.columns.map((column, at) => this.cell(row, column, at)))));
  }

  cell(row, [, value, format = String, className], at) {
    const content = format(value(row), row);
    className ??= typeof value(row) === "number" ? "number" : "";
    this.heads[at].className = className;
    return element("td", { className, title: content.textContent ?? content }, content);
  }
}

const stateColumn = ["State", (row) => STATES[row.state][2], (_, row) => tinted(...STATES[row.state]), ""];
const fullest = (node) => node.zone.reduce((most, table) => Math.max(most, table.used / table.capacity), 0);
const diskShare = (node) => (node.disk_bytes ? 1 - node.disk_free_bytes / node.disk_bytes : 0);
const ifAnswered = (format) => (value, node) => (node.answered ? format(value, node) : "–");
const trend = (value) => ["", () => "", (_, row) => chart(value(row))];

function nodeState(node) {
  if (node.fenced) return ["fenced", "bad"];
  if (!node.answered) return ["not answering", "warn"];
  return [node.isController ? "up, controller" : "up", "good"];
}

// Each trouble is [text, "bad" or "warn"].
function troubles(service) {
  const found = service.ready ? [] : [[`Not ready: ${service.problem}.`, "bad"]];
  const cluster = service.cluster;
  if (!cluster) return found;

  for (const [count, what, level] of [
    [cluster.offline_partitions, "offline", "bad"],
    [cluster.under_min_isr_partitions, "with too few replicas in sync", "bad"],
    [cluster.under_replicated_partitions, "under-replicated", "warn"],
  ]) {
    if (count) found.push([`${plural(count, "partition")} ${what}.`, level]);
  }
  for (const node of cluster.nodes) {
    for (const [holds, what] of [
      [!node.answered || node.fenced, `is ${nodeState(node)[0]}`],
      [node.failed_replicas, `cannot use ${plural(node.failed_replicas, "log")}`],
      [diskShare(node) > 0.9, `has a disk that is ${percent(diskShare(node))} full`],
      [fullest(node) > 0.8, `has a zone that is ${percent(fullest(node))} full`],
    ]) {
      if (holds) found.push([`Node ${node.id} ${what}.`, "warn"]);
    }
  }
  return found;
}

class Service {
  history = new History();
  about = tinted("", "dim");
  verdict = element("div");
  tiles = element("div", { className: "tiles" });

  nodes = new Table("Nodes", [
    ["Id", (node) => node.id, String, ""],
    ["State", (node) => nodeState(node)[0], (_, node) => tinted(...nodeState(node))],
    ["Rack", (node) => node.rack ?? ""],
    ["Leaders", (node) => node.leaders, exact],
    ["Replicas", (node) => node.replicas, exact],
    ["Connections", (node) => node.connections, ifAnswered(exact)],
    ["Data", (node) => node.log_bytes, ifAnswered(bytes)],
    ["Disk free", (node) => node.disk_free_bytes, ifAnswered(bytes)],
    ["Zone used", fullest, ifAnswered(percent)],
  ], [[0, 1]]);

  topics = new Table("Topics", [
    ["Name", (topic) => topic.name, (name) => element("button", { onclick: () => this.open(name) }, name)],
    stateColumn,
    ["Partitions", (topic) => topic.partitions.length, exact],
    ["Size", (topic) => topic.all.size_bytes, bytes],
    ["Records in", (topic) => topic.recordsIn.at(-1), perSecond(amount)],
    trend((topic) => topic.recordsIn),
    ["In", (topic) => topic.bytesIn.at(-1), perSecond(bytes)],
    ["Out", (topic) => topic.bytesOut.at(-1), perSecond(bytes)],
  ], [[1, -1], [3, -1]], (topic) => topic.name);

  partitions = new Table("Partitions", [
    ["Partition", (it) => it.index, String, ""],
    stateColumn,
    ["Leader", (it) => it.leader, (id) => (id < 0 ? "none" : String(id)), ""],
    ["Replicas", (it) => it.replicas.join(", ")],
    ["In sync", (it) => it.isr.join(", ")],
    ["First offset", (it) => it.log_start_offset, exact],
    ["High watermark", (it) => it.high_watermark, exact],
    ["Size", (it) => it.size_bytes, bytes],
  ], [[1, -1], [0, 1]]);

  groups = new Table("Groups", [
    ["Name", (group) => group.name],
    ["State", (group) => group.state],
    ["Members", (group) => group.members, exact],
    ["Clients", (group) => [...new Set(group.clients)].join(", ")],
    ["Topics", (group) => group.lag.map((it) => it.topic).join(", ")],
    ["Lag", (group) => group.total.at(-1), exact],
    trend((group) => group.total),
  ], [[5, -1], [0, 1]], (group) => [group.name, ...group.lag.map((it) => it.topic)].join(" "));

  apis = new Table("Requests", [
    ["API", (api) => api.name],
    ["Rate", (api) => api.rate.at(-1), perSecond(amount)],
    trend((api) => api.rate),
    ["In all", (api) => api.requests, exact],
    ["Mean time", (api) => api.nanoseconds / api.requests, duration],
    ["Errors", (api) => api.errors.map((it) => `${exact(it.count)} ${it.name}`).join(", ")],
  ], [[3, -1]]);

  constructor(title) {
    const tables = [this.nodes, this.topics, this.partitions, this.groups, this.apis];
    this.root = element("section", {},
      element("div", { className: "bar" }, element("h2", {}, title), this.about),
      this.verdict, this.tiles, ...tables.map((table) => table.root));
  }

  open(name) {
    this.opened = this.opened === name ? undefined : name;
    this.partitions.page = 0;
    this.showPartitions();
    this.partitions.root.scrollIntoView({ block: "nearest" });
  }

  showPartitions() {
    const topic = this.topics.rows.find((it) => it.name === this.opened);
    this.partitions.root.hidden = !topic;
    this.partitions.heading.textContent = `Partitions of ${this.opened}`;
    this.partitions.show(topic?.partitions.map((it, index) => ({ ...it, index })) ?? []);
  }

  // Gives the tiles' rows.
  showCluster(cluster) {
    const history = this.history;
    for (const node of cluster.nodes) node.isController = node.id === cluster.controller_id;
    for (const topic of cluster.topics) {
      topic.state = topic.partitions.reduce(
        (worst, { state }) => (STATES[state][2] > STATES[worst][2] ? state : worst), "ok");
      topic.recordsIn = history.rate(`records ${topic.name}`, topic.all.records_in);
      topic.bytesIn = history.rate(`in ${topic.name}`, topic.all.bytes_in);
      topic.bytesOut = history.rate(`out ${topic.name}`, topic.all.bytes_out);
    }
    for (const group of cluster.groups) {
      const known = group.lag.length && group.lag.every((it) => it.records >= 0);
      group.total = history.level(`lag ${group.name}`, known ? sum(group.lag, (it) => it.records) : -1);
    }

    this.nodes.show(cluster.nodes);
    this.topics.show(cluster.topics);
    this.groups.show(cluster.groups);
    const omitted = sum(cluster.nodes, (node) => node.omitted_groups);
    const partial = cluster.nodes.some((node) => node.groups_loading || !(node.answered || node.fenced));
    this.groups.heading.textContent =
      `Groups${partial ? " (some may be missing)" : omitted ? ` (${exact(omitted)} are left out)` : ""}`;
    this.about.textContent = `node ${cluster.node_id} of cluster ${cluster.id} · `
      + `${plural(cluster.topic_count, "topic")} · ${plural(cluster.partition_count, "partition")}`;

    const total = (key) => history.rate(key, sum(cluster.topics, (topic) => topic.all[key]));
    return [
      ["Records in", total("records_in"), perSecond(amount)],
      ["In", total("bytes_in"), perSecond(bytes)],
      ["Out", total("bytes_out"), perSecond(bytes)],
      ["Lag", history.level("lag", sum(cluster.groups, (it) => it.total.at(-1))), amount],
      ["Connections", history.level("open", sum(cluster.nodes, (it) => it.connections)), exact],
    ];
  }

  showAlone(service) {
    const total = (key) => this.history.rate(key, sum(service.apis, (api) => api[key]));
    this.topics.show([]);
    this.about.textContent = service.upstream?.node_count
      ? `its upstream lists ${plural(service.upstream.node_count, "broker")}` : "";
    return [
      ["Requests", total("requests"), perSecond(amount)],
      ["In", total("request_bytes"), perSecond(bytes)],
      ["Out", total("response_bytes"), perSecond(bytes)],
      ["Connections", this.history.level("open", service.connections), exact],
    ];
  }

  // Gives its troubles.
  show(service, timeMs) {
    const cluster = service.cluster;
    const history = this.history;
    history.begin(timeMs, String(cluster?.nodes.filter((it) => it.answered).map((it) => it.id)));

    const here = cluster?.nodes.length > 1 ? ` at node ${cluster.node_id}` : "";
    const tiles = cluster ? this.showCluster(cluster) : this.showAlone(service);
    const errors = sum(service.apis, (api) => sum(api.errors, (it) => it.count));
    tiles.push([`Errors${here}`, history.rate("errors", errors), perSecond(amount)]);
    this.tiles.replaceChildren(...tiles.map(([title, values, format]) =>
      element("div", { className: "tile" },
        tinted(title, "dim"), element("b", {}, format(values.at(-1))), chart(values))));

    for (const api of service.apis) api.rate = history.rate(`api ${api.name}`, api.requests);
    this.apis.heading.textContent = `Requests${here}`;
    this.apis.show(service.apis);
    this.nodes.root.hidden = this.topics.root.hidden = this.groups.root.hidden = !cluster;
    this.showPartitions();

    const found = troubles(service);
    const lost = service.closed_connections.find((it) => it.name === "upstream").count;
    if (sum(history.rate("lost", lost).slice(-15), (rate) => rate || 0) > 0) {
      found.push(["The upstream has lately ended connections, or was out of reach.", "warn"]);
    }
    const level = found.some(([, it]) => it === "bad") ? "bad" : found.length ? "warn" : "good";
    this.verdict.className = `verdict ${level}`;
    this.verdict.textContent = found.map(([text]) => text).join(" ") || "All is well.";
    return found;
  }
}

const main = document.querySelector("main");
const updated = document.querySelector("#updated");
let services = new Map();

function show(status) {
  const titles = status.services.map((it) => `${it.kind === "proxy" ? "Proxy to" : "Broker"} ${it.name}`);
  if (String(titles) !== String([...services.keys()])) {
    services = new Map(titles.map((title) => [title, services.get(title) ?? new Service(title)]));
    main.replaceChildren(...[...services.values()].map((it) => it.root));
  }
  const found = status.services.flatMap((it, at) => services.get(titles[at]).show(it, status.time_ms));
  document.title = `${found.length ? `(${found.length}) ` : ""}Kafka status`;
}

// A large cluster is asked less often, and a hidden page asks nothing.
async function poll() {
  const began = performance.now();
  try {
    if (!document.hidden) {
      // An address with a user and password in it cannot be fetched.
      const address = new URL("status.json", location.origin + location.pathname);
      const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (!response.ok) throw new Error(`status ${response.status}`);
      show(await response.json());
      updated.textContent = `Updated at ${new Date().toLocaleTimeString()}`;
      document.body.className = "";
    }
  } catch (error) {
    updated.textContent = `nginx does not answer (${error.message}); these figures are old`;
    document.title = "(?) Kafka status";
    document.body.className = "stale";
  }
  setTimeout(poll, Math.min(Math.max(POLL_MS, 5 * (performance.now() - began)), TIMEOUT_MS));
}

poll();
