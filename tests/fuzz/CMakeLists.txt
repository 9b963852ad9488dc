# The importer alone, under libFuzzer and the sanitizers. `./dev fuzz` configures this with Clang.
cmake_minimum_required(VERSION 4.4)
project(treadle_fuzz LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root "${CMAKE_CURRENT_SOURCE_DIR}/../..")
include("${root}/cmake/dependencies.cmake")

file(GLOB sources CONFIGURE_DEPENDS "${root}/src/base/*.cpp" "${root}/src/graph/*.cpp" "${root}/src/ops/*.cpp"
     "${root}/src/frontends/onnx/*.cpp")
add_executable(import_fuzzer importer.cpp mutator.cpp ${sources})
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_include_directories(import_fuzzer PRIVATE "${root}/include" "${root}/src")
target_compile_options(import_fuzzer PRIVATE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_link_options(import_fuzzer PRIVATE ${sanitizers})
target_link_libraries(import_fuzzer PRIVATE onnx_schema)
