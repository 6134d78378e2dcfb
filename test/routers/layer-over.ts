import { fileFields } from "../../src/config/fields.ts";
import { routersSchema } from "../../src/routers/config.ts";
import { routerLayer } from "../../src/routers/layer.ts";

/** The layer over real proxies, for a cluster `shard` of two nodes. With no incident to wait for, it is quick. */
export function layerOver(lab, routers, { fenced, holder }) {
  const cuts = new Map();
  const journal = {
    all: () => cuts,
    async update(_kind, key, change) {
      const next = change(cuts.get(key));
      if (next) cuts.set(key, next);
      else cuts.delete(key);
    },
  };
  const layer = routerLayer({ journal, config: { routers: routersSchema(fileFields(lab.dir)).parse(routers) } });
  const nodes = [fenced, holder].map(({ name, address }) => ({ name, member: name, address }));
  const target = { node: nodes[0], snapshot: { cluster: "shard", nodes, leadership: { holder: holder.name } } };
  return { apply: () => layer.apply(target), undo: () => layer.undo(target) };
}
