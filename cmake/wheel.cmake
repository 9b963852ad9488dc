# What a wheel needs beyond an installation: the licences of the code in it, and no path of the build machine.

foreach(package IN LISTS native_packages)
  file(GLOB record "${fmt_INCLUDE}/../conda-meta/${package}-[0-9]*.json")
  require(record ${package})
  file(READ "${record}" json)
  string(JSON unpacked GET "${json}" extracted_package_dir)
  install(DIRECTORY "${unpacked}/info/licenses/" DESTINATION treadle/licenses/${package} PATTERN build-ci EXCLUDE)
endforeach()
foreach(folder IN ITEMS "${NANOBIND_FOLDER}" "${ONNX_FOLDER}" "${WGPU_FOLDER}")
  file(GLOB licenses "${folder}-*.dist-info/licenses/*")
  cmake_path(GET folder FILENAME package)
  install(FILES ${licenses} DESTINATION treadle/licenses/${package})
endforeach()

# conda-forge's GCC adds its own folder to each run path.
install(CODE [[
  file(GLOB_RECURSE binaries "${CMAKE_INSTALL_PREFIX}/treadle/*treadle*.so" "${CMAKE_INSTALL_PREFIX}/treadle/_core.*.so"
       "${CMAKE_INSTALL_PREFIX}/treadle/bin/*")
  foreach(binary IN LISTS binaries)
    file(READ_ELF "${binary}" RPATH old RUNPATH new)
    set(folders ${old} ${new})
    list(FILTER folders INCLUDE REGEX "^[$]ORIGIN")
    list(REMOVE_DUPLICATES folders)
    list(JOIN folders ":" folders)
    file(RPATH_SET FILE "${binary}" NEW_RPATH "${folders}")
  endforeach()
]])
