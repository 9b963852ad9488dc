// A WebGPU device that one model has to itself.
import { check, reasonOf, TreadleError } from "./error";
import { type Kernel, type Needs, roundUp } from "./format";

export type Feature = "f16" | "subgroups";

/** Buffers and bindings are padded, so that a kernel may read a whole vector at a tensor's end. */
export function padded(bytes: number): number {
  return roundUp(Math.max(bytes, 1), 64);
}

export async function findAdapter(): Promise<GPUAdapter> {
  check(
    "gpu" in navigator,
    "unsupported",
    isSecureContext
      ? "this browser has no WebGPU; use a current Chrome, Edge, Firefox or Safari"
      : "WebGPU needs a page that is served over https, or from localhost",
  );
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  check(adapter, "unsupported", "this browser's WebGPU found no GPU; it may be turned off for this machine");
  return adapter;
}

export function allows(adapter: GPUAdapter, needs: Needs, disabled: readonly Feature[]): boolean {
  const hasHalves = adapter.features.has("shader-f16") && !disabled.includes("f16");
  const hasSubgroups = adapter.features.has("subgroups") && !disabled.includes("subgroups");
  return (
    (hasHalves || !needs.f16) &&
    (needs.subgroup ?? 0) <= (hasSubgroups ? (adapter.info.subgroupMinSize ?? 4) : 0) &&
    needs.max_buffer_bytes <= adapter.limits.maxBufferSize
  );
}

export class Gpu {
  /** The WGSL of kernels, by blob. */
  readonly code = new Map<number, string>();
  private readonly pipelines = new Map<number, Promise<GPUComputePipeline>>();
  private loss?: TreadleError;

  private constructor(readonly device: GPUDevice) {
    void device.lost.then(({ message }) => {
      this.loss ??= new TreadleError(
        "device",
        `the GPU was lost, so load the model again (${message.trim()})`,
      );
    });
  }

  /** It has WebGPU's default limits, unless a plan needs more. */
  static async open(adapter: GPUAdapter, all: Needs[]): Promise<Gpu> {
    const requiredFeatures: GPUFeatureName[] = [];
    if (all.some((needs) => needs.f16)) requiredFeatures.push("shader-f16");
    if (all.some((needs) => needs.subgroup)) requiredFeatures.push("subgroups");
    const requiredLimits = { maxBufferSize: Math.max(...all.map((needs) => needs.max_buffer_bytes)) };
    const device = await adapter
      .requestDevice({ requiredFeatures, requiredLimits })
      .catch((error: unknown) => {
        throw new TreadleError("device", `cannot open the GPU: ${reasonOf(error)}`);
      });
    return new Gpu(device);
  }

  storage(bytes: number): GPUBuffer {
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    return this.device.createBuffer({ size: padded(bytes), usage });
  }

  pipeline({ name, code, writes, parameters }: Kernel): Promise<GPUComputePipeline> {
    let pipeline = this.pipelines.get(code);
    if (pipeline) return pipeline;
    const types = writes.map((written): GPUBufferBindingType => (written ? "storage" : "read-only-storage"));
    if (parameters > 0) types.push("uniform");
    const entries = types.map((type, binding) => ({
      binding,
      visibility: GPUShaderStage.COMPUTE,
      buffer: { type },
    }));
    const { device } = this;
    pipeline = device.createComputePipelineAsync({
      label: name,
      layout: device.createPipelineLayout({ bindGroupLayouts: [device.createBindGroupLayout({ entries })] }),
      compute: { module: device.createShaderModule({ label: name, code: this.code.get(code) ?? "" }) },
    });
    // The run that needs it reports a failure.
    pipeline.catch(() => undefined);
    this.pipelines.set(code, pipeline);
    return pipeline;
  }

  /** WebGPU reports errors apart from the calls that cause them. This throws those of `body`. */
  async guarded<T>(body: () => Promise<T>): Promise<T> {
    if (this.loss) throw this.loss;
    const scopes = ["validation", "internal", "out-of-memory"] as const;
    for (const scope of scopes) this.device.pushErrorScope(scope);
    const [outcome] = await Promise.allSettled([body()]);
    const popped = scopes.map(() => this.device.popErrorScope().catch(() => null));
    const [memory, internal, validation] = await Promise.all(popped);
    if (outcome.status === "rejected" && outcome.reason instanceof DOMException) {
      // The news of a loss may come just after the failure that it caused.
      await Promise.race([this.device.lost, new Promise((resolve) => setTimeout(resolve, 250))]);
    }
    this.throwIfLost();
    if (memory) throw new TreadleError("memory", `the GPU is out of memory: ${memory.message}`);
    const fault = internal ?? validation;
    if (fault) throw new TreadleError("device", `WebGPU refused the model: ${fault.message}`);
    if (outcome.status === "fulfilled") return outcome.value;
    if (outcome.reason instanceof GPUPipelineError)
      throw new TreadleError("device", `WebGPU cannot compile a kernel: ${outcome.reason.message}`);
    throw outcome.reason;
  }

  destroy(): void {
    this.loss ??= new TreadleError("input", "the model has been destroyed");
    this.device.destroy();
  }

  private throwIfLost(): void {
    if (this.loss) throw this.loss;
  }
}
