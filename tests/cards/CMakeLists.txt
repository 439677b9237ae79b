if(NOT ROCKET_WITH_RDMA)
  return()
endif()

# It is preloaded into programs with any sanitizer or none, so it has none. It does not link the
# verbs libraries, which it opens when they are first used.
file(GLOB sources CONFIGURE_DEPENDS interposer/*.cc)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/interposer/exports.map)
add_library(rocket_cards SHARED ${sources})
rocket_unity(rocket_cards)
target_include_directories(rocket_cards PRIVATE .. ${rdma_INCLUDE_DIRS})
target_compile_options(rocket_cards PRIVATE -O1 -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_options(rocket_cards PRIVATE -fno-sanitize=all
                    LINKER:--version-script=${exports},-z,nodelete,--no-undefined)
target_link_libraries(rocket_cards PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(rocket_cards PROPERTIES LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Linking it ahead of the verbs libraries has the effect of preloading it.
rocket_test(cards SOURCES cards_test.cc faults_test.cc rig.cc
            LIBRARIES rocket_cards PkgConfig::rdma ${CMAKE_DL_LIBS})

# The suite on imitated cards.
rocket_test(transport_on_cards
            SOURCES transport/connecting_test.cc transport/costs_test.cc transport/nessie_test.cc
                    transport/srdma_test.cc transport/striping_test.cc transport/vendors_test.cc
            LIBRARIES rocket_cards nessie_test_support Rocket::rocketbufs PkgConfig::rdma
                      ${CMAKE_DL_LIBS}
            DEPENDS nessie_command rocketnet_command)
