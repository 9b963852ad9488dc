cmake_minimum_required(VERSION 4.4)
project(row_sums LANGUAGES CXX)

find_package(treadle 0.1 REQUIRED)
add_executable(row_sums row_sums.cpp)
target_link_libraries(row_sums PRIVATE treadle::builder)
