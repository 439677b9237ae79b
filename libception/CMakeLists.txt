# libception_bare(TARGET): for what runs inside or beneath programs that know nothing of
# sanitizers. Undefined behaviour still traps in a sanitized build, which needs no run-time library.
function(libception_bare target)
  target_compile_options(${target} PRIVATE -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
  if(ROCKET_SANITIZE MATCHES undefined)
    target_compile_options(${target} PRIVATE -fsanitize=undefined
                           -fno-sanitize=vptr$<$<CXX_COMPILER_ID:Clang>:$<COMMA>function>
                           -fsanitize-undefined-trap-on-error)
  endif()
endfunction()

# The shim is a guest in other people's programs, and brings no library but libc with it.
file(GLOB shim_sources CONFIGURE_DEPENDS deception/*.cc)
add_library(deception SHARED ${shim_sources})
libception_bare(deception)
target_include_directories(deception PRIVATE . ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
set_target_properties(deception PROPERTIES CXX_VISIBILITY_PRESET hidden
                      VISIBILITY_INLINES_HIDDEN ON INSTALL_RPATH "")
target_compile_options(deception PRIVATE -fno-exceptions -fno-rtti -fasynchronous-unwind-tables
                       -fno-plt -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS)
# Bound at once, since binding on first use would run the loader inside a signal handler.
target_link_options(deception PRIVATE -nodefaultlibs LINKER:-z,now,-z,nodelete,--no-undefined)
target_link_libraries(deception PRIVATE c gcc)
install(TARGETS deception)

# Reception and the calls that control it, for the two commands.
file(GLOB sources CONFIGURE_DEPENDS common/*.cc control/*.cc reception/*.cc)
add_library(ception STATIC ${sources})
target_include_directories(ception PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(ception PUBLIC Rocket::rocketnet PRIVATE fmt::fmt rocket_internal)
rocket_unity(ception)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(ception PRIVATE LIBCEPTION_BIN_TO_LIB="${bin_to_lib}")
