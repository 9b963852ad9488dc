#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <treadle/aten.hpp>
#include <treadle/language.hpp>

#include "arrays.hpp"

namespace nb = nanobind;
using namespace treadle;
using namespace treadle::python;

namespace {

nb::dict run(const Model& model, const Arrays& inputs, const std::vector<std::string>& on_device) {
  Tensors outputs;
  {
    const nb::gil_scoped_release unlocked;
    outputs = model.run(to_tensors(model, inputs), on_device);
  }
  nb::dict arrays;
  for (const TensorInfo& info : model.outputs()) arrays[info.name.c_str()] = to_array(outputs.at(info.name));
  return arrays;
}

Tensors to_device(const Model& model, const Arrays& inputs) {
  Tensors tensors = to_tensors(model, inputs);
  // Another library's memory is only borrowed, so it is copied too.
  for (auto& [name, tensor] : tensors)
    tensor = (std::holds_alternative<Array>(inputs.at(name)) ? tensor.to_host() : tensor).to(model.device());
  return tensors;
}

nb::tuple shape_of(const TensorInfo& info) {
  nb::list shape;
  for (const Dimension& dimension : info.shape)
    shape.append(dimension.size < 0 ? nb::cast(dimension.name) : nb::cast(dimension.size));
  return nb::tuple(shape);
}

/// Gives a class a repr that shows the named attributes.
auto repr(std::vector<const char*> fields) {
  return [fields = std::move(fields)](nb::handle self) {
    nb::list parts;
    for (const char* field : fields) parts.append(nb::str("{}={!r}").format(field, self.attr(field)));
    return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(parts));
  };
}

void bind_saving(nb::module_& m) {
  using Targets = std::optional<std::vector<std::string>>;
  using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  using Path = const std::filesystem::path&;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Bounds>(m, "Bounds")
      .def(nb::init<std::int64_t, std::int64_t>())
      .def_ro("least", &Bounds::least)
      .def_ro("most", &Bounds::most);
  nb::class_<SaveOptions>(m, "SaveOptions")
      .def(nb::init<Targets, std::map<std::string, Bounds>>(), nb::arg().none(), nb::arg());
  m.def("compile", compile, unlocked);
  m.def(
      "compile_decoder",
      [](Path model, Path output, int bits, std::int64_t context, const SaveOptions& options) {
        return LanguageModel::compile(model, output, {.weight_bits = bits, .context = context}, options);
      },
      unlocked);
  m.def("check_program", aten::check_program);
  m.def("save_program", [](const std::string& description, const std::vector<Bytes>& arrays, Path path,
                           const SaveOptions& options) {
    std::vector<Tensor> data;
    for (const Bytes& x : arrays)
      data.emplace_back(DType::U8, std::vector{static_cast<std::int64_t>(x.size())},
                        const_cast<std::uint8_t*>(x.data()));
    const nb::gil_scoped_release released;
    return aten::save_program(description, data, path, options);
  });
}

void bind_language_model(nb::module_& m) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<LanguageModel::Step>(m, "Step")
      .def_ro("tokens", &LanguageModel::Step::tokens)
      .def_prop_ro("logits", [](const LanguageModel::Step& step) { return to_array(step.logits.value()); });
  nb::class_<LanguageModel>(m, "LanguageModel")
      .def_static(
          "load",
          [](const std::filesystem::path& path, const std::string& driver,
             const std::vector<std::string>& disable, int bits,
             std::int64_t context) { return LanguageModel::load(path, {driver, disable, bits, context}); },
          unlocked)
      .def_prop_ro("device", &LanguageModel::device, nb::rv_policy::copy)
      .def(
          "start",
          [](const LanguageModel& model, const std::vector<Tokens>& prompts, std::int64_t count,
             double temperature, std::int64_t top_k, double top_p, std::uint64_t seed, const Tokens& stops,
             bool logits) {
            return model.start(prompts, {count, temperature, top_k, top_p, seed, stops, logits});
          },
          unlocked)
      .def("next", &LanguageModel::next, unlocked)
      .def("logits",
           [](const LanguageModel& model, const Tokens& tokens) {
             return to_array([&] {
               const nb::gil_scoped_release released;
               return model.logits(tokens);
             }());
           })
      .def("profile", &LanguageModel::profile, unlocked)
      .def("inspect", &LanguageModel::inspect, unlocked)
      .def("statistics", &LanguageModel::statistics, unlocked);
}

}  // namespace

NB_MODULE(_core, m) {
  nb::set_leak_warnings(false);  // A model that is still alive at exit is no fault.
  const nb::exception<Error> error(m, "Error");
  const nb::exception<InputError> input_error(m, "InputError", error);
  const nb::exception<UnsupportedError> unsupported_error(m, "UnsupportedError", error);
  const nb::exception<IndexError> index_error(m, "IndexError",
                                              nb::make_tuple(error, nb::handle(PyExc_IndexError)));
  const nb::exception<DeviceError> device_error(m, "DeviceError", error);
  const nb::exception<OutOfMemoryError> memory_error(m, "OutOfMemoryError", device_error);
  const nb::exception<InternalError> internal_error(m, "InternalError", error);

  nb::class_<DeviceInfo>(m, "Device")
      .def_ro("id", &DeviceInfo::id)
      .def_ro("driver", &DeviceInfo::driver)
      .def_ro("name", &DeviceInfo::name)
      .def_ro("software", &DeviceInfo::software)
      .def_ro("features", &DeviceInfo::features)
      .def("__repr__", repr({"id", "name", "software", "features"}));
  nb::class_<TensorInfo>(m, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return numpy_dtype(info.dtype); })
      .def_prop_ro("shape", shape_of)
      .def("__repr__", repr({"name", "dtype", "shape"}));
  nb::class_<KernelTime>(m, "KernelTime")
      .def_ro("kernel", &KernelTime::kernel)
      .def_ro("ops", &KernelTime::ops)
      .def_ro("microseconds", &KernelTime::microseconds)
      .def_ro("bytes", &KernelTime::bytes)
      .def_ro("flops", &KernelTime::flops)
      .def_prop_ro("gigabytes_per_second", &KernelTime::gigabytes_per_second)
      .def_prop_ro("teraflops", &KernelTime::teraflops)
      .def("__repr__", repr({"kernel", "microseconds", "ops"}));
  nb::class_<Profile>(m, "Profile")
      .def_ro("launches", &Profile::launches)
      .def_ro("replay_microseconds", &Profile::replay_microseconds)
      .def("chrome_trace", &Profile::chrome_trace)
      .def("__repr__", &Profile::table);
  nb::class_<KernelSource>(m, "KernelSource")
      .def_ro("name", &KernelSource::name)
      .def_ro("text", &KernelSource::text)
      .def_prop_ro("code", [](const KernelSource& kernel) {
        return nb::bytes(kernel.code.data(), kernel.code.size());
      });
  nb::class_<GroupInfo>(m, "Group")
      .def_ro("ops", &GroupInfo::ops)
      .def_ro("listing", &GroupInfo::listing)
      .def_ro("variants", &GroupInfo::variants);
  nb::class_<Inspection>(m, "Inspection")
      .def_ro("graph", &Inspection::graph)
      .def_ro("groups", &Inspection::groups)
      .def_ro("kernels", &Inspection::kernels);
  nb::class_<Statistics>(m, "Statistics")
      .def_ro("plans", &Statistics::plans)
      .def_ro("kernels", &Statistics::kernels)
      .def_ro("most_variants", &Statistics::most_variants)
      .def_ro("recordings", &Statistics::recordings)
      .def_ro("allocations", &Statistics::allocations)
      .def_ro("device_bytes", &Statistics::device_bytes)
      .def("__repr__",
           repr({"plans", "kernels", "most_variants", "recordings", "allocations", "device_bytes"}));

  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Model>(m, "Model")
      .def_prop_ro("inputs", &Model::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Model::outputs, nb::rv_policy::copy)
      .def_prop_ro("device", &Model::device, nb::rv_policy::copy)
      .def_prop_ro("sizes", &Model::sizes, nb::rv_policy::copy)
      .def("run", run)
      .def("reset", &Model::reset, unlocked)
      .def("save", &Model::save, unlocked)
      .def("to_device", to_device, unlocked)
      .def(
          "profile",
          [](const Model& model, const Arrays& inputs) { return model.profile(to_tensors(model, inputs)); },
          unlocked)
      .def("inspect", &Model::inspect)
      .def("statistics", &Model::statistics, unlocked);
  m.def(
      "load",
      [](const std::filesystem::path& path, const std::string& driver,
         const std::vector<std::string>& disable,
         bool tune) { return Model::load(path, {driver, disable, tune}); },
      unlocked);
  m.def("inspect", inspect, unlocked);
  m.def("profile_calls", [](const std::string& device, const nb::callable& body) {
    return aten::Runtime::open(device).profile([&] { body(); });
  });
  bind_tensor(m);
  bind_saving(m);
  bind_kernel(m);
  bind_language_model(m);
  m.def("has_aten_row", [](std::string_view op) { return aten::Function::supports(op, false); });
  m.def("cache_path", cache_path);
  m.def("trim_cache", trim_cache);
  m.def("devices", devices, unlocked);
}
