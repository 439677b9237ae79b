rocket_library(nessie "A key-value store whose clients do the work")
target_link_libraries(nessie PRIVATE PkgConfig::xxhash)
if(ROCKET_XXH3_DISPATCH)
  target_compile_definitions(nessie PRIVATE ROCKET_XXH3_DISPATCH)
endif()

# Few translation units: the headers are parsed only a few times, and the client's path can be inlined.
function(nessie_unit name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${name})
endfunction()
nessie_unit(client client/*.cc format/*.cc protocol/*.cc)
nessie_unit(client_tables client/table*.cc client/tree*.cc)
nessie_unit(transaction transaction/*.cc)
nessie_unit(shard shard/*.cc)
nessie_unit(durability durability/*.cc)
nessie_unit(node server/*.cc direct/*.cc)
nessie_unit(resilience replication/*.cc replication/home/*.cc replication/follower/*.cc
            replication/member/*.cc)
nessie_unit(resp resp/*.cc)

# What resilience needs of other libraries, in a unit of its own since their headers are large.
find_package(nlohmann_json REQUIRED)
find_library(NESSIE_JERASURE Jerasure REQUIRED)
find_library(NESSIE_GF_COMPLETE gf_complete REQUIRED)
find_path(NESSIE_JERASURE_HEADERS reed_sol.h PATH_SUFFIXES jerasure REQUIRED)
target_include_directories(nessie SYSTEM PRIVATE ${NESSIE_JERASURE_HEADERS})
target_link_libraries(nessie PRIVATE rocket_etcd nlohmann_json::nlohmann_json OpenSSL::Crypto
                      Threads::Threads ${NESSIE_JERASURE} ${NESSIE_GF_COMPLETE})
nessie_unit(membership replication/membership/*.cc)
nessie_unit(code replication/code/*.cc)
