// The parts of a file's documents that the player reads, and their expressions. See docs/format.md.

export type DType =
  | "bool"
  | "int8"
  | "uint8"
  | "int16"
  | "uint16"
  | "int32"
  | "uint32"
  | "int64"
  | "float16"
  | "bfloat16"
  | "float32"
  | "float64";

/** A number, or the position of an entry in the document's table. */
export type Expression = number | [number];

type Entry =
  | ["size", string]
  | ["sum", number, ...[number, ...Expression[]][]]
  | ["div" | "mod" | "min" | "max", Expression, Expression];

interface Document {
  expressions: Entry[];
}

export interface Declared {
  name: string;
  dtype: DType;
  shape: Expression[];
}

export interface Needs {
  f16?: boolean;
  subgroup?: number;
  max_buffer_bytes: number;
}

export interface Manifest extends Document {
  inputs: Declared[];
  outputs: Declared[];
  sizes: Record<string, { least: number; most: number }>;
  state: (Declared & { initial?: number })[];
  counters: { name: string; step: Expression; most: number }[];
  programs: {
    empty?: string[];
    requirements: Expression[];
    plans: { target: string; capabilities: Needs; plan: number }[];
  }[];
  not_for_browsers?: string;
  blobs: { number: number; bytes: number; checksum: string }[];
}

export interface Launch {
  kernel: number;
  bindings: { buffer: number; offset?: number; bytes: Expression }[];
  grid: [Expression, Expression];
  parameters: Expression[];
}

export interface Kernel {
  name: string;
  code: number;
  writes: boolean[];
  parameters: number;
}

export type Port = Declared & { buffer: number };

export interface Plan extends Document {
  inputs: Port[];
  outputs: Port[];
  requirements: Expression[];
  buffers: { constant?: number }[];
  status?: number;
  kernels: Kernel[];
  steps: { variants: { guards: Expression[]; launches: Launch[] }[]; fallible_sources: string[] }[];
}

export type Sizes = Map<string, number>;
export type Evaluate = (expression: Expression) => number;

export function evaluator({ expressions }: Document, sizes: Sizes): Evaluate {
  const values: number[] = [];
  const value: Evaluate = (x) => (typeof x === "number" ? x : values[x[0]]);
  for (const entry of expressions) {
    if (entry[0] === "size") {
      values.push(sizes.get(entry[1]) ?? NaN);
    } else if (entry[0] === "sum") {
      const [, constant, ...terms] = entry;
      values.push(terms.reduce((sum, term) => sum + product(term.map(value)), constant));
    } else {
      const [a, b] = [value(entry[1]), value(entry[2])];
      const quotient = Math.floor(a / b);
      values.push(
        { div: quotient, mod: a - quotient * b, min: Math.min(a, b), max: Math.max(a, b) }[entry[0]],
      );
    }
  }
  return value;
}

/** The name of a size, or "?" for arithmetic on sizes. */
export function extentOf({ expressions }: Document, extent: Expression): number | string {
  if (typeof extent === "number") return extent;
  const entry = expressions[extent[0]];
  return entry[0] === "size" ? entry[1] : "?";
}

export function product(values: readonly number[]): number {
  return values.reduce((a, b) => a * b, 1);
}

export function roundUp(value: number, multiple: number): number {
  return Math.ceil(value / multiple) * multiple;
}
