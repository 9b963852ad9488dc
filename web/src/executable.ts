// A plan on a device: its buffers, and the dispatches for each recent set of sizes.
import { check } from "./error";
import { type Evaluate, evaluator, type Launch, type Plan, type Port, roundUp, type Sizes } from "./format";
import { type Gpu, padded } from "./gpu";
import { bytesOf, type Tensor, tensorOf } from "./tensors";

interface Replay {
  dispatches: { pipeline: GPUComputePipeline; group: GPUBindGroup; grid: number[] }[];
  parameters: GPUBuffer;
  shapes: number[][];
}

const MOST_REPLAYS = 64;
const UNIFORM_STRIDE = 256;
const STATUS_BYTES = 8;

export class Executable {
  /** Those that grow with the sizes. */
  private readonly own = new Map<number, GPUBuffer>();
  private readonly replays = new Map<string, Replay>();
  private readback?: GPUBuffer;

  /** `given` holds the buffers of weights and state, by the plan's numbers. */
  constructor(
    private readonly gpu: Gpu,
    readonly plan: Plan,
    private readonly given: Map<number, GPUBuffer>,
  ) {}

  /** `inputs` are the bytes of those that are not state. */
  async run(sizes: Sizes, inputs: Map<Port, ArrayBuffer>): Promise<Tensor[]> {
    const { device } = this.gpu;
    const { dispatches, shapes } = await this.replayFor(sizes);
    for (const [port, bytes] of inputs) device.queue.writeBuffer(this.buffer(port.buffer), 0, bytes);
    const encoder = device.createCommandEncoder();
    if (this.plan.status !== undefined) encoder.clearBuffer(this.buffer(this.plan.status));
    const pass = encoder.beginComputePass();
    for (const { pipeline, group, grid } of dispatches) {
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, group);
      pass.dispatchWorkgroups(grid[0], grid[1]);
    }
    pass.end();

    const { outputs, status } = this.plan;
    const wanted = outputs.map((port, i) => [port.buffer, bytesOf(port.dtype, shapes[i])]);
    const parts = await this.submit(
      encoder,
      status === undefined ? wanted : [...wanted, [status, STATUS_BYTES]],
    );
    const [index = 0, division = 0] = status === undefined ? [] : new Uint32Array(parts[outputs.length]);
    const culprit =
      index || division ? this.plan.steps[(index || division) - 1].fallible_sources.join(" or ") : "";
    check(index === 0, "index", `${culprit}: an index is out of range`);
    check(division === 0, "input", `${culprit}: integer division by zero`);
    return outputs.map((port, i) => tensorOf(port.dtype, shapes[i], parts[i]));
  }

  /** Frees what it has allocated, some of which may be invalid after a failure. */
  release(): void {
    this.forgetReplays();
    for (const buffer of [...this.own.values(), this.readback]) buffer?.destroy();
    this.own.clear();
    this.readback = undefined;
  }

  private buffer(number: number): GPUBuffer {
    const buffer = this.given.get(number) ?? this.own.get(number);
    check(buffer, "file", "the file is malformed: a plan lacks a buffer");
    return buffer;
  }

  /** Gives the first bytes of each buffer, once the work is done. */
  private async submit(encoder: GPUCommandEncoder, wanted: number[][]): Promise<ArrayBuffer[]> {
    const { device } = this.gpu;
    const size = wanted.reduce((sum, [, bytes]) => sum + roundUp(bytes, 8), 8);
    const limit = device.limits.maxBufferSize;
    check(size <= limit, "memory", `the outputs take ${size} bytes, and a buffer holds ${limit}`);
    if (!this.readback || this.readback.size < size) {
      this.readback?.destroy();
      this.readback = device.createBuffer({ size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    }
    const { readback } = this;
    let end = 0;
    const starts = wanted.map(([number, bytes]) => {
      encoder.copyBufferToBuffer(this.buffer(number), 0, readback, end, roundUp(bytes, 8));
      return (end += roundUp(bytes, 8)) - roundUp(bytes, 8);
    });
    device.queue.submit([encoder.finish()]);
    await readback.mapAsync(GPUMapMode.READ, 0, size);
    const mapped = readback.getMappedRange(0, size);
    const parts = starts.map((start, i) => mapped.slice(start, start + wanted[i][1]));
    readback.unmap();
    return parts;
  }

  private async replayFor(sizes: Sizes): Promise<Replay> {
    const key = [...sizes.values()].join();
    const replay = this.replays.get(key) ?? (await this.record(sizes));
    this.replays.delete(key);
    this.replays.set(key, replay);
    if (this.replays.size > MOST_REPLAYS) {
      const [[oldest, { parameters }]] = this.replays;
      parameters.destroy();
      this.replays.delete(oldest);
    }
    return replay;
  }

  private forgetReplays(): void {
    for (const replay of this.replays.values()) replay.parameters.destroy();
    this.replays.clear();
  }

  private async record(sizes: Sizes): Promise<Replay> {
    const { plan, gpu } = this;
    const value = evaluator(plan, sizes);
    const hold = (conditions: Plan["requirements"]): boolean => conditions.every((x) => value(x) >= 0);
    check(
      hold(plan.requirements),
      "memory",
      "these sizes need a larger tensor than WebGPU binds; use smaller inputs",
    );
    const launches = plan.steps.flatMap((step) => {
      const variant = step.variants.find(({ guards }) => hold(guards));
      check(variant, "file", "the file is malformed: no kernel serves these sizes");
      return variant.launches;
    });
    const pipelines = await Promise.all(launches.map((launch) => gpu.pipeline(plan.kernels[launch.kernel])));
    this.grow(launches, value);

    const words = new Uint32Array((Math.max(launches.length, 1) * UNIFORM_STRIDE) / 4);
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
    const parameters = gpu.device.createBuffer({ size: words.byteLength, usage });
    const dispatches = launches.map((launch, i) => {
      const resources = launch.bindings.map(({ buffer, offset, bytes }) => ({
        buffer: this.buffer(buffer),
        offset,
        size: padded(value(bytes)),
      }));
      if (launch.parameters.length > 0)
        resources.push({ buffer: parameters, offset: i * UNIFORM_STRIDE, size: UNIFORM_STRIDE });
      words.set(launch.parameters.map(value), (i * UNIFORM_STRIDE) / 4);
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      const group = gpu.device.createBindGroup({ layout: pipelines[i].getBindGroupLayout(0), entries });
      return { pipeline: pipelines[i], group, grid: launch.grid.map(value) };
    });
    gpu.device.queue.writeBuffer(parameters, 0, words);
    return { dispatches, parameters, shapes: plan.outputs.map((port) => port.shape.map(value)) };
  }

  private grow(launches: Launch[], value: Evaluate): void {
    const { inputs, outputs, status } = this.plan;
    const needed = new Map<number, number>(status === undefined ? [] : [[status, STATUS_BYTES]]);
    const need = (number: number, bytes: number): void => {
      needed.set(number, Math.max(needed.get(number) ?? 0, bytes));
    };
    for (const port of [...inputs, ...outputs]) need(port.buffer, bytesOf(port.dtype, port.shape.map(value)));
    for (const { buffer, offset = 0, bytes } of launches.flatMap((launch) => launch.bindings))
      need(buffer, offset + value(bytes));
    for (const [number, bytes] of needed) {
      if (this.given.has(number) || padded(bytes) <= (this.own.get(number)?.size ?? 0)) continue;
      this.forgetReplays();
      this.own.get(number)?.destroy();
      this.own.set(number, this.gpu.storage(bytes));
    }
  }
}
