cmake_minimum_required(VERSION 4.4)
project(run_file LANGUAGES C)

find_package(treadle 0.1 REQUIRED)
add_executable(run_file run_file.c)
target_compile_features(run_file PRIVATE c_std_23)
target_link_libraries(run_file PRIVATE treadle::treadle)
