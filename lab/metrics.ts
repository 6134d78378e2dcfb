import { hasLabels } from "./pager.ts";

export interface Sample {
  name: string;
  labels: Record<string, string>;
  value: number;
}

const SAMPLE = /^(\w+)(?:\{(.*)\})? (\S+)$/gm;
const LABEL = /(\w+)=("(?:[^"\\]|\\.)*")/g;

/** A scrape in Prometheus's text format. */
export class Metrics {
  readonly samples: Sample[];

  constructor(readonly text: string) {
    this.samples = [...text.matchAll(SAMPLE)].map(([, name = "", labels = "", value = ""]) => ({
      name,
      labels: Object.fromEntries([...labels.matchAll(LABEL)].map(([, key, quoted = ""]) => [key, JSON.parse(quoted)])),
      value: Number(value.replace("Inf", "Infinity")),
    }));
  }

  /** The samples of this name whose labels include these. */
  all(name: string, labels: Record<string, string> = {}): Sample[] {
    return this.samples.filter((sample) => sample.name === name && hasLabels(sample.labels, labels));
  }

  /** The value of the one matching sample, or undefined when there is none. Several are an error. */
  get(name: string, labels: Record<string, string> = {}): number | undefined {
    const matches = this.all(name, labels);
    if (matches.length > 1) throw new Error(`${matches.length} samples match ${name} ${JSON.stringify(labels)}`);
    return matches[0]?.value;
  }

  sum(name: string, labels: Record<string, string> = {}): number {
    return this.all(name, labels).reduce((total, { value }) => total + value, 0);
  }
}
