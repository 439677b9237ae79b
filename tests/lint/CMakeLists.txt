if(ROCKET_SANITIZE)
  return()
endif()

add_custom_target(check_includes_test)
add_test(NAME check_includes_test
         COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/check_includes_test.py)
