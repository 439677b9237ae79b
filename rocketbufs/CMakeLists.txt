rocket_library(rocketbufs "Buffers, a message broker and live video that copy nothing")
target_link_libraries(rocketbufs PRIVATE PkgConfig::microhttpd)
# The data path crosses several small classes, and their headers cost more to parse than they do.
file(GLOB core core/*.cc)
file(GLOB rbmq rbmq/*.cc)
file(GLOB streams streams/*.cc)
file(GLOB hls streams/hls/*.cc)
set_source_files_properties(${hls} PROPERTIES UNITY_GROUP hls)
set_source_files_properties(${streams} PROPERTIES UNITY_GROUP streams)
set_source_files_properties(${core} PROPERTIES UNITY_GROUP core)
set_source_files_properties(${rbmq} PROPERTIES UNITY_GROUP rbmq)

# Stored topics: a unit for each folder.
foreach(folder common records log replication native groups kafka admin bridge stored)
  file(GLOB sources rbmq/${folder}/*.cc)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP rbmq_${folder})
endforeach()
find_package(nlohmann_json REQUIRED)
pkg_check_modules(batch_codecs REQUIRED IMPORTED_TARGET GLOBAL libisal zlib snappy liblz4 libzstd)
target_link_libraries(rocketbufs PRIVATE rocket_etcd nlohmann_json::nlohmann_json
                      PkgConfig::batch_codecs)

# The edge's page is compiled in, so that an edge needs no files.
set(page_folder ${CMAKE_CURRENT_SOURCE_DIR}/streams/hls/page)
set(page_files index.html page.css page.js player.js icon.svg)
list(TRANSFORM page_files PREPEND ${page_folder}/)
set(page_source ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc)
add_custom_command(OUTPUT ${page_source} DEPENDS ${page_files} ${page_folder}/embed.cmake VERBATIM
                   COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=${page_source}
                           -P ${page_folder}/embed.cmake)
target_sources(rocketbufs PRIVATE ${page_source})
set_source_files_properties(${page_source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
