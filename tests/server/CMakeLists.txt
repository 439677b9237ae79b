rocket_test(server THREADED SOURCES server_test.cc)
