import { Html } from "./html.ts";

export const STYLE = new Html(`
:root { color-scheme: light dark;
  --ink: light-dark(#1b2330, #e4e8ef); --soft: light-dark(#566174, #9ba6b8); --line: light-dark(#d9dee7, #333c4b);
  --page: light-dark(#f5f6f9, #12161d); --card: light-dark(#fff, #1b212b); --mark: light-dark(#fff3d1, #443611);
  --clean: light-dark(#17753f, #5fd08d); --same: light-dark(#2760b8, #82b1ff); --conflict: light-dark(#bb2629, #ff8a8a);
  --held: light-dark(#935c00, #f0b64d); --unchecked: var(--soft); }
* { box-sizing: border-box; }
body { margin: 0 auto; max-width: 1080px; padding: 32px 20px; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 28px; margin: 0; } h2 { font-size: 19px; margin: 32px 0 8px; } h3 { font-size: 15px; margin: 0; }
p { margin: 6px 0; } .soft, small, footer { color: var(--soft); } footer { margin-top: 32px; font-size: 13px; }
code, .value { font: 13px/1.5 ui-monospace, monospace; white-space: pre-wrap; unicode-bidi: isolate; }
.card { background: var(--card); border: 1px solid var(--line); border-radius: 8px; padding: 14px 18px; margin: 12px 0;
  overflow-x: auto; break-inside: avoid; }
.lede { border-left: 5px solid var(--tone); font-size: 16px; } .lede strong { color: var(--tone); }
.clean { --tone: var(--clean); } .same { --tone: var(--same); } .conflict { --tone: var(--conflict); }
.held { --tone: var(--held); } .unchecked { --tone: var(--unchecked); }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(200px, 1fr)); gap: 12px; }
.tiles .card { margin: 0; } .tiles b { display: block; font-size: 28px; line-height: 1.2; color: var(--tone); }
.tiles small { display: block; }
table { width: 100%; border-collapse: collapse; } tbody tr { border-top: 1px solid var(--line); }
th, td { padding: 6px 10px; text-align: left; vertical-align: top; }
thead th { color: var(--soft); font-size: 13px; overflow-wrap: normal; } tbody th { font-weight: 500; }
.count { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
td.count { color: var(--tone, inherit); } td.count.zero { color: var(--soft); }
.sides { table-layout: fixed; min-width: 560px; margin-top: 8px; } .differs td { background: var(--mark); }
i { color: var(--soft); }
svg { display: block; width: 100%; min-width: 640px; } svg text { fill: var(--ink); font-size: 15px; }
svg text.soft { fill: var(--soft); font-size: 13px; }
svg path { fill: none; stroke: var(--tone); stroke-width: 4; stroke-linecap: round; } svg circle { fill: var(--tone); }
`);
