rocket_library(nessie "A key-value store whose clients do the work")
target_link_libraries(nessie PRIVATE PkgConfig::xxhash)
if(ROCKET_XXH3_DISPATCH)
  target_compile_definitions(nessie PRIVATE ROCKET_XXH3_DISPATCH)
endif()

# Few translation units: the headers are parsed only a few times, and the client's path can be inlined.
file(GLOB client_sources client/*.cc format/*.cc protocol/*.cc)
file(GLOB node_sources server/*.cc direct/*.cc)
file(GLOB resilience_sources shard/*.cc replication/*.cc replication/home/*.cc replication/follower/*.cc
     replication/member/*.cc)
set_source_files_properties(${resilience_sources} PROPERTIES UNITY_GROUP resilience)
set_source_files_properties(${client_sources} PROPERTIES UNITY_GROUP client)
set_source_files_properties(${node_sources} PROPERTIES UNITY_GROUP node)
file(GLOB transaction_sources transaction/*.cc)
set_source_files_properties(${transaction_sources} PROPERTIES UNITY_GROUP transaction)
file(GLOB durability_sources durability/*.cc)
set_source_files_properties(${durability_sources} PROPERTIES UNITY_GROUP durability)
file(GLOB resp_sources resp/*.cc)
set_source_files_properties(${resp_sources} PROPERTIES UNITY_GROUP resp)

# What resilience needs of other libraries, in a unit of its own since their headers are large.
find_package(nlohmann_json REQUIRED)
find_library(NESSIE_JERASURE Jerasure REQUIRED)
find_library(NESSIE_GF_COMPLETE gf_complete REQUIRED)
find_path(NESSIE_JERASURE_HEADERS reed_sol.h PATH_SUFFIXES jerasure REQUIRED)
target_include_directories(nessie SYSTEM PRIVATE ${NESSIE_JERASURE_HEADERS})
target_link_libraries(nessie PRIVATE rocket_etcd nlohmann_json::nlohmann_json OpenSSL::Crypto
                      Threads::Threads ${NESSIE_JERASURE} ${NESSIE_GF_COMPLETE})
file(GLOB membership_sources replication/membership/*.cc)
file(GLOB code_sources replication/code/*.cc)
set_source_files_properties(${membership_sources} PROPERTIES UNITY_GROUP membership)
set_source_files_properties(${code_sources} PROPERTIES UNITY_GROUP code)
