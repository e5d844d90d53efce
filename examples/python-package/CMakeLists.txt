cmake_minimum_required(VERSION 3.18)
project(scale_example C)

# This comes first, so that patchkit runs on the Python that builds the package.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

include(cmake/Patchkit.cmake)
patchkit_apply(REGISTRY patches/scale OUT_VAR scale_patched)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_subdirectory(${scale_patched} ${CMAKE_BINARY_DIR}/scale EXCLUDE_FROM_ALL)

python_add_library(scale_example MODULE module.c WITH_SOABI)
target_link_libraries(scale_example PRIVATE scale)
install(TARGETS scale_example DESTINATION .)
