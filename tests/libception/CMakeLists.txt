# Programs in C, built as distributions build theirs. That takes GCC, since Clang leaves glibc's
# reads unfortified.
find_program(ROCKET_GUEST_COMPILER gcc REQUIRED)
function(guest_in_c output source)
  set(path ${PROJECT_BINARY_DIR}/tests/${output})
  add_custom_command(OUTPUT ${path} DEPENDS ${source}
    COMMAND ${ROCKET_GUEST_COMPILER} -std=gnu11 -O1 -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -Wall
            -pthread ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${path})
  set(guests ${guests} ${path} PARENT_SCOPE)
endfunction()
guest_in_c(guest guest.c)
guest_in_c(confined confined.c)
guest_in_c(relaunching relaunching.c)
guest_in_c(libneighbour.so neighbour.c -shared -fPIC)
add_custom_target(libception_guests DEPENDS ${guests})

set(commands libception reception deception libception_guests)
if(TARGET slowdisk_server)
  list(APPEND commands slowdisk_server)
endif()

rocket_test(reception THREADED SOURCES policy_test.cc reception_test.cc
            LIBRARIES ception DEPENDS ${commands})
rocket_test(deception SOURCES programs_test.cc commands_test.cc confinement_test.cc
            LIBRARIES ception DEPENDS ${commands})
foreach(test reception_test deception_test)
  target_include_directories(${test} PRIVATE ${PROJECT_SOURCE_DIR}/libception)
endforeach()
