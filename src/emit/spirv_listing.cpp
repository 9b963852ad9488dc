#define SPV_ENABLE_UTILITY_CODE
#include <cstring>

#include "emit/emit.hpp"
#include "emit/spirv_module.hpp"

namespace treadle::emit {

std::string spirv_listing(const std::string& code) {
  constexpr std::size_t kHeaderWords = 5;
  Words words(code.size() / sizeof(Word));
  std::memcpy(words.data(), code.data(), code.size());
  std::string text = "; SPIR-V\n";
  for (std::size_t at = kHeaderWords; at < words.size(); at += words[at] >> spv::WordCountShift) {
    const auto op = static_cast<spv::Op>(words[at] & spv::OpCodeMask);
    Words operands(&words[at] + 1, &words[at] + (words[at] >> spv::WordCountShift));
    bool has_result = false;
    bool has_type = false;
    spv::HasResultAndType(op, &has_result, &has_type);
    if (has_result) {
      const auto result = operands.begin() + (has_type ? 1 : 0);
      text += format("%{} = ", *result);
      operands.erase(result);
    }
    text += format("{} {}\n", spv::OpToString(op), join(operands, " "));
  }
  return text;
}

}  // namespace treadle::emit
