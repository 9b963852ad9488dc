# The adapter for the PyTorch that is installed, if there is one. For any other, the package builds it from these sources.
file(GLOB adapter_sources CONFIGURE_DEPENDS *.cpp)
install(DIRECTORY . DESTINATION treadle/_pytorch/sources FILES_MATCHING PATTERN *.?pp)

file(GLOB version_file CONFIGURE_DEPENDS "${Python_SITEARCH}/torch/version.py")
if(NOT version_file)
  return()
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${version_file}")
file(STRINGS "${version_file}" version REGEX "^__version__")
string(REGEX MATCH "'([^+']+)" version "${version}")

# It is loaded after `import torch`, so PyTorch's libraries need no run path.
Python_add_library(treadle_adapter MODULE ${adapter_sources})
target_include_directories(treadle_adapter SYSTEM PRIVATE "${Python_SITEARCH}/torch/include")
target_compile_options(treadle_adapter PRIVATE ${warnings})
target_link_directories(treadle_adapter PRIVATE "${Python_SITEARCH}/torch/lib")
target_link_libraries(treadle_adapter PRIVATE treadle c10 torch_cpu torch_python)
set_property(TARGET treadle_adapter APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../../lib")
install(TARGETS treadle_adapter DESTINATION "treadle/_pytorch/${CMAKE_MATCH_1}")
