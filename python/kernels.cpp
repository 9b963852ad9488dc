#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <treadle/kernel.hpp>

#include "arrays.hpp"

namespace treadle::python {
namespace {

namespace nb = nanobind;
using Given = std::variant<Tensor, Array, std::int64_t, double>;
using Extents = std::vector<std::int64_t>;

Profile launch(const Kernel& kernel, const std::vector<Given>& given, const Extents& grid,
               const Extents& local, const std::string& driver, bool checked, bool profiles) {
  const nb::gil_scoped_release unlocked;
  const std::vector<KernelArgument> declared = kernel.arguments();
  std::vector<Kernel::Argument> arguments;
  for (const Given& x : given) {
    const KernelArgument& wanted = declared.at(arguments.size());
    const auto convert = [&]<class T>(const T& value) -> Kernel::Argument {
      if constexpr (std::same_as<T, Array>) {
        return to_tensor(wanted.name, value, wanted.dtype);
      } else {
        return value;
      }
    };
    arguments.push_back(std::visit(convert, x));
  }
  const LaunchOptions options{grid, local, driver, checked};
  if (profiles) return kernel.profile(arguments, options);
  kernel.launch(arguments, options);
  return {};
}

}  // namespace

void bind_kernel(nb::module_& m) {
  nb::class_<KernelArgument>(m, "KernelArgument")
      .def_ro("name", &KernelArgument::name)
      .def_ro("role", &KernelArgument::role)
      .def_prop_ro("dtype",
                   [](const KernelArgument& x) { return x.dtype ? numpy_dtype(*x.dtype) : nb::none(); })
      .def_ro("lanes", &KernelArgument::lanes)
      .def_ro("written", &KernelArgument::written)
      .def("__repr__", [](const KernelArgument& x) { return x.role + " " + x.name; });
  nb::class_<Kernel>(m, "Kernel")
      .def_static("from_file", &Kernel::from_file, nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("name", &Kernel::name)
      .def_prop_ro("arguments", &Kernel::arguments)
      .def_prop_ro("key", &Kernel::key)
      .def("launch", launch)
      .def("save", &Kernel::save);
}

}  // namespace treadle::python
