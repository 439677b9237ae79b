# A sanitizer would make the 20,000 connections of the largest store take minutes.
if(NOT ROCKET_SANITIZE)
  rocket_test(scale HEAVY SOURCES nessie_test.cc messaging_test.cc streams_test.cc ../nessie/ring.cc
              ../nessie/simulated_store.cc
              LIBRARIES nessie_test_support Rocket::rocketbufs DEPENDS nessie_command)
endif()
