cmake_minimum_required(VERSION 3.18)
project(scale C)
add_library(scale STATIC scale.c)
