#include "kernel/definition.hpp"

#include <algorithm>
#include <charconv>

#include "base/check.hpp"
#include "kernel/passes/passes.hpp"

namespace treadle::kernel {
namespace {

constexpr std::array<std::string_view, 6> kPlaces{"item", "items", "thread", "threads", "group", "groups"};
constexpr int kConstants = -2;  // Until the arguments have all been counted.
constexpr int64_t kWidestAccess = 16;

/// A name goes into generated code.
std::string identifier(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
  return name;
}

}  // namespace

bool Definition::is_cooperative() const {
  bool found = false;
  code.walk(code.body, [&](Id id) {
    const Instruction& in = code[id];
    found = found || in.op == Op::Thread || in.op == Op::Group || in.op == Op::Barrier ||
            in.op == Op::Shuffle || (in.buffer >= 0 && code.buffers[in.buffer].access == Access::Shared) ||
            (in.op == Op::Parameter && meaning_of(code.parameters.at(in.immediate)).place > Place::Items);
  });
  return found;
}

Sym parameter_for(Meaning meaning) {
  return Sym::size(meaning.place ? format("{}.{}", kPlaces[std::to_underlying(*meaning.place)], meaning.axis)
                                 : format("{}.{}", meaning.argument, meaning.axis));
}

Meaning meaning_of(const Sym& parameter) {
  const std::string_view name = parameter.atom() != nullptr ? parameter.atom()->name : std::string_view();
  const std::size_t dot = name.find('.');
  check(dot != std::string_view::npos, "the parameter {} is not one of the kernel's arguments", parameter);
  Meaning meaning{};
  if (const auto* place = std::ranges::find(kPlaces, name.substr(0, dot)); place != kPlaces.end())
    meaning.place = static_cast<Place>(place - kPlaces.begin());
  std::from_chars(name.begin(), name.begin() + dot, meaning.argument);
  std::from_chars(name.begin() + dot + 1, name.end(), meaning.axis);
  return meaning;
}

CustomBuilder::CustomBuilder(const std::string& name, std::array<int, 3> local,
                             const Capabilities& capabilities)
    : Builder(identifier(name), std::max(local[0] * local[1] * local[2], 1),
              parameter_for({Place::Groups, 0})),
      capabilities_(capabilities),
      definition_{.code{}, .local = local} {
  kernel().custom = true;
}

int CustomBuilder::add_argument(Argument argument) {
  argument.name = identifier(std::move(argument.name));
  definition_.arguments.push_back(std::move(argument));
  return static_cast<int>(definition_.arguments.size()) - 1;
}

int CustomBuilder::buffer(std::string name, std::optional<DType> dtype) {
  return add_buffer({Access::Write, 0, add_argument({std::move(name), Role::Buffer, dtype})});
}

int CustomBuilder::local(std::string name) {
  return add_buffer({Access::Shared, 0, add_argument({std::move(name), Role::Local})});
}

int CustomBuilder::shared(int64_t bytes) {
  return add_buffer({Access::Shared, round_up(bytes, kWidestAccess)});
}
int CustomBuilder::array(int64_t bytes) {
  return add_buffer({Access::Private, round_up(bytes, kWidestAccess)});
}

int CustomBuilder::constants(Bytes content) {
  check(!definition_.constants && content.size() > 0,
        "a kernel may have one table of constants, which is not empty");
  definition_.constants = std::move(content);
  return add_buffer({Access::Read, 0, kConstants});
}

Values CustomBuilder::scalars(std::string name, std::optional<DType> dtype, int lanes) {
  const int number = add_argument({std::move(name), Role::Scalar, dtype, lanes});
  const Argument& argument = definition_.arguments.back();
  Values words;
  for (int i = 0; i < argument.words(); ++i) words.push_back(parameter(parameter_for({{}, i, number})));
  if (dtype != DType::Bool) return from_words(words, argument.passed_as(), lanes);
  for (Value& word : words) word = 0 < word;
  return words;
}

Sym CustomBuilder::size(std::string name) {
  return parameter_for({{}, 0, add_argument({std::move(name), Role::Scalar, DType::I32})});
}

Definition CustomBuilder::define() {
  Kernel& code = definition_.code = finish();
  try {
    verify(code);
  } catch (const InternalError& error) {
    const std::string_view text = error.what();
    fail("the kernel '{}' is not well formed: {}", code.name, text.substr(text.find("expected")));
  }
  remove_dead(code);
  code.walk(code.body, [&](Id id) {
    const Instruction& in = code[id];
    if (in.buffer >= 0 && has_effect(in.op) && code.buffers[in.buffer].access == Access::Write)
      definition_.arguments.at(code.buffers[in.buffer].operand).written = true;
  });
  for (Buffer& buffer : code.buffers) {
    if (buffer.operand == kConstants) {
      buffer.operand = static_cast<int>(definition_.arguments.size());
    } else if (buffer.is_bound() && !definition_.arguments.at(buffer.operand).written) {
      buffer.access = Access::Read;
    }
  }
  return std::move(definition_);
}

}  // namespace treadle::kernel
