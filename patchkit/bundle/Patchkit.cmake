# Written by `patchkit cmake`. Commit it with patchkit.pyz, and run that command again to refresh both.
#
#   patchkit_apply(REGISTRY <folder of patches>
#                  [SOURCE_DIR <upstream>]     # default: the registry's own source
#                  [WITH <option>...]          # also apply the patches with this `when`
#                  OUT_VAR <variable>)
#
# Keeps a patched copy of upstream in the build folder and sets <variable> to its path. Upstream is only
# read. After a patch changes, the next build configures again and rewrites just the files that differ.
# It needs Python 3.10 or later; PATCHKIT_PYTHON names one.

include_guard(GLOBAL)
if(CMAKE_VERSION VERSION_LESS 3.18)
  message(FATAL_ERROR "Patchkit.cmake needs CMake 3.18 or later")
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.18...4.1)

function(patchkit_apply)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "REGISTRY;SOURCE_DIR;OUT_VAR" "WITH")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_REGISTRY OR NOT arg_OUT_VAR)
    message(FATAL_ERROR "Usage: patchkit_apply(REGISTRY <folder> [SOURCE_DIR <folder>] [WITH <option>...] "
                        "OUT_VAR <variable>)")
  endif()
  get_filename_component(registry "${arg_REGISTRY}" ABSOLUTE)
  set(from "")
  if(arg_SOURCE_DIR)
    get_filename_component(upstream "${arg_SOURCE_DIR}" ABSOLUTE)
    set(from "--from=${upstream}")
  elseif("SOURCE_DIR" IN_LIST ARGN)
    message(FATAL_ERROR "patchkit_apply: SOURCE_DIR is empty. Does FetchContent_MakeAvailable come first?")
  endif()
  set(with ${arg_WITH}) # a quoted list becomes its items
  list(REMOVE_ITEM with "")
  list(SORT with)
  list(TRANSFORM with PREPEND "--with=")

  set(pyz "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/patchkit.pyz")
  _patchkit_find_python()
  _patchkit_choose_folder(patched "${registry}" "${from}${with}")
  # The glob notices a patch that is added or deleted. It is made first, so that it misses none.
  string(REGEX REPLACE "[][*?]" "[\\0]" pattern "${registry}")
  file(GLOB unused CONFIGURE_DEPENDS "${pattern}/*.[tT][oO][mM][lL]")

  set(ENV{PATCHKIT_FALLBACK_CACHE} "${CMAKE_BINARY_DIR}/patchkit/.cache") # a sandbox has no home to write to
  execute_process(
    COMMAND "${PATCHKIT_PYTHON}" -I -S -X utf8 "${pyz}" "--registry=${registry}"
            apply ${from} ${with} "--into=${patched}" "--list-inputs=${patched}.inputs"
    RESULT_VARIABLE status OUTPUT_VARIABLE out ERROR_VARIABLE err ENCODING UTF-8)
  unset(ENV{PATCHKIT_FALLBACK_CACHE})
  string(STRIP "${err}" err)
  if(NOT status EQUAL 0)
    string(REPLACE "\n" "\n " err " ${err}") # CMake wraps no line that is indented
    message(FATAL_ERROR "patchkit could not apply ${registry} (${status}):\n${err}")
  endif()
  string(REGEX MATCH "[^\n]+\n$" summary "${out}")
  string(REGEX MATCHALL "(note|warning): [^\n]*" notes "${err}")
  foreach(line IN LISTS notes summary)
    string(STRIP "${line}" line)
    if(line MATCHES "^warning: (.*)")
      message(WARNING " patchkit: ${CMAKE_MATCH_1}")
    else()
      message(STATUS "patchkit: ${line}")
    endif()
  endforeach()

  # Upstream may stamp its build with `git rev-parse HEAD`. Git stops at this file, short of your repository.
  if(NOT EXISTS "${patched}/../.git")
    file(WRITE "${patched}/../.git" "gitdir: none\n")
  endif()

  file(READ "${patched}.inputs" inputs)
  string(REGEX MATCHALL "[^\n]+" inputs "${inputs}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${pyz}" ${inputs})
  set(${arg_OUT_VAR} "${patched}" PARENT_SCOPE)
endfunction()

# The folder is named after the registry alone, so that another SOURCE_DIR or WITH recompiles only what differs.
function(_patchkit_choose_folder variable registry choices)
  get_filename_component(name "${registry}" NAME)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/patchkit/${name}")
  get_property(holder GLOBAL PROPERTY "patchkit ${folder}")
  if(holder AND NOT holder STREQUAL "${registry} ${choices}")
    string(SHA1 hash "${registry} ${choices}")
    string(SUBSTRING "${hash}" 0 8 hash)
    string(APPEND folder "-${hash}")
  endif()
  set_property(GLOBAL PROPERTY "patchkit ${folder}" "${registry} ${choices}")
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

# Not FindPython3, whose cached answer would bind the project's own search for a Python.
function(_patchkit_find_python)
  if(EXISTS "${PATCHKIT_PYTHON}")
    return()
  endif()
  foreach(python IN ITEMS ${PATCHKIT_PYTHON} ${Python3_EXECUTABLE} ${Python_EXECUTABLE} python3 python py
                          python3.15 python3.14 python3.13 python3.12 python3.11 python3.10)
    execute_process(
      COMMAND "${python}" -I -X utf8 -c "import sys\nprint(sys.executable if sys.version_info >= (3, 10) else '')"
      RESULT_VARIABLE status OUTPUT_VARIABLE found ERROR_QUIET OUTPUT_STRIP_TRAILING_WHITESPACE ENCODING UTF-8)
    if(status EQUAL 0 AND found)
      set(PATCHKIT_PYTHON "${found}" CACHE FILEPATH "The Python 3.10 or later that runs patchkit.pyz" FORCE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "Patching needs Python 3.10 or later. Install it, or name it with -DPATCHKIT_PYTHON=<path>.")
endfunction()

cmake_policy(POP)
