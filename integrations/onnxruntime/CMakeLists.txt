# The execution provider. ONNX Runtime hands it its API, so it needs only the headers.
find_path(ONNXRUNTIME_INCLUDE onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime/core/session onnxruntime)
require(ONNXRUNTIME_INCLUDE onnxruntime-cpp)

add_library(treadle_onnxruntime MODULE provider.cpp session.cpp writer.cpp)
target_include_directories(treadle_onnxruntime SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE}")
target_compile_definitions(treadle_onnxruntime PRIVATE ORT_API_MANUAL_INIT TREADLE_VERSION="${PROJECT_VERSION}")
target_compile_options(treadle_onnxruntime PRIVATE ${warnings})
target_link_libraries(treadle_onnxruntime PRIVATE treadle onnx_schema)
target_link_options(treadle_onnxruntime PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
install(TARGETS treadle_onnxruntime DESTINATION treadle/lib)
