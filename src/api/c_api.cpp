#include <treadle/treadle.h>

#include <deque>
#include <ranges>
#include <treadle/treadle.hpp>

#include "base/check.hpp"

using namespace treadle;

static_assert(static_cast<int>(DType::F64) == TREADLE_FLOAT64 &&
              static_cast<int>(DType::I64) == TREADLE_INT64);

namespace {

thread_local std::string last_error;

/// Tensors as C sees them, with the names and shapes that those point to.
class Views {
 public:
  void add(const std::string& name, DType dtype, std::vector<int64_t> shape,
           std::span<std::byte> bytes = {}) {
    const auto& [own_name, own_shape] = owned_.emplace_back(name, std::move(shape));
    views_.push_back({own_name.c_str(), static_cast<treadle_dtype>(dtype), own_shape.size(), own_shape.data(),
                      bytes.data(), bytes.size()});
  }

  void add(const std::vector<TensorInfo>& ports) {
    for (const auto& [name, dtype, dimensions] : ports)
      add(name, dtype, {std::from_range, dimensions | std::views::transform(&Dimension::size)});
  }

  const treadle_tensor* get(std::size_t* count) const {
    if (count != nullptr) *count = views_.size();
    return views_.data();
  }

 private:
  std::deque<std::pair<std::string, std::vector<int64_t>>> owned_;
  std::vector<treadle_tensor> views_;
};

template <class Body>
treadle_status guarded(Body body) noexcept {
  try {
    body();
    return TREADLE_OK;
  } catch (const std::exception& error) {
    last_error = error.what();
    const auto is = [&]<class E>(std::type_identity<E>) { return dynamic_cast<const E*>(&error) != nullptr; };
    if (is(std::type_identity<InputError>())) return TREADLE_INPUT_ERROR;
    if (is(std::type_identity<UnsupportedError>())) return TREADLE_UNSUPPORTED;
    if (is(std::type_identity<IndexError>())) return TREADLE_INDEX_ERROR;
    if (is(std::type_identity<OutOfMemoryError>()) || is(std::type_identity<std::bad_alloc>()))
      return TREADLE_OUT_OF_MEMORY;
    return is(std::type_identity<DeviceError>()) ? TREADLE_DEVICE_ERROR : TREADLE_INTERNAL_ERROR;
  }
}

template <class T>
T* given(T* pointer, const char* called) {
  check(pointer != nullptr, "{} is null", called);
  return pointer;
}

Tensor borrowed(const treadle_tensor& x) {
  constexpr std::size_t kMostAxes = 64;
  const auto dtype = std::bit_cast<unsigned>(x.dtype);
  check(dtype <= TREADLE_FLOAT64, "{} is not a dtype", dtype);
  check(x.rank <= kMostAxes, "{} axes are too many", x.rank);
  const std::span shape(x.rank == 0 ? nullptr : given(x.shape, "the shape"), x.rank);
  const Tensor tensor(static_cast<DType>(dtype), {std::from_range, shape},
                      const_cast<void*>(x.bytes == 0 ? x.data : given(x.data, "the data")));
  check(tensor.bytes().size() == x.bytes, "its dtype and shape need {} bytes, not {}", tensor.bytes().size(),
        x.bytes);
  return tensor;
}

}  // namespace

struct treadle_model {
  explicit treadle_model(Model loaded) : model(std::move(loaded)) {
    inputs.add(model.inputs());
    outputs.add(model.outputs());
  }

  Model model;
  Views inputs;
  Views outputs;
};

struct treadle_result {
  Tensors tensors;
  Views outputs{};
};

const char* treadle_last_error() { return last_error.c_str(); }

treadle_status treadle_model_load(const char* path, const char* driver, treadle_model** model) {
  return guarded([&] {
    *given(model, "the place for the model") = nullptr;
    *model = new treadle_model(Model::load(given(path, "the path"), {driver == nullptr ? "" : driver}));
  });
}

treadle_status treadle_model_parse(const void* data, size_t bytes, const char* driver,
                                   treadle_model** model) {
  return guarded([&] {
    *given(model, "the place for the model") = nullptr;
    const std::span content(static_cast<const std::byte*>(given(data, "the data")), bytes);
    *model = new treadle_model(Model::parse(content, {}, {driver == nullptr ? "" : driver}));
  });
}

void treadle_model_free(treadle_model* model) { delete model; }

const char* treadle_model_device(const treadle_model* model) { return model->model.device().name.c_str(); }

const treadle_tensor* treadle_model_inputs(const treadle_model* model, size_t* count) {
  return model->inputs.get(count);
}

const treadle_tensor* treadle_model_outputs(const treadle_model* model, size_t* count) {
  return model->outputs.get(count);
}

treadle_status treadle_model_run(treadle_model* model, const treadle_tensor* inputs, size_t count,
                                 treadle_result** result) {
  return guarded([&] {
    *given(result, "the place for the result") = nullptr;
    Tensors named;
    for (const treadle_tensor& x :
         std::span(count == 0 ? nullptr : given(inputs, "the list of inputs"), count)) {
      const std::string name = given(x.name, "an input's name");
      const Tensor tensor =
          with_context([&] { return format("input '{}'", name); }, [&] { return borrowed(x); });
      check(named.emplace(name, tensor).second, "input '{}' is given twice", name);
    }
    auto made = std::make_unique<treadle_result>(given(model, "the model")->model.run(named));
    for (const TensorInfo& output : model->model.outputs()) {
      const Tensor& x = made->tensors.at(output.name);
      made->outputs.add(output.name, x.dtype(), x.shape(), x.bytes());
    }
    *result = made.release();
  });
}

treadle_status treadle_model_reset(treadle_model* model) {
  return guarded([&] { given(model, "the model")->model.reset(); });
}

const treadle_tensor* treadle_result_outputs(const treadle_result* result, size_t* count) {
  return result->outputs.get(count);
}

void treadle_result_free(treadle_result* result) { delete result; }
