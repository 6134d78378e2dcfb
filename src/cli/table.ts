import Table from "cli-table3";

const EDGES = ["top", "bottom"].flatMap((edge) => [edge, `${edge}-mid`, `${edge}-left`, `${edge}-right`]);
const NO_LINES = Object.fromEntries(
  [...EDGES, "left", "left-mid", "mid", "mid-mid", "right", "right-mid"].map((part) => [part, ""]),
);
/** The layout takes time that grows with the square of the rows, so long tables are set in pages of equal columns. */
const ROWS_PER_PAGE = 25;

/** Plain aligned columns, as lines: one for the head, then one for each row. Cells may hold colours. */
export function tableLines(head: string[], rows: string[][]): string[] {
  const all = [head, ...rows].map((row) => row.map((cell) => cell.replaceAll("\n", " ")));
  const widest = head.map((_, column) =>
    all.reduce((most, row) => ((row[column] ?? "").length > most.length ? (row[column] ?? "") : most), ""),
  );
  const lines: string[] = [];
  for (let start = 0; start < all.length; start += ROWS_PER_PAGE) {
    const page = new Table({
      chars: { ...NO_LINES, middle: "  " },
      style: { "padding-left": 0, "padding-right": 0, border: [] },
    });
    page.push(widest, ...all.slice(start, start + ROWS_PER_PAGE));
    lines.push(
      ...page
        .toString()
        .split("\n")
        .slice(1)
        .map((line) => line.trimEnd()),
    );
  }
  return lines;
}

export function table(head: string[], rows: string[][]): string {
  return tableLines(head, rows).join("\n");
}
