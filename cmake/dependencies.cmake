# Finds every third-party package. Native ones are pinned in environment.yml, Python ones in pyproject.toml.

function(require found package)
  if(NOT ${found})
    message(FATAL_ERROR "Treadle needs ${package}. `./dev run true` installs everything, or use:\n"
                        "  micromamba install -c conda-forge ${package}")
  endif()
endfunction()

# Sets `result` to the folder of an installed Python package.
function(find_python_package result package)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT folder)
    message(FATAL_ERROR "Treadle needs the Python package ${package}:\n  pip install --group build")
  endif()
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

find_package(Threads REQUIRED)
find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module)
find_python_package(NANOBIND_FOLDER nanobind)
find_python_package(ONNX_FOLDER onnx)
find_python_package(WGPU_FOLDER wgpu)
find_python_package(CUDA_FOLDER nvidia.cu13)
find_package(nanobind CONFIG REQUIRED PATHS "${NANOBIND_FOLDER}/cmake")

set(native_packages cli11 fmt xxhash libvulkan-headers vulkan-memory-allocator spirv-headers libprotobuf miniz
                    nlohmann_json onnxruntime-cpp)
set(native_headers CLI/CLI.hpp fmt/base.h xxhash.h vulkan/vulkan_raii.hpp vma/vk_mem_alloc.h spirv/unified1/spirv.hpp
                   upb/mem/arena.hpp miniz/miniz.h nlohmann/json.hpp onnxruntime/core/session/onnxruntime_ep_c_api.h)

# pip brings the Python packages, and leaves these to the build.
if(SKBUILD AND NOT EXISTS "$ENV{CMAKE_PREFIX_PATH}/.installed-native")
  find_program(MICROMAMBA micromamba)
  if(NOT MICROMAMBA)
    message(FATAL_ERROR "Building Treadle needs micromamba, which installs its C++ libraries: see https://mamba.readthedocs.io")
  endif()
  list(JOIN native_packages "|" any)
  file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../environment.yml" pins REGEX "- (${any})=")
  list(TRANSFORM pins REPLACE "^ *- ([^ ]+).*" "\\1")
  list(PREPEND CMAKE_PREFIX_PATH "${CMAKE_BINARY_DIR}/libraries")
  execute_process(COMMAND "${MICROMAMBA}" create --yes --quiet --prefix "${CMAKE_BINARY_DIR}/libraries"
                          --override-channels --channel conda-forge ${pins} COMMAND_ERROR_IS_FATAL ANY)
endif()

add_library(treadle_headers INTERFACE)
target_include_directories(treadle_headers SYSTEM INTERFACE "${WGPU_FOLDER}/resources" "${CUDA_FOLDER}/include")
foreach(package header IN ZIP_LISTS native_packages native_headers)
  find_path(${package}_INCLUDE "${header}")
  require(${package}_INCLUDE ${package})
  target_include_directories(treadle_headers SYSTEM INTERFACE "${${package}_INCLUDE}")
endforeach()

# upb is Protobuf's small C runtime. Unlike the C++ one, it links statically, and it parses without copying.
find_program(PROTOC protoc)
find_library(UPB_LIBRARY libupb.a)
find_library(UTF8_LIBRARY utf8_validity)
foreach(found IN ITEMS PROTOC UPB_LIBRARY UTF8_LIBRARY)
  require(${found} libprotobuf)
endforeach()
file(REAL_PATH "${UTF8_LIBRARY}" UTF8_FILE)
find_package(miniz CONFIG QUIET)
require(miniz_FOUND miniz)

set(generated "${CMAKE_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
add_custom_command(
  OUTPUT "${generated}/onnx.upb.h" "${generated}/onnx.upb_minitable.c"
  COMMAND "${PROTOC}" -I "${ONNX_FOLDER}" "--upb_out=${generated}" "--upb_minitable_out=${generated}"
          "--plugin=${PROTOC}-gen-upb" "--plugin=${PROTOC}-gen-upb_minitable" onnx.proto
  DEPENDS "${ONNX_FOLDER}/onnx.proto")
add_custom_command(
  OUTPUT "${generated}/onnx_functions.c"
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/onnx_functions.py" "${generated}/onnx_functions.c"
  DEPENDS "${CMAKE_CURRENT_LIST_DIR}/onnx_functions.py" "${ONNX_FOLDER}/onnx.proto")
add_library(onnx_schema STATIC "${generated}/onnx_functions.c" "${generated}/onnx.upb_minitable.c" "${generated}/onnx.upb.h")
target_include_directories(onnx_schema SYSTEM PUBLIC "${generated}")
target_link_libraries(onnx_schema PUBLIC treadle_headers "${UPB_LIBRARY}" "${UTF8_LIBRARY}")
