# The browser does the work here, so a sanitized build would show nothing more.
if(NOT ROCKET_BUILD_ROCKETBUFS OR ROCKET_SANITIZE)
  return()
endif()

add_custom_target(page_test)
add_dependencies(page_test rocketstreams)
add_test(NAME page_test
         COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/page_test.py $<TARGET_FILE:rocketstreams>)
set_tests_properties(page_test PROPERTIES COST 100 LABELS heavy)
