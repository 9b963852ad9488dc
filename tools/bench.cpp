#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <optional>
#include <random>

#include "commands.hpp"

namespace treadle::tool {
namespace {

using Sizes = std::map<std::string, std::int64_t>;

template <class Body>
double milliseconds(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

/// The dynamic sizes that the command line and the given inputs fix.
Sizes known_sizes(const Model& model, const Tensors& given, const std::vector<std::string>& settings) {
  Sizes sizes;
  for (const TensorInfo& input : model.inputs()) {
    const auto tensor = given.find(input.name);
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      if (input.shape[axis].size >= 0) continue;
      std::int64_t& size = sizes.try_emplace(input.shape[axis].name, -1).first->second;
      const auto bounds = model.sizes().find(input.shape[axis].name);
      if (bounds != model.sizes().end() && bounds->second.least == bounds->second.most)
        size = bounds->second.most;
      if (tensor != given.end() && axis < tensor->second.shape().size()) size = tensor->second.shape()[axis];
    }
  }
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.rfind('=');
    const auto size = sizes.find(setting.substr(0, equals));
    if (size == sizes.end())
      throw InputError(fmt::format("--size {}: the model has no such dynamic dimension", setting));
    const char* end = setting.data() + setting.size();
    const auto parsed = std::from_chars(setting.data() + (equals + 1), end, size->second);
    if (parsed.ec != std::errc() || parsed.ptr != end || size->second < 0)
      throw InputError(fmt::format("--size {}: write NAME=SIZE, with a whole number", setting));
  }
  for (const auto& [name, size] : sizes) {
    if (size < 0)
      throw InputError(fmt::format("the dimension '{0}' is dynamic, so give --size {0}=SIZE", name));
  }
  return sizes;
}

/// Random floats. Integers and truth values are 1, which serves as an index and as a mask.
Tensor made_up(const TensorInfo& input, const Sizes& sizes) {
  std::vector<std::int64_t> shape;
  for (const Dimension& dimension : input.shape)
    shape.push_back(dimension.size < 0 ? sizes.at(dimension.name) : dimension.size);
  Tensor tensor(input.dtype, shape);
  auto random = [engine = std::minstd_rand(std::random_device()()),
                 normal = std::normal_distribution<float>()]() mutable { return normal(engine); };
  switch (input.dtype) {
    case DType::I8:
    case DType::U8:
    case DType::Bool: std::ranges::fill(tensor.elements<std::uint8_t>(), 1); break;
    case DType::I16:
    case DType::U16: std::ranges::fill(tensor.elements<std::int16_t>(), 1); break;
    case DType::U32:
    case DType::I32: std::ranges::fill(tensor.elements<std::int32_t>(), 1); break;
    case DType::I64: std::ranges::fill(tensor.elements<std::int64_t>(), 1); break;
    case DType::F16:
      std::ranges::generate(tensor.elements<_Float16>(), [&] { return static_cast<_Float16>(random()); });
      break;
    case DType::BF16:
      std::ranges::generate(tensor.elements<Bfloat>(), [&] { return Bfloat(random()); });
      break;
    default: std::ranges::generate(tensor.elements<float>(), random);
  }
  return tensor;
}

}  // namespace

void bench(const Arguments& arguments) {
  constexpr double kBudget = 2000;
  constexpr std::size_t kLeastRuns = 5;
  std::optional<Model> loaded;
  const double load = milliseconds([&] { loaded = Model::load(arguments.model, arguments.options); });
  const Model& model = loaded.value();
  Tensors inputs = read_inputs(model, arguments.inputs);
  const Sizes sizes = known_sizes(model, inputs, arguments.sizes);
  for (const TensorInfo& input : model.inputs()) {
    if (!inputs.contains(input.name)) inputs.emplace(input.name, made_up(input, sizes));
  }
  const auto time_one = [&] { return milliseconds([&] { model.run(inputs); }); };
  const double first = time_one();
  std::vector<double> times;
  for (double spent = 0; arguments.runs > 0 ? std::ssize(times) < arguments.runs
                                            : spent < kBudget || times.size() < kLeastRuns;) {
    spent += times.emplace_back(time_one());
  }
  std::ranges::sort(times);
  if (arguments.profile) fmt::print("{}", model.profile(inputs).table());
  if (!arguments.trace.empty()) write_file(arguments.trace, model.profile(inputs).chrome_trace());
  fmt::println("device     {} ({})", model.device().name, model.device().id);
  fmt::println("load       {:.1f} ms\nfirst run  {:.1f} ms", load, first);
  fmt::println("median     {:.3f} ms over {} runs (fastest {:.3f}, slowest {:.3f})", times[times.size() / 2],
               times.size(), times.front(), times.back());
}

}  // namespace treadle::tool
