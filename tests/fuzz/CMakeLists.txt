# The loaders alone, under libFuzzer and the sanitizers. `./dev fuzz` configures this with Clang.
cmake_minimum_required(VERSION 4.4)
project(treadle_fuzz LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root "${CMAKE_CURRENT_SOURCE_DIR}/../..")
include("${root}/cmake/dependencies.cmake")

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
include_directories("${root}/include" "${root}/src")
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
add_link_options(${sanitizers})
link_libraries(onnx_schema)

file(GLOB shared CONFIGURE_DEPENDS "${root}/src/base/*.cpp" "${root}/src/graph/*.cpp"
                                     "${root}/src/file/*.cpp" "${root}/src/kernel/*.cpp" "${root}/src/kernel/passes/remove_dead.cpp")
file(GLOB importer CONFIGURE_DEPENDS "${root}/src/ops/*.cpp" "${root}/src/frontends/onnx/*.cpp"
     "${root}/src/solvers/*.cpp" "${root}/src/custom/launch.cpp")
add_library(shared OBJECT ${shared})
add_executable(onnx_fuzzer importer.cpp mutator.cpp ${importer} $<TARGET_OBJECTS:shared>)
add_executable(treadle_fuzzer reader.cpp $<TARGET_OBJECTS:shared>)
