import { check, TreadleError } from "./error";
import { Executable } from "./executable";
import {
  type Declared,
  type DType,
  evaluator,
  extentOf,
  type Manifest,
  type Plan,
  type Sizes,
} from "./format";
import type { Gpu } from "./gpu";
import { bytesOf, type Input, packed, type Tensor } from "./tensors";

export interface TensorInfo {
  name: string;
  dtype: DType;
  /** A dynamic extent is the name of its size, or "?" if it is computed from sizes. */
  shape: (number | string)[];
}

/** A model on the GPU. `load` makes one. Calls take turns, in the order in which they were made. */
export class Model {
  readonly inputs: TensorInfo[];
  readonly outputs: TensorInfo[];
  /** The least and the most of each dynamic size. */
  readonly sizes: Manifest["sizes"];
  /** It belongs to the model. Its `adapterInfo` names the GPU. */
  readonly device: GPUDevice;

  private readonly state: GPUBuffer[];
  private readonly executables: Executable[];
  private readonly entropy = crypto.getRandomValues(new BigUint64Array(2)).fill(0n, 1);
  private taken: number[] = [];
  private turn: Promise<unknown> = Promise.resolve();

  /** `plans` has one for each program, and `data` the blobs that they and the state need. */
  constructor(
    private readonly gpu: Gpu,
    private readonly manifest: Manifest,
    plans: Plan[],
    private readonly data: Map<number, GPUBuffer>,
  ) {
    const describe = ({ name, dtype, shape }: Declared): TensorInfo => ({
      name,
      dtype,
      shape: shape.map((extent) => extentOf(manifest, extent)),
    });
    this.inputs = manifest.inputs.map(describe);
    this.outputs = manifest.outputs.map(describe);
    this.sizes = manifest.sizes;
    this.device = gpu.device;
    this.state = manifest.state.map(({ dtype, shape }) => gpu.storage(bytesOf(dtype, shape as number[])));
    this.executables = plans.map((plan) => {
      const given = new Map(
        this.state.map((buffer, i) => [plan.inputs[this.inputs.length + i].buffer, buffer]),
      );
      for (const [number, { constant = -1 }] of plan.buffers.entries()) {
        const buffer = data.get(constant);
        if (buffer) given.set(number, buffer);
      }
      return new Executable(gpu, plan, given);
    });
    this.restoreState();
  }

  /** Takes a tensor for each input, by name, and gives one for each output. */
  async run(inputs: Record<string, Input>): Promise<Record<string, Tensor>> {
    const sizes = this.sizesOf(inputs);
    const contents = this.inputs.map(({ name, dtype }) => packed(name, dtype, inputs[name]));
    const results = await this.inTurn(() => this.execute(sizes, contents));
    return Object.fromEntries(this.outputs.map(({ name }, i) => [name, results[i]]));
  }

  /** Puts the model's state, such as a key-value cache, back as it was when it was loaded. */
  reset(): Promise<void> {
    return this.inTurn(() => {
      this.restoreState();
      return Promise.resolve();
    });
  }

  /** Frees the model's GPU memory now. */
  destroy(): void {
    this.gpu.destroy();
  }

  private inTurn<T>(body: () => Promise<T>): Promise<T> {
    const result = this.turn.then(() => this.gpu.guarded(body));
    this.turn = result.catch((error: unknown) => {
      if (error instanceof TreadleError && (error.kind === "input" || error.kind === "index")) return;
      for (const executable of this.executables) executable.release();
    });
    return result;
  }

  private restoreState(): void {
    const encoder = this.device.createCommandEncoder();
    for (const [i, buffer] of this.state.entries()) {
      const initial = this.data.get(this.manifest.state[i].initial ?? -1);
      if (initial) encoder.copyBufferToBuffer(initial, 0, buffer, 0, buffer.size);
      else encoder.clearBuffer(buffer);
    }
    this.device.queue.submit([encoder.finish()]);
    this.taken = this.manifest.counters.map(() => 0);
  }

  private sizesOf(inputs: Record<string, Partial<Input> | undefined>): Sizes {
    const names = this.inputs.map(({ name }) => name);
    const all = `its inputs are '${names.join("', '")}'`;
    for (const name of Object.keys(inputs))
      check(names.includes(name), "input", `the model has no input '${name}'; ${all}`);
    const sizes: Sizes = new Map();
    for (const { name, shape } of this.inputs) {
      check(inputs[name], "input", `the model's input '${name}' is missing; ${all}`);
      const { shape: given, data } = inputs[name];
      check(data && given?.every(Number.isInteger), "input", `input '${name}' must be {data, shape}`);
      const actual = given ?? [];
      const fits = (extent: number | string, axis: number): boolean => {
        if (typeof extent === "string" && !sizes.has(extent)) sizes.set(extent, actual[axis]);
        return actual[axis] === (typeof extent === "string" ? sizes.get(extent) : extent);
      };
      const mismatch = `input '${name}' must have shape [${shape.join(", ")}], not [${actual.join(", ")}]`;
      check(actual.length === shape.length && shape.every(fits), "input", mismatch);
    }
    for (const [name, size] of sizes) {
      const { least, most } = this.sizes[name];
      check(
        size >= least && size <= most,
        "input",
        `the size '${name}' must be from ${least} to ${most}, not ${size}`,
      );
    }
    return sizes;
  }

  private async execute(sizes: Sizes, contents: ArrayBuffer[]): Promise<Tensor[]> {
    const { counters, programs } = this.manifest;
    for (const [i, { name }] of counters.entries()) sizes.set(name, this.taken[i] + 1);
    const value = evaluator(this.manifest, sizes);
    const advanced = counters.map(({ name, step, most }, i) => {
      const full = `the model has taken ${this.taken[i]} of its ${most} ${name}`;
      check(
        this.taken[i] + value(step) <= most,
        "input",
        `${full}, so it cannot take ${value(step)} more until it is reset`,
      );
      return this.taken[i] + value(step);
    });
    const serves = ({ empty = [], requirements }: Manifest["programs"][number]): boolean =>
      [...sizes].every(([name, size]) => (size === 0) === empty.includes(name)) &&
      requirements.every((x) => value(x) >= 0);
    const executable = this.executables.find((_, i) => serves(programs[i]));
    check(
      executable,
      "input",
      `the model does not take ${[...sizes].map((size) => size.join(" = ")).join(", ")}`,
    );

    const ports = executable.plan.inputs;
    const inputs = new Map(contents.map((bytes, i) => [ports[i], bytes]));
    this.entropy[1]++;
    for (const port of ports.slice(contents.length + this.state.length))
      inputs.set(port, this.entropy.buffer);
    const results = await executable.run(sizes, inputs);
    this.taken = advanced;
    return results;
  }
}
