# Helpers that both RocketNet and the products use. Each library gets a copy of its own, so they hold
# no state that has to be shared, define nothing public, and call only RocketNet's public interface.
set(common_base base/ip.cc base/system.cc base/text.cc)
set(common_sockets core/socket_acceptor.cc security/admission.cc security/tls_context.cc
                   security/credential.cc security/keyring.cc
                   transport/tcp/port.cc transport/tcp/socket.cc)
set(common_libraries OpenSSL::SSL OpenSSL::Crypto PkgConfig::microhttpd)
add_library(rocket_common OBJECT)
rocket_library_code(rocket_common)
rocket_unit(rocket_common base ${common_base})
rocket_unit(rocket_common sockets ${common_sockets} transport/tls/*.cc)
rocket_unit(rocket_common async async/*.cc rpc/*.cc EXCEPT rpc/rpc.cc)
rocket_unit(rocket_common http http/*.cc)
target_include_directories(rocket_common PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rocket_common PRIVATE tl::expected Threads::Threads ${common_libraries})

rocket_library(rocketnet "One-sided operations over RDMA, TCP, TLS and shared memory")
rocket_unit(rocketnet base base/*.cc EXCEPT ${common_base})
rocket_unit(rocketnet core core/*.cc memory/*.cc wire/*.cc security/*.cc transport/*.cc
            EXCEPT ${common_sockets})
rocket_unit(rocketnet shm transport/shm/*.cc)
rocket_unit(rocketnet tcp transport/stream/*.cc transport/tcp/*.cc EXCEPT ${common_sockets})
rocket_unit(rocketnet services doctor/*.cc metrics/*.cc rpc/rpc.cc)
if(ROCKET_WITH_RDMA)
  rocket_unit(rocketnet rdma transport/rdma/*.cc EXCEPT transport/rdma/absent.cc)
  target_link_libraries(rocketnet PRIVATE PkgConfig::rdma)
else()
  rocket_unit(rocketnet rdma transport/rdma/absent.cc)
endif()
target_link_libraries(rocketnet
  PUBLIC tl::expected Threads::Threads
  PRIVATE rocket_common ${common_libraries} spdlog::spdlog tomlplusplus::tomlplusplus ${ROCKET_LIBEV})
# These two have large headers of other libraries to themselves.
set_source_files_properties(base/config.cc base/log.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(base/log.cc PROPERTIES
                            COMPILE_DEFINITIONS ROCKET_VERSION="${PROJECT_VERSION}")

# What the products and commands share beyond RocketNet's public interface. It is an archive, so each
# takes only the units that it uses.
add_library(rocket_internal STATIC $<TARGET_OBJECTS:rocket_common>)
rocket_library_code(rocket_internal)
rocket_unit(rocket_internal server server/*.cc resp/*.cc)
file(GLOB etcd_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cluster/etcd*.cc)
rocket_unit(rocket_internal cluster cluster/*.cc EXCEPT ${etcd_sources})
target_include_directories(rocket_internal INTERFACE .)
target_link_libraries(rocket_internal PUBLIC Rocket::rocketnet PRIVATE ${common_libraries})

# Storage is a unit of that archive too. Not every distribution builds xxHash with its run-time choice
# of instructions.
include(CheckLibraryExists)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
check_library_exists(xxhash XXH3_64bits_withSeed_dispatch "" ROCKET_XXH3_DISPATCH)
if(ROCKET_XXH3_DISPATCH)
  set_source_files_properties(storage/frame.cc PROPERTIES COMPILE_DEFINITIONS ROCKET_XXH3_DISPATCH)
endif()
rocket_unit(rocket_internal storage storage/*.cc)
set_source_files_properties(storage/frame.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(rocket_internal PRIVATE PkgConfig::xxhash)

# The etcd backend is apart, so that only its users need libcurl.
if(ROCKET_BUILD_NESSIE OR ROCKET_BUILD_ROCKETBUFS)
  find_package(CURL REQUIRED)
  find_package(nlohmann_json REQUIRED)
  add_library(rocket_etcd STATIC)
  rocket_library_code(rocket_etcd)
  rocket_unit(rocket_etcd etcd ${etcd_sources})
  target_link_libraries(rocket_etcd PUBLIC rocket_internal
                        PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto)
endif()
