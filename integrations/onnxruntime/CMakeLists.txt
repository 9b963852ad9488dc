# The execution provider. ONNX Runtime hands it its API, so it needs only the headers.
add_library(treadle_onnxruntime MODULE provider.cpp session.cpp writer.cpp)
target_include_directories(treadle_onnxruntime SYSTEM PRIVATE "${onnxruntime-cpp_INCLUDE}/onnxruntime/core/session")
target_compile_definitions(treadle_onnxruntime PRIVATE ORT_API_MANUAL_INIT TREADLE_VERSION="${PROJECT_VERSION}")
target_compile_options(treadle_onnxruntime PRIVATE ${warnings})
target_link_libraries(treadle_onnxruntime PRIVATE treadle onnx_schema)
target_link_options(treadle_onnxruntime PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
install(TARGETS treadle_onnxruntime DESTINATION treadle/lib)
