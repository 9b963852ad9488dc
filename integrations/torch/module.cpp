#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/device_lazy_init.h>
#include <torch/csrc/utils/pybind.h>

#include "compiled.hpp"

namespace py = pybind11;
using namespace treadle;
using namespace treadle::adapter;

namespace {

py::list call(const Compiled& compiled, const py::args& arguments) {
  std::vector<Compiled::Input> given;
  given.reserve(arguments.size());
  for (const py::handle x : arguments) {
    if (THPVariable_Check(x.ptr())) {
      given.emplace_back(&THPVariable_Unpack(x.ptr()));
    } else {
      given.emplace_back(py::isinstance<py::bool_>(x)  ? aten::Number(x.cast<bool>())
                         : py::isinstance<py::int_>(x) ? aten::Number(x.cast<int64_t>())
                                                       : aten::Number(x.cast<double>()));
    }
  }
  std::vector<at::TensorBase> results;
  {
    const py::gil_scoped_release unlocked;
    results = compiled(given);
  }
  py::list list;
  for (const at::TensorBase& result : results)
    list.append(py::reinterpret_steal<py::object>(THPVariable_Wrap(result)));
  return list;
}

/// The keys that lead from a frame's variables to a tensor.
using Path = std::vector<py::object>;

/// Null if there is none. Reading any but the plain containers could change them, as it does a defaultdict.
const at::TensorBase* tensor_at(py::handle frame, const Path& path) {
  for (const py::object& key : path) {
    PyObject* raw = frame.ptr();
    if (!PyDict_CheckExact(raw) && !PyTuple_CheckExact(raw) && !PyList_CheckExact(raw)) return nullptr;
    frame = py::object(frame[key]).ptr();
  }
  return THPVariable_CheckExact(frame.ptr()) ? &THPVariable_Unpack(frame.ptr()) : nullptr;
}

/// A guard that always holds. It runs no Python, since PyTorch would discard a Ctrl-C that struck there.
py::cpp_function head_start_guard(const py::object& self, const std::vector<Path>& paths) {
  return py::cpp_function([self, paths, &compiled = self.cast<const Compiled&>()](py::handle frame) {
    try {
      HeadStart::Tensors fresh;
      for (const Path& path : paths) {
        if (fresh.emplace_back(tensor_at(frame, path)) == nullptr) return true;
      }
      const py::gil_scoped_release unlocked;
      compiled.start_early(fresh);
      return true;
    } catch (const std::exception&) {
      return true;  // An error that matters comes again from the call itself.
    }
  });
}

}  // namespace

PYBIND11_MODULE(treadle_adapter, m) {
  py::register_local_exception_translator(
      [](std::exception_ptr error) {  // NOLINT(performance-unnecessary-value-param)
        torch::translate_exception_to_python(error);
      });
  m.def("register_device", [](const std::string& driver) {
    register_device(driver);
    register_storage_kernels();
    register_table_kernels();
    register_autocast();
    register_collectives();
    // PyTorch does not wait for a device that it takes to be unused.
    torch::utils::set_requires_device_init(kDevice.type(), false);
  });
  m.def("device_id", [] { return runtime().device().id; });
  m.def("counts", [] { return std::pair(runtime().launches(), runtime().plans()); });
  m.def("default_generator", default_generator);
  m.def("supports", aten::Function::supports);
  m.def("borrow_kernels", borrow_kernels);
  m.def("may_use_cpu", may_use_cpu);
  m.def("count_cpu_fallback", torch::wrap_pybind_function(count_cpu_fallback));
  m.def("cpu_fallbacks", cpu_fallbacks);
  py::class_<Compiled>(m, "Compiled", py::module_local())
      .def(py::init([](const std::string& graph, const std::vector<std::pair<bool, bool>>& flags,
                       const std::string& device, const std::string& driver) {
        std::vector<Compiled::Use> uses;
        for (const auto& [written, weights] : flags) uses.push_back({written, weights});
        return std::make_unique<Compiled>(graph, uses, c10::Device(device), driver);
      }))
      .def("__call__", call)
      .def("head_start_guard", head_start_guard);
}
