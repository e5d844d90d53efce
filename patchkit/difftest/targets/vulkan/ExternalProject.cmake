# Stands in for CMake's module, by which ggml builds its shader generator. As an ordinary target,
# the generator is compiled through the cache.
function(ExternalProject_Add name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "SOURCE_DIR" "CMAKE_ARGS")
    foreach(word IN LISTS arg_CMAKE_ARGS)
        if(word MATCHES "^-D(GGML_[A-Za-z0-9_]+)=(.*)")
            set(${CMAKE_MATCH_1} "${CMAKE_MATCH_2}")
        endif()
    endforeach()
    # A project of its own would inherit no definition.
    get_directory_property(definitions COMPILE_DEFINITIONS)
    set_directory_properties(PROPERTIES COMPILE_DEFINITIONS "")
    add_subdirectory(${arg_SOURCE_DIR} ${name})
    set_directory_properties(PROPERTIES COMPILE_DEFINITIONS "${definitions}")
endfunction()
