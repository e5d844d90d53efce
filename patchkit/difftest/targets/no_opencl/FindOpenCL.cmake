# For a machine without OpenCL: headers that report no platform, which is enough for OpenVINO's CPU plugin.
if(NOT TARGET OpenCL::OpenCL)
    add_library(OpenCL::OpenCL INTERFACE IMPORTED)
    target_include_directories(OpenCL::OpenCL INTERFACE ${CMAKE_CURRENT_LIST_DIR})
endif()
set(OpenCL_FOUND TRUE)
