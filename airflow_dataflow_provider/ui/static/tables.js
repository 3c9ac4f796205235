// The table of components, and that of signals.

// A column is its title, its class, and what it shows of a row. One with nothing to show is left out.
function table(rows, allColumns) {
  const columns = allColumns.filter(([, , value]) => rows.some(value));
  const heads = columns.map(([title, className]) => element("th", className, title));
  const cells = (row) => columns.map(([, className, value]) => element("td", className, value(row)));
  return element("table", "", ...[heads, ...rows.map(cells)].map((row) => element("tr", "", ...row)));
}

function componentTable({ components, hasCounts }) {
  const bottleneck = (each) => each.share && element("span", "bottleneck", "bottleneck");
  const figures = [
    ["Rows in", "number", (each) => each.kind !== "source" && formatCount(each.rows_in)],
    ["Rows out", "number", (each) => formatCount(each.rows_out)],
    ["Published", "", (each) => "published" in each && publication(each)],
    ["Rejected", "number", (each) => each.rejected && element("div", "", formatCount(each.rejected), ...reasons(each))],
    ["Spilled", "number", (each) => each.spilled && formatBytes(each.spilled)],
    ["Time", "number", (each) => formatSeconds(each.seconds)],
  ];
  return table(components, [
    ["Component", "text", (each) => element("b", "", each.name, bottleneck(each))],
    ["Type", "", (each) => element("div", "", each.type, element("div", "kind", each.kind))],
    ["State", "", (each) => each.state && stateBadge(each.state)],
    ...(hasCounts ? figures : []),
  ]);
}

function signalTable({ signals }, now) {
  const hasDeadline = ({ status }) => ["waiting", "timed out"].includes(status);
  return table(signals, [
    ["Signal", "text", (signal) => element("b", "", signal.name)],
    ["State", "", (signal) => stateBadge(signal.status)],
    ["Deadline", "", (signal) => hasDeadline(signal) && formatDeadline(1000 * signal.deadline, now)],
    ["How to release it", "text", (signal) => signal.status === "waiting" && signal.how_to_release],
    ["Why it did not fire", "text", (signal) => signal.reason],
  ]);
}
