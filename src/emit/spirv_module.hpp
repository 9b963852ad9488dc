#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>
#include <spirv/unified1/spirv.hpp>
#include <string>
#include <vector>

namespace treadle::emit {

using Word = std::uint32_t;
using Words = std::vector<Word>;

/// The binary form of a SPIR-V module: its sections, its ids, and one copy of each type and constant.
class SpirvModule {
 public:
  enum Section : std::uint8_t {
    Features,
    Extensions,
    Header,
    Names,
    Decorations,
    Globals,
    Entry,
    Code,
    Count
  };

  Word new_id() { return next_id_++; }

  void add(Section section, spv::Op op, const Words& operands) {
    Words& words = sections_[section];
    words.push_back(static_cast<Word>(operands.size() + 1) << spv::WordCountShift | op);
    words.insert(words.end(), operands.begin(), operands.end());
  }

  /// Adds an instruction that has a result, and a type unless `type` is 0.
  Word define(Section section, spv::Op op, Word type, Words operands) {
    const Word id = new_id();
    operands.insert(operands.begin(), id);
    if (type != 0) operands.insert(operands.begin(), type);
    add(section, op, operands);
    return id;
  }

  /// A type or constant, defined at its first use.
  Word unique(spv::Op op, Word type, const Words& operands) {
    Word& id = unique_[{op, type, operands}];
    if (id == 0) id = define(Globals, op, type, operands);
    return id;
  }

  void require(spv::Capability capability, std::string_view extension = {}) {
    if (!capabilities_.insert(capability).second) return;
    add(Features, spv::OpCapability, {static_cast<Word>(capability)});
    if (!extension.empty()) add(Extensions, spv::OpExtension, with_text({}, extension));
  }

  bool has(spv::Capability capability) const { return capabilities_.contains(capability); }

  static Words with_text(Words words, std::string_view text) {
    const std::size_t start = words.size();
    words.resize(start + text.size() / sizeof(Word) + 1);
    text.copy(reinterpret_cast<char*>(&words[start]), text.size());
    return words;
  }

  std::string bytes() const {
    constexpr Word kVersion = 0x10500;
    Words words{spv::MagicNumber, kVersion, 0, next_id_, 0};
    for (const Words& section : sections_) words.insert(words.end(), section.begin(), section.end());
    return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)};
  }

 private:
  Word next_id_ = 1;
  std::array<Words, Count> sections_;
  std::map<std::tuple<spv::Op, Word, Words>, Word> unique_;
  std::set<spv::Capability> capabilities_;
};

}  // namespace treadle::emit
