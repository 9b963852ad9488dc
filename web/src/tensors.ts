import { check } from "./error";
import { type DType, product, roundUp } from "./format";

/** float16 comes as a Float16Array, or as its bits where a browser lacks that; bfloat16 always as its bits. */
export type Data =
  | Int8Array
  | Uint8Array
  | Int16Array
  | Uint16Array
  | Int32Array
  | Uint32Array
  | BigInt64Array
  | Float16Array
  | Float32Array
  | Float64Array;

/** Row-major. */
export interface Tensor {
  dtype: DType;
  shape: number[];
  data: Data;
}

export interface Input {
  shape: readonly number[];
  /** The typed array of the input's dtype, or plain numbers. */
  data: Data | readonly (number | bigint | boolean)[];
}

const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  float16: "Float16Array" in globalThis ? Float16Array : Uint16Array,
  bfloat16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

export function bytesOf(dtype: DType, shape: readonly number[]): number {
  return product(shape) * ARRAYS[dtype].BYTES_PER_ELEMENT;
}

export function tensorOf(dtype: DType, shape: number[], bytes: ArrayBuffer): Tensor {
  return { dtype, shape, data: new ARRAYS[dtype](bytes, 0, product(shape)) };
}

/** A copy of the elements, in whole words. */
export function packed(name: string, dtype: DType, { shape, data }: Input): ArrayBuffer {
  const count = product(shape);
  check(
    data.length === count,
    "input",
    `input '${name}' has ${data.length} elements, but its shape has ${count}`,
  );
  const bytes = new ArrayBuffer(roundUp(bytesOf(dtype, shape), 4));
  const isFloat = dtype.includes("float");
  const given = data.constructor.name;
  if (ArrayBuffer.isView(data)) {
    const pixels = dtype === "uint8" && data instanceof Uint8ClampedArray;
    const fits = data instanceof ARRAYS[dtype] || pixels || (dtype === "float16" && given === "Uint16Array");
    check(fits, "input", `input '${name}' is ${dtype}, so it takes a ${ARRAYS[dtype].name}, not a ${given}`);
    new Uint8Array(bytes).set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
    if (dtype === "bool") new Uint8Array(bytes).forEach((x, i, all) => (all[i] = Math.min(x, 1)));
    return bytes;
  }
  const target = new ARRAYS[dtype](bytes);
  check(
    !isFloat || !(target instanceof Uint16Array),
    "input",
    `input '${name}' takes its bits in a Uint16Array`,
  );
  for (const [i, x] of data.entries()) {
    const isWhole = typeof x === "bigint" || typeof x === "boolean" || Number.isInteger(x);
    if (isWhole || isFloat) target[i] = dtype === "int64" ? BigInt(x) : Number(x);
    // Loose equality compares numbers, bigints and booleans by value.
    const kept = isFloat ? isWhole || typeof x === "number" : isWhole && target[i] == x;
    if (!kept || (dtype === "bool" && target[i] > 1))
      check(false, "input", `input '${name}' is ${dtype}, which cannot hold ${String(x)}`);
  }
  return bytes;
}
