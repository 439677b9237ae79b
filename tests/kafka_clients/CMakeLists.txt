# The tests are in Python, and `tools/dev test kafka` runs them.
if(NOT ROCKET_SANITIZE)
  find_package(nlohmann_json REQUIRED)
  rocket_program(native_client FOLDER tests SOURCES native_client.cc
                 LIBRARIES Rocket::rocketbufs nlohmann_json::nlohmann_json)
endif()
