cmake_minimum_required(VERSION 3.18)
project(downstream C CXX)

include(cmake/Patchkit.cmake)
patchkit_apply(REGISTRY patches/whisper.cpp OUT_VAR whisper_patched)

add_subdirectory(${whisper_patched} ${CMAKE_BINARY_DIR}/whisper EXCLUDE_FROM_ALL)

add_executable(gelu gelu.c)
target_link_libraries(gelu PRIVATE ggml $<$<BOOL:${UNIX}>:m>)
