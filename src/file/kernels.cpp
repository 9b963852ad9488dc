// A change to these fields needs a new format version, and docs/format.md.
#include "file/kernels.hpp"

#include <ranges>

#include "file/codec.hpp"

namespace treadle::kernel {

static void fields(auto& io, Instruction& x) {
  TREADLE_FIELD(op);
  io("dtype", x.type.dtype);
  io("lanes", x.type.lanes);
  io.sparse("use", x.type.use);
  TREADLE_SPARSE(args);
  TREADLE_SPARSE(fn);
  TREADLE_FIELD(buffer);
  TREADLE_FIELD(source);
  TREADLE_SPARSE(immediate);
  TREADLE_SPARSE(transposed);
  TREADLE_SPARSE(constant);
  TREADLE_SPARSE(body);
}

static void fields(auto& io, Buffer& x) {
  TREADLE_FIELD(access);
  TREADLE_FIELD(bytes);
  TREADLE_FIELD(operand);
  TREADLE_SPARSE(contended);
}

static void fields(auto& io, Kernel& x) {
  TREADLE_FIELD(name);
  TREADLE_FIELD(buffers);
  TREADLE_FIELD(parameters);
  TREADLE_FIELD(instructions);
  TREADLE_FIELD(body);
}

static void fields(auto& io, Argument& x) {
  TREADLE_FIELD(name);
  TREADLE_FIELD(role);
  TREADLE_FIELD(dtype);
  TREADLE_FIELD(lanes);
  TREADLE_SPARSE(written);
}

static void fields(auto& io, Definition& x) {
  TREADLE_FIELD(code);
  TREADLE_FIELD(arguments);
  TREADLE_FIELD(local);
  TREADLE_SPARSE(items);
  TREADLE_FIELD(constants);
}

}  // namespace treadle::kernel

namespace treadle::file {
namespace {

using kernel::Op;

std::size_t least_arguments(const kernel::Instruction& in) {
  if (in.op == Op::AtomicSwap) return 3;
  if ((in.op >= Op::Store && in.op < Op::AtomicSwap) || in.op == Op::Set) return 2;
  constexpr std::array kUnary{Op::Apply, Op::Load, Op::Extract, Op::Get, Op::Shuffle, Op::If, Op::Loop};
  return std::ranges::contains(kUnary, in.op) ? 1 : 0;
}

/// That each number names something, and that blocks are a tree.
void check_definition(const kernel::Definition& definition) {
  const kernel::Kernel& code = definition.code;
  const auto expect_below = [](int64_t position, int64_t count) {
    expect(position >= 0 && position < count, "a part that the kernel has");
  };
  std::vector<bool> placed(code.instructions.size());
  const auto place = [&](const kernel::Block& block, kernel::Id owner) {
    for (const kernel::Id id : block) {
      expect_below(id, std::ssize(placed));
      expect(id > owner && !placed[id], "each instruction in one block");
      placed[id] = true;
    }
  };
  place(code.body, -1);
  for (const auto& [id, in] : std::views::enumerate(code.instructions)) place(in.body, static_cast<int>(id));
  code.walk(code.body, [&](kernel::Id id) {
    const kernel::Instruction& in = code[id];
    expect(in.args.size() >= least_arguments(in), "as many arguments as an instruction takes");
    expect_below(in.type.lanes, 33);
    expect_below(in.source + 1, std::ssize(code.buffers) + 1);
    for (const kernel::Id arg : in.args) expect_below(arg, id);
    if (in.op == Op::Parameter) expect_below(in.immediate, std::ssize(code.parameters));
    if (in.op == Op::Extract) expect_below(in.immediate, code[in.args[0]].type.lanes);
    const bool accesses = in.op == Op::Load || (in.op >= Op::Store && in.op <= Op::AtomicSwap);
    if (accesses || in.buffer != -1) expect_below(in.buffer, in.args.empty() ? 0 : std::ssize(code.buffers));
  });
  for (const kernel::Buffer& buffer : code.buffers) {
    if (buffer.is_bound() || buffer.operand >= 0)
      expect_below(buffer.operand, std::ssize(definition.arguments) + (definition.constants ? 1 : 0));
  }
  for (const kernel::Argument& argument : definition.arguments) expect_below(argument.lanes, 64);
  for (const Sym& parameter : code.parameters) {
    const kernel::Meaning meaning = kernel::meaning_of(parameter);
    if (!meaning.place) expect_below(meaning.argument, std::ssize(definition.arguments));
    expect_below(meaning.axis, meaning.place ? 3 : definition.arguments[meaning.argument].words());
  }
  try {
    verify(code);
  } catch (const InternalError& error) {
    fail("the file is malformed: {}", error.what());
  }
}

}  // namespace

Bytes encode_kernel(kernel::Definition definition) {
  BlobWriter blobs;
  std::vector<std::byte> whole;
  for (const Bytes& piece : blobs.finish(Encoder(blobs).document(definition)))
    whole.append_range(piece.span());
  return Bytes::copy_of(whole);
}

kernel::Definition decode_kernel(const Bytes& file) {
  kernel::Definition definition = reading([&] {
    Json manifest;
    const auto blobs = std::make_shared<const std::vector<Bytes>>(read_blobs(file, manifest));
    check(manifest.contains("code"), "the file holds a model, not a kernel");
    return Decoder(blobs).document<kernel::Definition>(manifest);
  });
  definition.code.custom = true;
  check_definition(definition);
  return definition;
}

}  // namespace treadle::file
