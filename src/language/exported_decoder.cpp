// A graph of ATen ops from torch.export, in which attention and experts are ops of Treadle's own.
#include <nlohmann/json.hpp>

#include "base/check.hpp"
#include "frontends/aten/importer.hpp"
#include "language/decoder.hpp"

namespace treadle::language {
namespace {

class ExportedDecoder final : public Decoder {
 public:
  ExportedDecoder(const std::filesystem::path& folder, const nlohmann::ordered_json& json)
      : importer_(json.at("graph").dump()) {
    std::map<std::string, Bytes> files;
    for (const auto& entry : json.at("weights")) {
      const auto extents = entry.at("shape").get<std::vector<int64_t>>();
      Weights weights{aten::supported_dtype(entry.at("dtype")), {extents.begin(), extents.end()}, {}};
      const auto [file, is_new] = files.try_emplace(entry.at("file"));
      if (is_new) file->second = Bytes::map_file(folder / file->first);
      const std::size_t offset = entry.at("offset");
      const std::size_t size = product(weights.shape).constant() * size_of(weights.dtype);
      check(offset + size <= file->second.size(), "'{}' is truncated", (folder / file->first).string());
      weights.data = file->second.slice(offset, size);
      weights_.push_back(std::move(weights));
    }
  }

  ops::Value logits(const Pass& pass) override {
    ops::Values inputs;
    for (const auto& [dtype, shape, data] : weights_)
      inputs.push_back(graph::constant(pass.graph, dtype, shape, data));
    for (const ops::Value x : {pass.tokens, pass.context.positions})
      inputs.push_back(ops::cast(x, DType::I64));
    const auto attention = [&](aten::Call& in) {
      const ops::Value keys = pass.remember(in[1]);
      return ops::attend_to_cache(in[0], keys, pass.remember(in[2]), pass.context, in.integer("window"),
                                  {in.real("scale"), in.real("softcap")});
    };
    const auto routed = [](aten::Call& in) { return ops::routed_matmul(in[0], in[1], in[2]); };
    return importer_
        .build(pass.graph, inputs, {{"treadle::attention", attention}, {"treadle::routed_linear", routed}})
        .at(0);
  }

 private:
  struct Weights {
    DType dtype;
    Shape shape;
    Bytes data;
  };

  aten::Importer importer_;
  std::vector<Weights> weights_;
};

}  // namespace

std::unique_ptr<Decoder> exported_decoder(const std::filesystem::path& path) {
  const Bytes text = read_file(path);
  try {
    return std::make_unique<ExportedDecoder>(path.parent_path(), nlohmann::ordered_json::parse(text.span()));
  } catch (const nlohmann::json::exception& error) {
    fail("'{}' is not an exported decoder: {}", path.string(), error.what());
  }
}

}  // namespace treadle::language
