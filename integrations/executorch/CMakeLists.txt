# The backend for the ExecuTorch that is installed, if there is one. An app can also build this one source itself.
install(FILES backend.cpp DESTINATION treadle/share/executorch)
file(GLOB config CONFIGURE_DEPENDS "${Python_SITEARCH}/executorch/share/cmake/executorch-config.cmake")
if(NOT config)
  return()
endif()
find_package(executorch CONFIG REQUIRED QUIET PATHS "${Python_SITEARCH}/executorch/share/cmake")

add_library(treadle_executorch SHARED backend.cpp)
target_compile_options(treadle_executorch PRIVATE ${warnings})
target_link_libraries(treadle_executorch PRIVATE treadle executorch::runtime)
install(TARGETS treadle_executorch DESTINATION treadle/lib)
