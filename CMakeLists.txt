cmake_minimum_required(VERSION 4.4)
project(treadle VERSION 0.1.0 LANGUAGES C CXX)

option(TREADLE_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
list(PREPEND CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/lib" "$ORIGIN/../lib")

include(cmake/dependencies.cmake)
set(warnings -Wall -Wextra -Wno-missing-field-initializers)

# The tests link these objects, to reach what the library hides.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(treadle_objects OBJECT ${sources})
target_include_directories(treadle_objects PUBLIC include src)
set_property(SOURCE src/api/model.cpp src/api/save.cpp PROPERTY COMPILE_DEFINITIONS TREADLE_VERSION="${PROJECT_VERSION}")
target_compile_options(treadle_objects PUBLIC ${warnings} PRIVATE -fno-semantic-interposition)
target_precompile_headers(treadle_objects PRIVATE "$<$<CONFIG:Debug>:${PROJECT_SOURCE_DIR}/cmake/standard.hpp>")
target_link_libraries(treadle_objects PUBLIC onnx_schema Threads::Threads ${CMAKE_DL_LIBS})

add_library(treadle SHARED)
add_library(treadle::treadle ALIAS treadle)
target_include_directories(treadle PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" $<INSTALL_INTERFACE:treadle/include>)
target_compile_features(treadle INTERFACE cxx_std_23)
target_link_libraries(treadle PRIVATE treadle_objects)

# The kernel builder's headers are those that the library itself uses.
add_library(builder INTERFACE)
add_library(treadle::builder ALIAS builder)
target_include_directories(builder INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>"
                                             $<INSTALL_INTERFACE:treadle/include/treadle/builder>)
target_link_libraries(builder INTERFACE treadle $<BUILD_INTERFACE:treadle_headers>)
foreach(header IN ITEMS base/bytes base/scalar base/sym base/text custom/functions kernel/builder kernel/capabilities
                        kernel/collective kernel/definition kernel/ir kernel/value kernel/tile/accumulator
                        kernel/tile/matrix_unit kernel/tile/shared_tile)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES src/${header}.hpp DESTINATION treadle/include/treadle/builder/${folder})
endforeach()
install(FILES "${fmt_INCLUDE}/fmt/base.h" DESTINATION treadle/include/treadle/builder/fmt)
# It finds its own libraries at run time, so a program that links it need not know where they are.
target_link_options(treadle PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:-Bsymbolic-functions
                            INTERFACE LINKER:--allow-shlib-undefined)

file(GLOB tool_sources CONFIGURE_DEPENDS tools/*.cpp)
add_executable(treadle_command ${tool_sources})
set_target_properties(treadle_command PROPERTIES OUTPUT_NAME treadle)
target_compile_definitions(treadle_command PRIVATE FMT_HEADER_ONLY TREADLE_VERSION="${PROJECT_VERSION}")
target_compile_options(treadle_command PRIVATE ${warnings})
target_link_libraries(treadle_command PRIVATE treadle treadle_headers miniz::miniz)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS python/arrays.cpp python/bindings.cpp python/kernels.cpp)
target_link_libraries(_core PRIVATE treadle)

# One self-contained folder: the Python package, with the library, its headers and the command inside.
install(DIRECTORY python/treadle DESTINATION . PATTERN __pycache__ EXCLUDE)
install(DIRECTORY include DESTINATION treadle)
install(TARGETS _core DESTINATION treadle)
install(TARGETS treadle builder EXPORT treadle DESTINATION treadle/lib)
install(EXPORT treadle NAMESPACE treadle:: FILE treadle-config.cmake DESTINATION treadle/lib/cmake/treadle)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(treadle-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${CMAKE_BINARY_DIR}/treadle-config-version.cmake" DESTINATION treadle/lib/cmake/treadle)
install(TARGETS treadle_command DESTINATION treadle/bin)
install(FILES "${UTF8_FILE}" DESTINATION treadle/lib)
install(IMPORTED_RUNTIME_ARTIFACTS miniz::miniz DESTINATION treadle/lib)
install(FILES "${WGPU_FOLDER}/resources/libwgpu_native-release.so" DESTINATION treadle/lib RENAME libwgpu_native.so)

add_subdirectory(integrations/executorch)
add_subdirectory(integrations/llvm)
add_subdirectory(integrations/onnxruntime)
add_subdirectory(integrations/torch)

if(SKBUILD)
  include(cmake/wheel.cmake)
endif()

if(TREADLE_TESTS)
  find_package(GTest CONFIG QUIET)
  require(GTest_FOUND gtest)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(treadle_tests ${test_sources})
  target_link_libraries(treadle_tests PRIVATE treadle_objects GTest::gmock_main)
  set_property(SOURCE tests/cpp/c_api_test.cpp tests/cpp/threads_test.cpp PROPERTY COMPILE_DEFINITIONS TREADLE_TEST_FILES="${PROJECT_SOURCE_DIR}/tests/files")
  # `./dev fuzz` and a test build these two for themselves. Here they are only for the linter.
  add_library(fuzz_target OBJECT EXCLUDE_FROM_ALL tests/fuzz/importer.cpp tests/fuzz/mutator.cpp tests/fuzz/reader.cpp)
  target_link_libraries(fuzz_target PRIVATE treadle_objects)
  add_library(builder_example OBJECT EXCLUDE_FROM_ALL examples/builder/row_sums.cpp)
  target_link_libraries(builder_example PRIVATE treadle::builder)
  add_executable(run_model examples/run_model.cpp)
  target_link_libraries(run_model PRIVATE treadle::treadle)
  file(CREATE_LINK "${WGPU_FOLDER}/resources/libwgpu_native-release.so" "${CMAKE_BINARY_DIR}/libwgpu_native.so" SYMBOLIC)
  set_target_properties(treadle_tests PROPERTIES BUILD_RPATH "$ORIGIN")
endif()
