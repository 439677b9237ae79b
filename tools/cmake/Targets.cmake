# How every library, command and other program of the suite is built.
include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME commands)
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
                    -Wno-missing-field-initializers $<$<BOOL:${ROCKET_WERROR}>:-Werror>)
# GCC 12 reports overlaps that cannot happen in std::string's own code (its bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
# GCC takes a file that a unity build includes for a header, and warns of its local types.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
if(ROCKET_SANITIZE)
  add_compile_options(-fsanitize=${ROCKET_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
  add_link_options(-fsanitize=${ROCKET_SANITIZE})
  # This check opens a pipe, so it reports a false fault in a process that is out of descriptors.
  add_compile_options(-fno-sanitize=vptr)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    # Clang 14 cannot compile a coroutine with this check, and lacks GCC's macros.
    add_compile_options(-fno-sanitize=function)
    if(ROCKET_SANITIZE MATCHES address)
      add_compile_definitions(__SANITIZE_ADDRESS__=1)
    elseif(ROCKET_SANITIZE MATCHES thread)
      add_compile_definitions(__SANITIZE_THREAD__=1)
    endif()
  endif()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Libraries.cmake)

# A command writes its own manual page, so one that is cross-compiled gets none.
function(rocket_manual_page target command)
  if(CMAKE_CROSSCOMPILING OR ROCKET_SANITIZE)
    return()
  endif()
  set(page ${CMAKE_CURRENT_BINARY_DIR}/${command}.1)
  add_custom_command(TARGET ${target} POST_BUILD COMMAND ${target} --man > ${page} BYPRODUCTS ${page})
  install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endfunction()

# Compiles a target as one unit. Its files would each spend most of their time on the same headers.
function(rocket_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# rocket_program(NAME [FOLDER dir] [INSTALL] SOURCES ... LIBRARIES ...): goes to bin/ by default.
function(rocket_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "INSTALL" "FOLDER;OUTPUT_NAME" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ${name})
  list(LENGTH arg_SOURCES count)
  if(count GREATER 1)
    rocket_unity(${name})
  endif()
  if(arg_OUTPUT_NAME)  # For a command that has its library's name.
    set_target_properties(${name} PROPERTIES OUTPUT_NAME ${arg_OUTPUT_NAME})
  endif()
  if(arg_FOLDER)
    set_target_properties(${name} PROPERTIES
                          RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${arg_FOLDER})
  endif()
  if(arg_INSTALL)
    install(TARGETS ${name})
    get_target_property(command ${name} OUTPUT_NAME)
    rocket_manual_page(${name} ${command})
  endif()
endfunction()
