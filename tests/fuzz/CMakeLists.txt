# rocket_fuzzer(NAME [LIBRARY...]): fuzz/NAME_fuzz, from NAME_fuzz.cc.
function(rocket_fuzzer name)
  rocket_program(${name}_fuzz FOLDER fuzz SOURCES ${name}_fuzz.cc
                 LIBRARIES Rocket::rocketnet ${ARGN})
  target_include_directories(${name}_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
endfunction()

rocket_fuzzer(frame)
rocket_fuzzer(link)
